# boxwise export model.boxwise --detector best.onnx --min-score 0.25 -o export/libmodel.a
# cmake -S examples/opencv -B build -DMODEL_FOLDER=$PWD/export && cmake --build build
# build/detect best.onnx photo.jpg    # or clip.mp4
cmake_minimum_required(VERSION 3.16)
project(detect CXX)

find_package(OpenCV REQUIRED COMPONENTS dnn imgcodecs imgproc videoio)
find_library(MODEL_LIBRARY model PATHS ${MODEL_FOLDER} NO_DEFAULT_PATH)

add_executable(detect detect.cpp)
target_include_directories(detect PRIVATE ${MODEL_FOLDER})
target_link_libraries(detect PRIVATE ${MODEL_LIBRARY} ${OpenCV_LIBS})
