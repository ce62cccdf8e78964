# Each buggy program is built twice: as it is, and as NAME_fixed with FIXED defined. They go beside
# the library, where `shadownic demo` finds them, and keep their debug information.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/shadownic)
# They stand for a user's programs, and some must crash in the ordinary way.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
add_compile_options(-g -O1 -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers -Werror)

add_library(example_common STATIC common.c)
target_link_libraries(example_common PUBLIC ibverbs rdmacm)

function(add_example name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE example_common)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/(common|stream|echo)\\.c$")
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_example(${name} ${source})
  add_example(${name}_fixed ${source})
  target_compile_definitions(${name}_fixed PRIVATE FIXED)
  # The analyzer would find some of the bugs, so it is given the twins.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()
add_example(stream stream.c)
# A server and its client, for docs/guide.md. The names that end in _fixed need no arguments.
add_example(echo_buggy echo.c)
add_example(echo_correct echo.c)
target_compile_definitions(echo_correct PRIVATE FIXED)

set(for_demo stream unacked_event unacked_event_fixed missed_wakeup)
add_dependencies(shadownic_command ${for_demo})
install(TARGETS ${for_demo} DESTINATION lib/shadownic)
