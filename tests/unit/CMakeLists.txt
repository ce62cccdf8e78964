# One program holds all the unit tests, and CTest runs each TEST() in a process of its own.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
file(GLOB sources CONFIGURE_DEPENDS *_test.c)
add_executable(unit_test ${support} ${sources})
target_compile_options(unit_test PRIVATE -Wall -Wextra -Wshadow -Wno-unused-parameter -Werror)
target_link_libraries(unit_test PRIVATE link_sim mana cmocka)

# See support/race.h.
foreach(call mutex_lock mutex_try_lock mutex_unlock condition_wait condition_broadcast)
  target_link_options(unit_test PRIVATE "LINKER:--wrap=${call}")
endforeach()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source IN LISTS sources)
  string(REGEX REPLACE ".*/(.*)_test\\.c" "\\1" suite ${source})
  file(STRINGS ${source} definitions REGEX "^TEST\\(")
  foreach(definition IN LISTS definitions)
    string(REGEX REPLACE "^TEST\\((.*)\\)" "\\1" name "${definition}")
    add_test(NAME unit.${suite}.${name} COMMAND unit_test ${name})
  endforeach()
endforeach()
