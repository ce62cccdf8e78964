# Ordinary libibverbs programs, which know nothing of what is behind the verbs.
add_library(verbs_harness STATIC
  harness/endpoint.c harness/expect.c harness/peer.c harness/random.c harness/request.c
  harness/runner.c)
target_include_directories(verbs_harness PUBLIC .)
target_link_libraries(verbs_harness PUBLIC ibverbs cmocka)

# add_verbs_test(NAME SOURCE...): the program verbs_NAME, run on the device as the test verbs.NAME.
function(add_verbs_test name)
  add_executable(verbs_${name} ${ARGN})
  target_link_libraries(verbs_${name} PRIVATE verbs_harness)
  if(name MATCHES "^(bytes|ordering|peers|placement|windows)$")
    add_data_path_tests(verbs.${name} verbs_${name})
  elseif(name STREQUAL limits AND NOT SHADOWNIC_SANITIZE)
    add_isolated_test(verbs.limits prlimit --data=4294967296 shadownic run -- verbs_limits)
  else()
    add_isolated_test(verbs.${name} shadownic run -- verbs_${name})
  endif()
endfunction()

foreach(name addressing bytes changes cq direct domains events extended_cq outcomes limits memory
    multicast objects ordering peers posting srq states threads windows)
  add_verbs_test(${name} ${name}_test.c)
endforeach()
add_verbs_test(device_memory device_memory_test.c)
add_verbs_test(paging paging_test.c)
add_verbs_test(placement placement_test.c)
add_verbs_test(confinement confinement_test.c)
add_verbs_test(fork fork_test.c)
add_verbs_test(signals signals_test.c)
# Its handler calls free(), as a program's does.
set_property(TEST verbs.signals APPEND PROPERTY
  ENVIRONMENT TSAN_OPTIONS=atexit_sleep_ms=0:report_signal_unsafe=0)
add_verbs_test(leaving leaving_test.c)
target_link_libraries(verbs_multicast PRIVATE rdmacm)
add_verbs_test(abi abi_test.c)
add_verbs_test(xrc xrc_test.c)
# rdma-core 39 has no atomic write for a program to call.
include(CheckSymbolExists)
check_symbol_exists(ibv_wr_atomic_write infiniband/verbs.h HAS_ATOMIC_WRITE)
if(HAS_ATOMIC_WRITE)
  add_verbs_test(qp_ex qp_ex_test.c)
endif()
add_verbs_test(errors errors/main.c errors/row.c errors/rows.c)
# A thousand processes would each need a sanitizer's shadow memory, and it hides what we use.
if(NOT SHADOWNIC_SANITIZE)
  add_verbs_test(crowd crowd_test.c)
  add_verbs_test(cost cost_test.c)
  add_isolated_test(verbs.bytes.switching_paths shadownic run --direct auto -- verbs_bytes rc_*)
endif()
