# A project as people write it, with every option left at its default.
cmake_minimum_required(VERSION 3.20)
project(project CUDA)
enable_testing()

add_library(reverse STATIC reverse.cu)
add_library(rotate SHARED ../plugin.cu)
add_executable(app main.cu)
target_link_libraries(app reverse rotate)
add_test(NAME reverses COMMAND app reverse)
add_test(NAME rotates COMMAND app rotate)

add_library(steps STATIC ../linked_steps.cu)
add_executable(linked ../linked_main.cu)
set_target_properties(steps linked PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
target_link_libraries(linked steps)
add_test(NAME links COMMAND linked)
