# A user's project, which test/python/test_packaging.py builds against an installed tsfuser.
cmake_minimum_required(VERSION 3.22)
project(installed LANGUAGES CXX)

add_link_options(LINKER:--as-needed)
add_subdirectory(../../examples/forces forces)
add_subdirectory(../../examples/serve serve)

find_package(tsfuser 0.1 REQUIRED)
add_executable(optimizing_host optimizing_host.cpp)
target_link_libraries(optimizing_host PRIVATE tsfuser::tsfuser)

# The same program as `forces`, made with no knowledge of tsfuser.
add_executable(plain_forces $<TARGET_OBJECTS:forces>)
set_target_properties(plain_forces PROPERTIES LINKER_LANGUAGE CXX)
target_link_options(plain_forces PRIVATE LINKER:--no-as-needed)
target_link_libraries(plain_forces PRIVATE torch::libraries)
add_dependencies(plain_forces forces)
