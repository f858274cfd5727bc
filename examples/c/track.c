/* Reads one clip's raw boxes, as `boxwise detect` writes them, and prints its tracks.
 *
 *     boxwise detect yolov8n.onnx clip.mp4 -o raw.csv
 *     boxwise export model.boxwise -o libmodel.a
 *     cc track.c -I. libmodel.a -lm -o track
 *     ./track < raw.csv
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { MOST_RAW = 30000, MOST_KEPT = 1000, RING = BOXWISE_LOOKAHEAD + 1 };
static const char COLUMNS[] = "image,class,score,x1,y1,x2,y2,class_id,image_width,image_height";

typedef struct {
    int32_t frame, class_id;
    float score, box[4], width, height;
} Row;

static boxwise_box kept[MOST_KEPT];
/* The numbers of the frames that were passed and have not yet come out. */
static int32_t waiting[RING];
static long passed, printed;

static void stop(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

/* Returns where the next field starts. A name with a comma is in quotes. */
static char *skip_field(char *at) {
    for (int quoted = 0; *at && (quoted || *at != ','); at++) quoted ^= *at == '"';
    return at + (*at == ',');
}

static int read_row(Row *row) {
    char line[4096];
    if (!fgets(line, sizeof line, stdin)) return 0;
    char *number = skip_field(line), *rest = skip_field(number);
    while (number > line && *number != '/') number--; /* a frame's name is like clip/000012 */
    if (sscanf(number, "/%d", &row->frame) != 1 ||
        sscanf(rest, "%f,%f,%f,%f,%f,%d,%f,%f", &row->score, row->box, row->box + 1, row->box + 2, row->box + 3,
               &row->class_id, &row->width, &row->height) != 8)
        stop("A row is no box of a video's frame.");
    return 1;
}

/* Returns whether a frame came out. */
static int print(int32_t result) {
    if (result == BOXWISE_NOT_DUE) return 0;
    if (result < 0) stop(boxwise_error_text(result));
    int32_t frame = waiting[printed++ % RING];
    for (boxwise_box *box = kept; box < kept + result; box++)
        if (box->track >= 0)
            printf("%d,%d,%.5f,%.2f,%.2f,%.2f,%.2f,%s\n", frame, box->track, box->score, box->x1, box->y1, box->x2, box->y2,
                   boxwise_class_name(box->class_id));
    return 1;
}

int main(void) {
    static float boxes[MOST_RAW][4], scores[MOST_RAW];
    static int32_t classes[MOST_RAW];
    size_t workspace_size = boxwise_workspace_size(MOST_RAW), video_size = boxwise_video_size(1000);
    void *workspace = malloc(workspace_size), *video = malloc(video_size);
    if (!workspace || boxwise_video_start(video, video_size) < 0) stop("Out of memory.");

    char header[4096];
    if (!fgets(header, sizeof header, stdin) || strncmp(header, COLUMNS, strlen(COLUMNS)))
        stop("Give a CSV file from boxwise detect.");
    puts("frame,track,score,x1,y1,x2,y2,class");
    Row row;
    for (int more = read_row(&row); more;) {
        Row first = row;
        int32_t count = 0;
        for (; more && row.frame == first.frame; more = read_row(&row), count++) {
            if (count == MOST_RAW) stop("A frame has too many boxes.");
            memcpy(boxes[count], row.box, sizeof row.box);
            scores[count] = row.score, classes[count] = row.class_id;
        }
        waiting[passed++ % RING] = first.frame;
        print(boxwise_video_run(video, video_size, first.frame, *boxes, scores, classes, count, first.width, first.height,
                                workspace, workspace_size, kept, MOST_KEPT));
    }
    while (print(boxwise_video_flush(video, video_size, kept, MOST_KEPT))) continue;
    free(video);
    free(workspace);
    return 0;
}
