# Each program is our own reduction of a public bug report. It is built twice: as field_NAME, and as
# field_NAME_fixed with FIXED defined. They stand for a user's programs, so they get no sanitizer.
if(SHADOWNIC_SANITIZE)
  return()
endif()
add_compile_options(-g -O1 -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers -Werror)

add_library(field_support STATIC support/verbs.c support/processes.c support/cm.c)
target_link_libraries(field_support PUBLIC ibverbs rdmacm)

add_custom_target(field_programs)
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  foreach(program field_${name} field_${name}_fixed)
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE field_support)
    add_dependencies(field_programs ${program})
  endforeach()
  target_compile_definitions(field_${name}_fixed PRIVATE FIXED)
  # The analyzer would find some of the bugs, so it is given the twins.
  set_target_properties(field_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()

add_shell_tests(field.bash)
