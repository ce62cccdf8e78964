# Built only for the target `bench_programs`.
add_compile_options(-Wall -Wextra -Wshadow -Wno-unused-parameter -Werror)

add_executable(bench_floors EXCLUDE_FROM_ALL floors.c)
target_link_libraries(bench_floors PRIVATE pthread)
add_executable(bench_udp_floor EXCLUDE_FROM_ALL udp_floor.c)
target_link_libraries(bench_udp_floor PRIVATE isal)
add_custom_target(bench_programs)
add_dependencies(bench_programs bench_floors bench_udp_floor)

foreach(name allocate busy connect empty_poll flush instructions pairs register tcp_connect threads)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.c rig.c)
  target_link_libraries(bench_${name} PRIVATE ibverbs)
  add_dependencies(bench_programs bench_${name})
endforeach()
target_sources(bench_pairs PRIVATE parallel.c)
target_sources(bench_threads PRIVATE parallel.c)
target_link_libraries(bench_connect PRIVATE rdmacm)
