# cmake -S examples/forces -B build/forces -DCMAKE_PREFIX_PATH=<where tsfuser is installed>
cmake_minimum_required(VERSION 3.22)
project(forces LANGUAGES CXX)

find_package(tsfuser REQUIRED)
add_executable(forces forces.cpp)
target_link_libraries(forces PRIVATE tsfuser::tsfuser)
