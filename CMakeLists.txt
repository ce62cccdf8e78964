cmake_minimum_required(VERSION 3.20)
project(shadownic VERSION 0.2.0 LANGUAGES C ASM
  DESCRIPTION "Software RDMA NIC in user space, which fails on demand")

set(SHADOWNIC_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
option(SHADOWNIC_COVERAGE "Count the lines that run, for gcov" OFF)
option(SHADOWNIC_TESTS "Build the tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
# Assertions check our own invariants, and the library has them in sanitizer builds only.
if(SHADOWNIC_SANITIZE)
  set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O1 -g -fno-omit-frame-pointer")
  add_compile_options(-fsanitize=${SHADOWNIC_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${SHADOWNIC_SANITIZE})
endif()

if(SHADOWNIC_COVERAGE)
  set(CMAKE_C_FLAGS_RELWITHDEBINFO "-Og -g -DNDEBUG")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_definitions(_GNU_SOURCE SHADOWNIC_VERSION="${PROJECT_VERSION}")

add_subdirectory(src)
add_subdirectory(examples)
add_subdirectory(bench)
add_subdirectory(packaging)
if(SHADOWNIC_TESTS)
  set(DART_TESTING_TIMEOUT 120 CACHE STRING "Seconds for a test that sets no limit of its own")
  include(CTest)
  add_subdirectory(tests)
endif()
