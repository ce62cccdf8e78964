# Ordinary libibverbs programs, which know nothing of what is behind the verbs.
add_library(verbs_harness STATIC
  harness/endpoint.c harness/expect.c harness/peer.c harness/random.c harness/request.c
  harness/runner.c)
target_include_directories(verbs_harness PUBLIC .)
target_link_libraries(verbs_harness PUBLIC ibverbs cmocka)

# Each NAME_test.c is the program verbs_NAME and the test verbs.NAME.
file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source IN LISTS sources)
  string(REGEX REPLACE ".*/(.*)_test.c" "\\1" name ${source})
  add_executable(verbs_${name} ${source})
  target_link_libraries(verbs_${name} PRIVATE verbs_harness)
  add_isolated_test(verbs.${name} shadownic run -- verbs_${name})
endforeach()
