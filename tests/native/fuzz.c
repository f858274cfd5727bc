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
enum { PAGE = 4096, MOST = 3000, MOST_TRACKS = 1200, HEADER = 256, THREADS = 8, STACK = 1 << 20 };
static long call, outcomes[2], tracked;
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

static Region boxes_in, scores_in, classes_in, sources_in, windows_in, kept_in, workspace_in, tensor_in, video_in;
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

/* While `video` is set, images are its frames. */
static char *video;
static size_t video_size;
static int32_t number;

static int32_t run(Image in, void *workspace, size_t size, boxwise_box *kept, int32_t capacity) {
    if (video)
        return boxwise_video_run_sources(video, video_size, number, in.boxes, in.scores, in.classes, in.sources, in.windows,
                                         in.count, in.width, in.height, workspace, size, kept, capacity);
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
    boxwise_tensor *tensors = wild && !below(30) ? NULL : &tensor;
    boxwise_frame *place = wild && !below(30) ? NULL : &frame;
    if (video) return boxwise_video_detect(video, video_size, number, tensors, place, workspace, size, kept, capacity);
    return (below(2) ? boxwise_detect : boxwise_decode)(tensors, place, workspace, size, kept, capacity);
}
#endif

/* `rows` is past any index that may come out. */
static void check(boxwise_box *kept, int32_t capacity, int rows) {
    REQUIRE(result != BOXWISE_INTERNAL_ERROR && result != BOXWISE_BAD_VIDEO && (result < 0 || result <= capacity));
    REQUIRE(result >= 0 || strncmp(boxwise_error_text(result), "no error", 8));
    for (boxwise_box *box = kept; box < kept + (result < 0 ? 0 : result); box++) {
        REQUIRE(box->index >= -!!video && box->index < rows && boxwise_class_name(box->class_id));
        REQUIRE(box->track == -1 || (video && box->track > 0));
        for (boxwise_box *other = kept; box->track > 0 && other < box; other++) REQUIRE(other->track != box->track);
        REQUIRE(isfinite(box->x1 + box->y1 + box->x2 + box->y2));
        REQUIRE(box->score >= 0 && box->score <= (box == kept ? 1.01f : box[-1].score));
        tracked += box->track > 0;
    }
}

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
    REQUIRE(result != BOXWISE_NO_ROOM || size < enough);
    REQUIRE(result >= 0 || wild || result == BOXWISE_NO_ROOM || (video && result == BOXWISE_NOT_DUE));
    check(kept, capacity, video && BOXWISE_LOOKAHEAD ? MOST : count);
    outcomes[result < 0]++;
}

static int32_t flush(void) {
    int32_t capacity = below(2) ? 300 : below(9);
    boxwise_box *kept = within(kept_in, capacity * sizeof *kept);
    result = boxwise_video_flush(video, video_size, kept, capacity);
    if (result != BOXWISE_BAD_VIDEO) check(kept, capacity, MOST);
    return result;
}

static void require_refusal(void) {
    REQUIRE(flush() == BOXWISE_BAD_VIDEO);
    REQUIRE((result = run(image(5, 0), workspace_in.start, workspace_in.size, NULL, 0)) == BOXWISE_BAD_VIDEO);
}

/* Its memory is often too small for its frames, and sometimes for any. It has any alignment. */
static void one_video(void) {
    size_t least = boxwise_video_size(0);
    video_size = below(8) ? boxwise_video_size(below(below(30) ? 60 : MOST_TRACKS)) + below(64) : below(least >> below(16));
    video = within(video_in, video_size + 63) + below(2) * 63;
    memset(video, below(256), video_size < HEADER ? video_size : HEADER);
    require_refusal();
    result = boxwise_video_start(video, video_size);
    REQUIRE(result == (video_size < least ? BOXWISE_BAD_VIDEO : 0));
    int waiting = 0, frames = result ? 0 : 1 + below(60);
    for (int frame = 0, count = 0; frame < frames; frame++, call++) {
        number = below(2) ? BOXWISE_NEXT_FRAME : below(30) ? count + (int)below(3) : (int32_t)(below(-1) >> (1 + below(31)));
        count += 3;
        one_call();
        /* An error must not count as a frame. */
        REQUIRE(result < 0 || waiting == BOXWISE_LOOKAHEAD);
        waiting += result == BOXWISE_NOT_DUE;
        if (below(20) && frame < frames - 1) continue;
        for (int turn = below(BOXWISE_LOOKAHEAD + 2); turn >= 0; turn--, waiting -= waiting > 0)
            REQUIRE(waiting ? flush() >= 0 : flush() == BOXWISE_NOT_DUE);
    }
    if (frames) {
        number = BOXWISE_NEXT_FRAME - 1 - below(1 << below(30));
        REQUIRE((result = run(image(5, 0), workspace_in.start, workspace_in.size, NULL, 0)) == BOXWISE_BAD_ARGUMENT);
        number = BOXWISE_NEXT_FRAME;
        /* One bit of the clock, which lies after two aligned blocks. */
        video[-(uintptr_t)video % 64 + 128 + below(40)] ^= 1 << below(8);
    }
    require_refusal();
    video = NULL, number = BOXWISE_NEXT_FRAME;
}

static Image shared;
static boxwise_box results[THREADS][300];

static void *in_thread(void *kept) {
    size_t size = boxwise_workspace_size(MOST), own_size = boxwise_video_size(MOST_TRACKS);
    void *workspace = malloc(size), *own = malloc(own_size);
    REQUIRE(!boxwise_video_start(own, own_size));
    for (int turn = 0; turn < 6; turn++) {
        REQUIRE(run(shared, workspace, size, kept, 150) > 0);
        int32_t count = boxwise_video_run_sources(own, own_size, turn, shared.boxes, shared.scores, shared.classes, shared.sources,
                                                  shared.windows, MOST, 640, 480, workspace, size, (boxwise_box *)kept + 150, 150);
        REQUIRE(count > 0 || turn < (int)BOXWISE_LOOKAHEAD);
    }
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
    video_in = region(boxwise_video_size(MOST_TRACKS) + 128);
    threads();
    for (call = 0; call < atol(arguments[1]); call++) below(60) ? one_call() : one_video();
    printf("answered %ld\nrefused %ld\ntracked %ld\n", outcomes[0], outcomes[1], tracked);
    return 0;
}
