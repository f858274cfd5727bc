// From a photograph to boxes: OpenCV runs a YOLO, and boxwise does the rest. CMakeLists.txt says how to build it.
#include <cstdio>
#include <opencv2/dnn.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <vector>

#include "model.h"

int main(int count, char **arguments) {
    cv::Mat image = count == 3 ? cv::imread(arguments[2]) : cv::Mat();
    if (image.empty()) {
        fprintf(stderr, "Usage: detect DETECTOR.onnx PHOTOGRAPH\n");
        return 2;
    }

    cv::Mat input(BOXWISE_INPUT_HEIGHT, BOXWISE_INPUT_WIDTH, CV_8UC3, cv::Scalar::all(114));
    double scale = std::min(double(input.cols) / image.cols, double(input.rows) / image.rows);
    cv::Size scaled(cvRound(image.cols * scale), cvRound(image.rows * scale));
    cv::Rect place((input.cols - scaled.width) / 2, (input.rows - scaled.height) / 2, scaled.width, scaled.height);
    cv::resize(image, input(place), scaled);

    cv::dnn::Net network = cv::dnn::readNetFromONNX(arguments[1]);
    network.setInput(cv::dnn::blobFromImage(input, 1 / 255.0, cv::Size(), cv::Scalar(), true));
    cv::Mat output = network.forward();

    boxwise_tensor tensor = {output.data, BOXWISE_FLOAT32, output.size[1], output.size[2], 0, 0, 0};
    boxwise_frame frame = {float(image.cols),  float(image.rows),   float(place.x),    float(place.y),
                           float(place.width), float(place.height), float(input.cols), float(input.rows)};
    // For a video, make these two once.
    std::vector<char> workspace(boxwise_workspace_size(BOXWISE_USUAL_RAW_BOXES));
    std::vector<boxwise_box> kept(300);
    int32_t result = boxwise_detect(&tensor, &frame, workspace.data(), workspace.size(), kept.data(), kept.size());
    if (result < 0) {
        fprintf(stderr, "%s\n", boxwise_error_text(result));
        return 1;
    }
    kept.resize(result);
    for (const boxwise_box &box : kept)
        printf("%.4f %.2f %.2f %.2f %.2f %s\n", box.score, box.x1, box.y1, box.x2, box.y2, boxwise_class_name(box.class_id));
}
