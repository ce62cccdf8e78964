# Each target replays its corpus as a test. `make fuzz` has it built for libFuzzer instead.
add_library(fuzz_support STATIC victim.c ../unit/support/endpoint.c ../unit/support/guest.c
  ../unit/support/guest_rdma.c ../unit/support/manager.c ../unit/support/rig.c
  ../unit/support/traffic.c)
target_link_libraries(fuzz_support PUBLIC link_sim mana cmocka)

foreach(name mad mana packet ring rule)
  add_executable(${name}_fuzz ${name}_fuzz.c)
  target_link_libraries(${name}_fuzz PRIVATE fuzz_support)
  if(SHADOWNIC_SANITIZE MATCHES fuzzer)
    target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(${name}_fuzz PRIVATE replay.c)
    add_test(NAME fuzz.${name} COMMAND ${name}_fuzz ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name}.hex)
  endif()
endforeach()
