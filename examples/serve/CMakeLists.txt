# cmake -S examples/serve -B build/serve -DCMAKE_PREFIX_PATH=<where tsfuser is installed>
cmake_minimum_required(VERSION 3.22)
project(serve LANGUAGES CXX)

find_package(tsfuser REQUIRED)
add_executable(serve serve.cpp)
target_link_libraries(serve PRIVATE tsfuser::tsfuser)
