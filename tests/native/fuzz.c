/* Calls a library with wild input between guard pages: fuzz CALLS SEED. It also tries threads, and measures the stack. */
#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "model.h"

#define REQUIRE(condition) if (!(condition)) { printf("Call %ld gave %d: %s\n", call, result, #condition); exit(1); }
enum { PAGE = 4096, MOST = 3000, THREADS = 8, STACK = 1 << 20 };
static long call, outcomes[2];
static uint64_t state;
static int32_t result;

static uint32_t below(uint32_t stop) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 32) * stop >> 32;
}

static float share(void) { return below(1 << 24) / (float)(1 << 24); }

/* Some of these are refused, and the first eight are odd but allowed. */
static float odd(int kinds) {
    const float values[] = {0, -0.f, 1, 1e-42f, 1e-20f, -5, 9e11f, -9e11f, 3e38f, NAN, INFINITY, -INFINITY};
    return values[below(kinds)];
}

typedef struct { char *start; size_t size; } Region;

static Region region(size_t size) {
    size = (size + PAGE) / PAGE * PAGE;
    char *start = mmap(NULL, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    mprotect(start + PAGE, size, PROT_READ | PROT_WRITE);
    return (Region){start + PAGE, size};
}

/* An array that touches the guard page before it, or the one after it. */
static void *within(Region region, size_t size) { return below(2) ? region.start : region.start + region.size - size; }

static Region boxes_in, scores_in, classes_in, sources_in, windows_in, kept_in, workspace_in, tensor_in;
static int source_count;

typedef struct { float *boxes, *scores, *windows, width, height; int32_t *classes, *sources, count; } Image;

static Image image(int count, int wild) {
    Image made = {within(boxes_in, 16 * count), within(scores_in, 4 * count), within(windows_in, 16 * count), 640, 480,
                  within(classes_in, 4 * count), within(sources_in, 4 * count), count};
    /* From one heap of twins to boxes that all lie apart and are sure, which takes the most room. */
    int objects = 1 + below(2) * count * 50 + below(count + 1), blur = below(3) * 4, sure = !below(4), classes = 1 + below(7);
    int kinds = below(4) ? 8 : 12, tiles = below(3) * below(count + 1);
    for (int at = 0; at < count; at++) {
        int object = below(objects), x = object * 37 % 600 + object / 16 * 90, y = object * 91 % 440, tile = below(tiles + 1);
        float box[] = {x + blur * share(), y + blur * share(), x + 30 + blur * share(), y + 40 + blur * share()};
        float window[] = {x - 1 - tile % 3, y - 20, x + 31 + tile, y + 90};
        for (int edge = 0; edge < 4; edge++) {
            made.boxes[4 * at + edge] = wild && !below(wild) ? odd(kinds) : box[edge];
            made.windows[4 * at + edge] = wild && !below(40 * wild) ? odd(kinds) : tile ? window[edge] : 0;
        }
        made.scores[at] = wild && !below(wild) ? odd(kinds == 8 ? 5 : 12) : sure ? 0.99f : share() * share();
        made.classes[at] = wild && !below(wild) ? (int32_t)(below(-1) >> below(32)) : (int32_t)below(classes);
        made.sources[at] = wild && !below(200) ? (int32_t)below(-1) : (int32_t)below(source_count);
    }
    if (wild && !below(4)) made.width = odd(kinds), made.height = odd(kinds);
    return made;
}

static int32_t run(Image in, void *workspace, size_t size, boxwise_box *kept, int32_t capacity) {
    return boxwise_run_sources(in.boxes, in.scores, in.classes, in.sources, in.windows, in.count, in.width, in.height,
                               workspace, size, kept, capacity);
}

#ifdef BOXWISE_TENSORS
/* For a YOLOv8 of three classes. */
static int32_t detect(int rows, int wild, void *workspace, size_t size, boxwise_box *kept, int32_t capacity) {
    int type = below(6), item = (int[]){4, 2, 1, 1, 4, 8}[type];
    int first = below(2) || rows == 7; /* a square is read as the detector gives it */
    unsigned char *data = within(tensor_in, 7 * rows * item);
    for (int at = 0; at < 7 * rows; at++) {
        int is_box = (first ? at / rows : at % 7) < 4;
        float value = wild && !below(8 * wild) ? odd(12) : is_box ? 64 * share() : share() * share();
        uint64_t bits = type == BOXWISE_FLOAT16 ? below(wild ? 1 << 16 : is_box ? 0x5400 : 0x3C00) : below(type < 4 ? 256 : 2);
        memcpy(data + at * item, type == BOXWISE_FLOAT32 ? (void *)&value : &bits, item);
    }
    boxwise_tensor tensor = {data, type, first ? 7 : rows, first ? rows : 7, 1 / 255.f, type == BOXWISE_INT8 ? -128 : 0, type > 1};
    boxwise_frame frame = {640, 480, 0, 8, 64, 48, 64, 64};
    if (wild && !below(3)) ((float *)&frame)[below(8)] = odd(12);
    if (wild && !below(6)) tensor.scale = odd(12), tensor.zero_point = below(-1);
    if (wild && !below(9)) tensor.type = 6 + below(-7);
    if (wild && !below(9)) tensor.rows = -1 - below(1 << 30);
    if (wild && !below(20)) tensor.data = NULL;
    return (below(2) ? boxwise_detect : boxwise_decode)(wild && !below(30) ? NULL : &tensor, wild && !below(30) ? NULL : &frame,
                                                        workspace, size, kept, capacity);
}
#endif

static void one_call(void) {
    int count = below(below(300) ? below(8) ? 24 : 150 : MOST), wild = below(2) * (1 + below(40)), capacity = below(2) ? 300 : below(9);
    size_t enough = boxwise_workspace_size(count), size = below(4) ? enough : below(enough >> below(12));
    void *workspace = wild && !below(50) ? NULL : within(workspace_in, size);
    boxwise_box *kept = wild && !below(50) ? NULL : within(kept_in, capacity * sizeof *kept);
    capacity = wild && !below(50) ? -1 - (int)below(1 << 30) : capacity;
#ifdef BOXWISE_TENSORS
    if (below(2)) result = detect(count /= 3, wild, workspace, size, kept, capacity);
    else
#endif
    {
        Image in = image(count, wild);
        void **pointers[] = {(void **)&in.boxes, (void **)&in.scores, (void **)&in.classes, (void **)&in.sources, (void **)&in.windows};
        if (wild && !below(10)) *pointers[below(5)] = NULL;
        if (wild && !below(50)) in.count = below(2) ? -1 - (int)below(1 << 30) : 1 << 30;
        result = run(in, workspace, size, kept, capacity);
    }
    REQUIRE(result != BOXWISE_INTERNAL_ERROR && (result < 0 || result <= capacity));
    REQUIRE(result != BOXWISE_NO_ROOM || size < enough);
    REQUIRE(result >= 0 || wild || result == BOXWISE_NO_ROOM);
    REQUIRE(result >= 0 || strncmp(boxwise_error_text(result), "no error", 8));
    for (boxwise_box *box = kept; box < kept + (result < 0 ? 0 : result); box++) {
        REQUIRE(box->index >= 0 && box->index < count && box->track == -1 && boxwise_class_name(box->class_id));
        REQUIRE(isfinite(box->x1 + box->y1 + box->x2 + box->y2));
        REQUIRE(box->score >= 0 && box->score <= (box == kept ? 1.01f : box[-1].score));
    }
    outcomes[result < 0]++;
}

static Image shared;
static boxwise_box results[THREADS][300];

static void *in_thread(void *kept) {
    size_t size = boxwise_workspace_size(MOST);
    void *workspace = malloc(size);
    for (int turn = 0; turn < 10; turn++) REQUIRE(run(shared, workspace, size, kept, 300) > 0);
    return workspace;
}

static void threads(void) {
    pthread_t started[THREADS];
    pthread_attr_t attributes;
    unsigned char *stacks = memset(aligned_alloc(PAGE, THREADS * STACK), 0xA5, THREADS * STACK);
    shared = image(MOST, 0);
    pthread_attr_init(&attributes);
    for (int at = 0; at < THREADS; at++) {
        pthread_attr_setstack(&attributes, stacks + at * STACK, STACK);
        pthread_create(started + at, &attributes, in_thread, results[at]);
    }
    for (int at = 0; at < THREADS; at++) {
        pthread_join(started[at], NULL);
        REQUIRE(!memcmp(results[at], results[0], sizeof *results));
    }
    int untouched = 0;
    while (stacks[untouched] == 0xA5) untouched++;
    printf("stack %d\n", STACK - untouched);
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    state = atol(arguments[2]);
    while (*boxwise_source_name(source_count)) source_count++;
    boxes_in = region(16 * MOST), windows_in = region(16 * MOST), tensor_in = region(56 * MOST);
    scores_in = region(4 * MOST), classes_in = region(4 * MOST), sources_in = region(4 * MOST);
    kept_in = region(300 * sizeof(boxwise_box)), workspace_in = region(boxwise_workspace_size(MOST));
    threads();
    for (call = 0; call < atol(arguments[1]); call++) one_call();
    printf("answered %ld\nrefused %ld\n", outcomes[0], outcomes[1]);
    return 0;
}
