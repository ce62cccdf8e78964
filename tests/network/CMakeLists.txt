add_executable(transfer transfer.c)
target_link_libraries(transfer PRIVATE ibverbs rdmacm)
add_executable(datagrams datagrams.c)
target_link_libraries(datagrams PRIVATE verbs_harness)
add_executable(reparse reparse.c)
target_link_libraries(reparse PRIVATE core)
add_executable(raw_peer raw_peer_test.c)
target_link_libraries(raw_peer PRIVATE verbs_harness core)
add_isolated_test(network.raw_peer shadownic run --listen 127.0.0.2 -- raw_peer)

add_shell_tests(network.bash)

add_test(NAME network.interop COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/interop ${PROJECT_BINARY_DIR})
set_tests_properties(network.interop PROPERTIES LABELS interop TIMEOUT 1800)
