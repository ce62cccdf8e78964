# The library inside someone else's process: its descriptors, its threads and its waits.
foreach(name descriptors threads)
  add_executable(guest_${name} ${name}_test.c)
  target_link_libraries(guest_${name} PRIVATE cm_support)
  add_isolated_test(guest.${name} shadownic run --direct always -- guest_${name})
endforeach()

add_executable(stuck_locate stuck_locate.c)
target_link_libraries(stuck_locate PRIVATE faults_support)
add_shell_tests(guest.bash)
