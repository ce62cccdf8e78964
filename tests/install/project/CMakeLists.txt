# A user's project.
cmake_minimum_required(VERSION 3.20)
project(user LANGUAGES C)
enable_testing()
find_package(shadownic 0.1 REQUIRED)

add_executable(my_test unacked_event.c common.c)
target_compile_definitions(my_test PRIVATE FIXED)
target_link_libraries(my_test PRIVATE ibverbs)
add_executable(header_user header_user.c)
target_link_libraries(header_user PRIVATE shadownic::header)

shadownic_add_test(NAME plain OPTIONS --require-traffic COMMAND my_test 10)
shadownic_add_test(NAME dies OPTIONS --fault device-fatal,after=2 --expect-exit 1 COMMAND my_test)
shadownic_add_test(NAME explored EXPLORE OPTIONS --kinds qp-fatal COMMAND my_test)
