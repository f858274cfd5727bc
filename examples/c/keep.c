/* Reads one image's raw boxes after another, and prints those that the model keeps.
 *
 *     boxwise export model.boxwise -o libmodel.a
 *     cc keep.c -I. libmodel.a -lm -o keep
 *     echo "640 480 2   10 10 90 90 0.9 0   12 10 92 90 0.6 0" | ./keep
 *
 * An image is its width, its height and a count, and then x1 y1 x2 y2 score class for each box.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { MOST_RAW = 3000, MOST_KEPT = 1000 };

int main(void) {
    static float boxes[MOST_RAW][4], scores[MOST_RAW];
    static int32_t classes[MOST_RAW];
    static boxwise_box kept[MOST_KEPT];
    size_t workspace_size = boxwise_workspace_size(MOST_RAW);
    void *workspace = malloc(workspace_size);

    float width, height;
    for (int image = 0, count; scanf("%f %f %d", &width, &height, &count) == 3; image++) {
        if (count > MOST_RAW) return 1;
        for (int at = 0; at < count; at++) {
            float *box = boxes[at];
            if (scanf("%f %f %f %f %f %d", box, box + 1, box + 2, box + 3, scores + at, classes + at) != 6) return 1;
        }
        int32_t result = boxwise_run(*boxes, scores, classes, count, width, height, workspace, workspace_size, kept, MOST_KEPT);
        if (result < 0) {
            fprintf(stderr, "Image %d: %s\n", image, boxwise_error_text(result));
            return 1;
        }
        for (boxwise_box *box = kept; box < kept + result; box++)
            printf("%d %d %d %.6f %.3f %.3f %.3f %.3f %s\n", image, box->index, box->class_id, box->score, box->x1, box->y1,
                   box->x2, box->y2, boxwise_class_name(box->class_id));
    }
    free(workspace);
    return 0;
}
