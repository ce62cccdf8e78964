# Each fault, as the program and its peer in another process see it.
add_library(faults_support STATIC support/remote.c support/support.c)
target_include_directories(faults_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(faults_support PUBLIC verbs_harness)

foreach(name counters cqe_error device event failover field link qp site strict strict_order time_scale timing trigger verb)
  add_executable(faults_${name} ${name}_test.c)
  target_link_libraries(faults_${name} PRIVATE faults_support)
  add_data_path_tests(faults.${name} faults_${name})
endforeach()
target_link_libraries(faults_timing PRIVATE rdmacm)

# add_bytes_test(NAME RUN...): the byte-checking test on RC. `run` fails if a rule never fires.
function(add_bytes_test name)
  add_isolated_test(faults.bytes_${name} env TEST_MAX_BYTES=65536 TEST_ACK_TIMEOUT=10
    ${ARGN} -- verbs_bytes rc_*)
endfunction()

set(false_cqes
  --fault cqe-duplicate,rate=30% --fault cqe-duplicate,rate=30%,op=recv
  --fault cqe-garbage,rate=30% --fault cqe-garbage,rate=30%,op=recv)
# A WR fails if one packet's eight attempts all do. An attempt needs the packet and its answer to
# escape three faults of 1% each, so it fails at most 6% of the time. A run has 25,000 packets, so
# at most 25,000 * 0.06^8, or four runs in a million, run out of retries. Duplicates cost none.
set(bad_link
  --fault drop,rate=1% --fault reorder,rate=1% --fault corrupt,rate=1% --fault duplicate,rate=5%)
add_bytes_test(among_false_cqes shadownic run ${false_cqes})
add_bytes_test(on_a_bad_link shadownic run ${false_cqes} ${bad_link})
add_bytes_test(when_strict shadownic run --strict)

add_executable(faults_header header_test.c)
target_include_directories(faults_header PRIVATE ${PROJECT_SOURCE_DIR}/include)
add_test(NAME faults.header_off_the_device COMMAND faults_header)
