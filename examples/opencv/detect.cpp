// From a photograph to boxes, or from a video to tracks: OpenCV runs a YOLO, and boxwise does the rest.
// CMakeLists.txt says how to build it.
#include <cstdio>
#include <cstdlib>
#include <opencv2/dnn.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <opencv2/videoio.hpp>
#include <vector>

#include "model.h"

struct Output {
    cv::Mat data;
    boxwise_tensor tensor;
    boxwise_frame frame;
};

static Output forward(cv::dnn::Net &network, const cv::Mat &image) {
    cv::Mat input(BOXWISE_INPUT_HEIGHT, BOXWISE_INPUT_WIDTH, CV_8UC3, cv::Scalar::all(114));
    double scale = std::min(double(input.cols) / image.cols, double(input.rows) / image.rows);
    cv::Size scaled(cvRound(image.cols * scale), cvRound(image.rows * scale));
    cv::Rect place((input.cols - scaled.width) / 2, (input.rows - scaled.height) / 2, scaled.width, scaled.height);
    cv::resize(image, input(place), scaled);

    network.setInput(cv::dnn::blobFromImage(input, 1 / 255.0, cv::Size(), cv::Scalar(), true));
    cv::Mat output = network.forward();
    boxwise_tensor tensor = {output.data, BOXWISE_FLOAT32, output.size[1], output.size[2], 0, 0, 0};
    boxwise_frame frame = {float(image.cols),  float(image.rows),   float(place.x),    float(place.y),
                           float(place.width), float(place.height), float(input.cols), float(input.rows)};
    return {output, tensor, frame};
}

enum { MOST_KEPT = 300 };
static boxwise_box kept[MOST_KEPT];

// Returns whether an image came out. A video's lines begin with the frame and the track.
static bool print(int32_t result, bool is_video) {
    static int frame = 0;
    if (result == BOXWISE_NOT_DUE) return false;
    if (result < 0) {
        fprintf(stderr, "%s\n", boxwise_error_text(result));
        exit(1);
    }
    frame++;
    for (const boxwise_box *box = kept; box < kept + result; box++) {
        if (is_video) printf("%d %d ", frame, box->track);
        printf("%.4f %.2f %.2f %.2f %.2f %s\n", box->score, box->x1, box->y1, box->x2, box->y2, boxwise_class_name(box->class_id));
    }
    return true;
}

int main(int count, char **arguments) {
    cv::Mat image = count == 3 ? cv::imread(arguments[2]) : cv::Mat();
    cv::VideoCapture clip;
    if (image.empty() && !(count == 3 && clip.open(arguments[2]))) {
        fprintf(stderr, "Usage: detect DETECTOR.onnx PHOTOGRAPH_OR_VIDEO\n");
        return 2;
    }
    cv::dnn::Net network = cv::dnn::readNetFromONNX(arguments[1]);
    std::vector<char> workspace(boxwise_workspace_size(BOXWISE_USUAL_RAW_BOXES));
    if (!clip.isOpened()) {
        Output output = forward(network, image);
        print(boxwise_detect(&output.tensor, &output.frame, workspace.data(), workspace.size(), kept, MOST_KEPT), false);
        return 0;
    }

    std::vector<char> video(boxwise_video_size(1000));
    boxwise_video_start(video.data(), video.size());
    while (clip.read(image)) {
        Output output = forward(network, image);
        print(boxwise_video_detect(video.data(), video.size(), BOXWISE_NEXT_FRAME, &output.tensor, &output.frame,
                                   workspace.data(), workspace.size(), kept, MOST_KEPT), true);
    }
    while (print(boxwise_video_flush(video.data(), video.size(), kept, MOST_KEPT), true)) continue;
}
