/* Made by boxwise {{ version }}, for {{ target.name }}. Use it with the library that was written beside it.
 *
 * No function allocates, and no call depends on an earlier one. Threads may call at once, each with its own workspace.
 * A workspace needs no alignment and no first value.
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
    int32_t index; /* the input's row, or the tensor's anchor or query */
    int32_t track; /* always -1 */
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

/* Only the raw boxes, for gathering tiles or views and passing them to boxwise_run_sources. */
int32_t boxwise_decode(const boxwise_tensor *tensors, const boxwise_frame *frame, void *workspace, size_t workspace_size,
                       boxwise_box *raw, int32_t capacity);
{% endif %}

#ifdef __cplusplus
}
#endif

#endif
