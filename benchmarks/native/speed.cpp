// From YOLOv8's tensor to final boxes: OpenCV's usual recipe, a tight loop with plain NMS, and the library.
// The file holds, for each image, a boxwise_frame and then 84 x 8,400 floats.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <opencv2/dnn.hpp>
#include <vector>

#include "model.h"

const int CLASSES = 80, ANCHORS = 8400;
const float CONFIDENCE = 0.25f, IOU = 0.6f;

struct Image {
    boxwise_frame frame;
    float tensor[4 + CLASSES][ANCHORS];
};

struct Candidates {
    std::vector<cv::Rect2d> boxes;
    std::vector<float> scores;

    void add(const Image &image, int anchor, int label, float score) {
        const boxwise_frame &frame = image.frame;
        float scale = frame.width / frame.scaled_width, width = image.tensor[2][anchor], height = image.tensor[3][anchor];
        float x = image.tensor[0][anchor] - width / 2 - frame.left, y = image.tensor[1][anchor] - height / 2 - frame.top;
        // Each class gets a place of its own, so that NMS is by class.
        boxes.emplace_back(x * scale + 8192 * label, y * scale, width * scale, height * scale);
        scores.push_back(score);
    }

    int suppress() {
        std::vector<int> kept;
        cv::dnn::NMSBoxes(boxes, scores, CONFIDENCE, IOU, kept);
        return kept.size();
    }
};

int usual_recipe(Image &image) {
    Candidates found;
    cv::Mat rows = cv::Mat(4 + CLASSES, ANCHORS, CV_32F, image.tensor).t();
    for (int anchor = 0; anchor < ANCHORS; anchor++) {
        double score;
        cv::Point label;
        cv::minMaxLoc(cv::Mat(1, CLASSES, CV_32F, rows.ptr<float>(anchor) + 4), nullptr, &score, nullptr, &label);
        if (score > CONFIDENCE) found.add(image, anchor, label.x, score);
    }
    return found.suppress();
}

int tight_loop(Image &image) {
    Candidates found;
    std::vector<float> best(ANCHORS);
    for (int label = 0; label < CLASSES; label++)
        for (int anchor = 0; anchor < ANCHORS; anchor++) best[anchor] = std::max(best[anchor], image.tensor[4 + label][anchor]);
    for (int anchor = 0; anchor < ANCHORS; anchor++)
        if (best[anchor] > CONFIDENCE) {
            int label = 0;
            while (image.tensor[4 + label][anchor] != best[anchor]) label++;
            found.add(image, anchor, label, best[anchor]);
        }
    return found.suppress();
}

int main(int, char **arguments) {
    cv::setNumThreads(1);
    std::vector<Image> images(atoi(arguments[2]));
    FILE *file = fopen(arguments[1], "rb");
    if (!file || fread(images.data(), sizeof(Image), images.size(), file) != images.size()) return 1;
    std::vector<char> workspace(boxwise_workspace_size(BOXWISE_USUAL_RAW_BOXES));
    std::vector<boxwise_box> kept(BOXWISE_USUAL_RAW_BOXES);
    auto detect = [&](Image &image, size_t room) {
        boxwise_tensor tensor = {image.tensor, BOXWISE_FLOAT32, 4 + CLASSES, ANCHORS, 0, 0, 0};
        return boxwise_detect(&tensor, &image.frame, workspace.data(), room, kept.data(), kept.size());
    };
    std::pair<const char *, std::function<int(Image &)>> rivals[] = {
        {"OpenCV's usual recipe", usual_recipe},
        {"A tight loop, then NMS", tight_loop},
        {"boxwise_detect", [&](Image &image) { return detect(image, workspace.size()); }},
    };
    double best[3] = {1e9, 1e9, 1e9};
    int boxes[3];
    for (int turn = 0; turn < 30; turn++)
        for (int at = 0; at < 3; at++) {
            auto start = std::chrono::steady_clock::now();
            boxes[at] = 0;
            for (Image &image : images) boxes[at] += rivals[at].second(image);
            best[at] = std::min(best[at], std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
        }
    for (int at = 0; at < 3; at++) printf("| %s | %.3f ms | %d boxes |\n", rivals[at].first, 1000 * best[at] / images.size(), boxes[at]);

    size_t room = 1000;
    for (Image &image : images)
        while (detect(image, room) == BOXWISE_NO_ROOM) room += room / 20;
    printf("These images need a workspace of %.1f MB; the bound is %.1f MB.\n", room / 1e6, workspace.size() / 1e6);
}
