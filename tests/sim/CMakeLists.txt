# See docs/simulator.md.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/link\\.c$")
add_executable(simulate ${sources})
target_compile_options(simulate PRIVATE -Wall -Wextra -Wshadow -Wno-unused-parameter -Werror)
target_link_libraries(simulate PRIVATE link_sim)

if(SHADOWNIC_SANITIZE)
  set(seeds 1000)
else()
  set(seeds 5000)
endif()
# It has one thread, so TSan would only make it slow.
if(NOT SHADOWNIC_SANITIZE STREQUAL thread)
  add_test(NAME sim.the_promise_holds COMMAND simulate --seeds ${seeds} --require-coverage)
endif()
add_test(NAME sim.a_seed_replays_exactly
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-replay $<TARGET_FILE:simulate>)
