/* Made by boxwise {{ version }}, for {{ target.name }}. Use it with the library that was written beside it.
 *
 * No function allocates, and the library holds no state. Threads may call at once, each with its own workspace and
 * videos. A workspace needs no alignment and no first value.
 */
#ifndef BOXWISE_H
#define BOXWISE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    float x1, y1, x2, y2, score;
    int32_t class_id;
    int32_t index; /* the input's row, or the tensor's anchor or query; -1 for a box that a video carries */
    int32_t track; /* in a video, an id from 1 up; -1 for a box too weak to start a track, and for a still image */
} boxwise_box;

enum {
{% for code, (name, text) in errors.items() %}
    BOXWISE_{{ name }} = {{ code }}{{ "," if not loop.last }} /* {{ text }} */
{% endfor %}
};

/* Texts in UTF-8, which are never null and never need freeing. An unknown class or source has an empty name. */
const char *boxwise_error_text(int32_t error);
const char *boxwise_class_name(int32_t class_id);
const char *boxwise_source_name(int32_t source);

/* Bytes that are enough for any image with so many raw boxes. Most images need far fewer, and a smaller workspace
 * gives BOXWISE_NO_ROOM only where it runs out. */
size_t boxwise_workspace_size(int32_t most_raw_boxes);

/* In place of NMS. `boxes` is count x 4 corners in pixels. A size of 0 is unknown. `classes` may be null for a model
 * of one class. Returns how many boxes it wrote to `kept`, best first and at most `capacity`, or a negative error. */
int32_t boxwise_run(const float *boxes, const float *scores, const int32_t *classes, int32_t count, float width, float height,
                    void *workspace, size_t workspace_size, boxwise_box *kept, int32_t capacity);

/* The same, with each box's source and window. Sources count from 0, as boxwise_source_name lists them. `windows` is
 * count x 4 corners, with zeros for the whole image. Null means one plain pass over the whole image. */
int32_t boxwise_run_sources(const float *boxes, const float *scores, const int32_t *classes, const int32_t *sources,
                            const float *windows, int32_t count, float width, float height, void *workspace,
                            size_t workspace_size, boxwise_box *kept, int32_t capacity);

/* Video. Each camera needs memory of its own, of any alignment, which must then stay where it is. */

/* A call returns the frame that was passed so many calls ago, and BOXWISE_NOT_DUE until there is one. */
#define BOXWISE_LOOKAHEAD {{ lookahead }}
/* In place of a frame's number. Give numbers if frames may be dropped. One that does not rise starts the tracks anew. */
#define BOXWISE_NEXT_FRAME ({{ next_frame }})

/* Bytes for frames with so many boxes after suppression, weak ones and lost tracks included; 1000 suits most video.
 * A fuller frame gives no error, but forgets lost tracks and then drops its weakest boxes. */
size_t boxwise_video_size(int32_t most_boxes);

/* Begins a video, or begins it again with ids from 1. Returns 0 or a negative error. */
int32_t boxwise_video_start(void *video, size_t video_size);

/* As boxwise_run and boxwise_run_sources, for the next frame. After an error, the video is as it was. */
int32_t boxwise_video_run(void *video, size_t video_size, int32_t number, const float *boxes, const float *scores,
                          const int32_t *classes, int32_t count, float width, float height, void *workspace,
                          size_t workspace_size, boxwise_box *kept, int32_t capacity);
int32_t boxwise_video_run_sources(void *video, size_t video_size, int32_t number, const float *boxes, const float *scores,
                                  const int32_t *classes, const int32_t *sources, const float *windows, int32_t count,
                                  float width, float height, void *workspace, size_t workspace_size, boxwise_box *kept,
                                  int32_t capacity);

/* At the video's end, returns the next frame that the lookahead still holds. Call it until BOXWISE_NOT_DUE. */
int32_t boxwise_video_flush(void *video, size_t video_size, boxwise_box *kept, int32_t capacity);
{% if detector %}

/* The detector's input is {{ detector.preparation.colours.order }}, with the image {{ placing }}. */
#define BOXWISE_INPUT_WIDTH {{ detector.input_size[0] }}
#define BOXWISE_INPUT_HEIGHT {{ detector.input_size[1] }}
/* Pass these of its outputs, in this order: {{ shapes }}. */
#define BOXWISE_TENSORS {{ tensor_count }}
/* A crowd may give more, if they all score {{ crowd_score }}. */
#define BOXWISE_USUAL_RAW_BOXES {{ usual_raw_boxes }}

enum { {% for kind in item_types %}BOXWISE_{{ kind.name | upper }}{{ ", " if not loop.last }}{% endfor %} };

/* One image's output, without its batch axis. */
typedef struct {
    const void *data;
    int32_t type;
    int32_t rows, columns; /* as they lie in memory, in either order; a list is n x 1 */
    float scale;           /* an 8-bit item stands for (item - zero_point) * scale */
    int32_t zero_point;
    int32_t in_shares;     /* 1 if boxes are shares of the input's size where the detector's own are pixels, as in TFLite */
} boxwise_tensor;

/* Where the image lies in the detector's input. */
typedef struct {
    float width, height;               /* of the image */
    float left, top;                   /* the padding before it */
    float scaled_width, scaled_height; /* its sides in the input */
    float input_width, input_height;
} boxwise_frame;

/* From the detector's outputs to final boxes in the image's pixels. It returns what boxwise_run does. */
int32_t boxwise_detect(const boxwise_tensor *tensors, const boxwise_frame *frame, void *workspace, size_t workspace_size,
                       boxwise_box *kept, int32_t capacity);

/* The same, for a video's next frame. */
int32_t boxwise_video_detect(void *video, size_t video_size, int32_t number, const boxwise_tensor *tensors,
                             const boxwise_frame *frame, void *workspace, size_t workspace_size, boxwise_box *kept,
                             int32_t capacity);

/* Only the raw boxes, for gathering tiles or views and passing them to boxwise_run_sources. */
int32_t boxwise_decode(const boxwise_tensor *tensors, const boxwise_frame *frame, void *workspace, size_t workspace_size,
                       boxwise_box *raw, int32_t capacity);
{% endif %}

#ifdef __cplusplus
}
#endif

#endif
