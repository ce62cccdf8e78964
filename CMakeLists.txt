cmake_minimum_required(VERSION 3.20)
project(shadownic VERSION 0.1.0 LANGUAGES C ASM)

set(SHADOWNIC_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
option(SHADOWNIC_TESTS "Build the tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
# Assertions check our own invariants, and are compiled into the sanitizer builds only.
if(SHADOWNIC_SANITIZE)
  set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O1 -g -fno-omit-frame-pointer")
  add_compile_options(-fsanitize=${SHADOWNIC_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${SHADOWNIC_SANITIZE})
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_definitions(_GNU_SOURCE SHADOWNIC_VERSION="${PROJECT_VERSION}")

add_subdirectory(src)
if(SHADOWNIC_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
