# A test that sets no TIMEOUT has the limit that the top CMakeLists.txt gives.

# A program that is not built with the sanitizer needs its runtime preloaded ahead of our library.
if(SHADOWNIC_SANITIZE MATCHES "address|thread")
  string(SUBSTRING ${CMAKE_MATCH_0} 0 1 initial)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=lib${initial}san.so
    OUTPUT_VARIABLE sanitizer_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()

set(SHADOWNIC_RDMA_CORE "" CACHE PATH "Prefix of a newer rdma-core, to test against that too")

# add_isolated_test(NAME COMMAND [ARG]...): see tests/isolated.
function(add_isolated_test name)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/isolated ${PROJECT_BINARY_DIR} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77
    ENVIRONMENT "TEST_SANITIZER=${sanitizer_runtime};TEST_RDMA_CORE=${SHADOWNIC_RDMA_CORE}")
endfunction()

# add_data_path_tests(NAME PROGRAM): the program on the device, with direct placement and without.
# The sanitizers see it switch between the two, as it does by default. To save them time, they run
# the tests of faults only that way.
function(add_data_path_tests name)
  set(direct always)
  if(SHADOWNIC_SANITIZE)
    set(direct auto)
  endif()
  add_isolated_test(${name} shadownic run --direct ${direct} -- ${ARGN})
  if(NOT (SHADOWNIC_SANITIZE AND name MATCHES "^faults"))
    add_isolated_test(${name}.on_rings shadownic run --direct never -- ${ARGN})
  endif()
endfunction()

# add_shell_tests(FILE...): an isolated test for each test_* function. See tests/shell-test.
# Those named test_long_* have the label "long", which `make test` leaves to `make test-long`.
function(add_shell_tests)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE scripts)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scripts})
  foreach(script IN LISTS scripts)
    get_filename_component(suite ${script} NAME_WE)
    file(STRINGS ${script} definitions REGEX "^test_[a-z0-9_]+\\(\\)")
    foreach(definition IN LISTS definitions)
      string(REGEX REPLACE "^test_([a-z0-9_]+).*" "\\1" name "${definition}")
      add_isolated_test(${suite}.${name} ${PROJECT_SOURCE_DIR}/tests/shell-test ${script} ${name})
      if(name MATCHES "^long_")
        set_tests_properties(${suite}.${name} PROPERTIES LABELS long TIMEOUT 1800 RUN_SERIAL ON)
      endif()
    endforeach()
  endforeach()
endfunction()

# The simulated link, which the simulator, the unit tests and the fuzzers share.
add_library(link_sim STATIC sim/link.c)
target_include_directories(link_sim PUBLIC .)
target_compile_options(link_sim PRIVATE -Wall -Wextra -Wshadow -Wno-unused-parameter -Werror)
target_link_libraries(link_sim PUBLIC core)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
# The others need programs of the target's system.
if(CMAKE_CROSSCOMPILING)
  list(FILTER suites INCLUDE REGEX "/(unit|fuzz|parsers|cross)/CMakeLists.txt$")
endif()
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
