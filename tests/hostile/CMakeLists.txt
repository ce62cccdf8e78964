# A sanitizer would replace the allocator, need too much memory, or object to the scribbling.
if(NOT SHADOWNIC_SANITIZE)
  add_executable(scarcity scarcity.c scarce.c)
  set_target_properties(scarcity PROPERTIES ENABLE_EXPORTS ON)
  target_link_libraries(scarcity PRIVATE ibverbs rdmacm)
  # A thread's stack that libc keeps for the next would look like a leak.
  add_isolated_test(hostile.scarcity
    env GLIBC_TUNABLES=glibc.pthread.stack_cache_size=0 shadownic run -- scarcity)

  add_executable(storm storm.c storm_leavers.c storm_worker.c)
  target_link_libraries(storm PRIVATE verbs_harness)
  add_isolated_test(hostile.storm shadownic run --fabric ./fabric --log log -- storm 8)

  add_executable(garbage garbage_test.c)
  target_link_libraries(garbage PRIVATE verbs_harness)
  add_isolated_test(hostile.garbage shadownic run -- garbage)
endif()
