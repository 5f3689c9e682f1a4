# cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/survivor
cmake_minimum_required(VERSION 3.17)
project(survivor CXX)
find_package(pshm 0.1 REQUIRED)

add_executable(survivor survivor.cpp)
target_link_libraries(survivor pshm::pshm)

add_executable(survivor-static survivor.cpp)
target_link_libraries(survivor-static pshm::static)
