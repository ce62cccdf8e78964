# Ordinary librdmacm programs, in one process and in two.
add_library(cm_support STATIC support/far.c support/side.c)
target_include_directories(cm_support PUBLIC .)
target_link_libraries(cm_support PUBLIC faults_support rdmacm)

foreach(name address channel connect crowd datagram endpoint fault peer removal strict)
  add_executable(cm_${name} ${name}_test.c)
  target_link_libraries(cm_${name} PRIVATE cm_support)
  add_isolated_test(cm.${name} shadownic run -- cm_${name})
endforeach()
# It measures the heap, in which glibc counts its per-thread caches as in use.
set_property(TEST cm.removal APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
# Its handler calls free(), as a program's does.
set_property(TEST cm.peer APPEND PROPERTY
  ENVIRONMENT TSAN_OPTIONS=atexit_sleep_ms=0:report_signal_unsafe=0)

# TSan lets no thread start in the child of a program that has threads.
if(NOT SHADOWNIC_SANITIZE MATCHES thread)
  add_executable(cm_daemon daemon_test.c)
  target_link_libraries(cm_daemon PRIVATE cm_support)
  add_data_path_tests(cm.daemon cm_daemon)
endif()

# It outwaits the retries, and a sanitizer would find nothing in the wait.
if(NOT SHADOWNIC_SANITIZE)
  add_executable(cm_timeout timeout_test.c)
  target_link_libraries(cm_timeout PRIVATE cm_support)
  add_isolated_test(cm.timeout shadownic run -- cm_timeout)
endif()

add_executable(cm_misuse misuse.c)
target_link_libraries(cm_misuse PRIVATE cm_support)
add_shell_tests(misuse.bash)
