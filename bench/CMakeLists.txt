# Built only for the target `bench_programs`.
add_compile_options(-Wall -Wextra -Wshadow -Wno-unused-parameter -Werror)

add_executable(bench_floors EXCLUDE_FROM_ALL floors.c)
target_link_libraries(bench_floors PRIVATE pthread)
add_executable(bench_empty_poll EXCLUDE_FROM_ALL empty_poll.c rig.c)
target_link_libraries(bench_empty_poll PRIVATE ibverbs)
add_executable(bench_flush EXCLUDE_FROM_ALL flush.c rig.c)
target_link_libraries(bench_flush PRIVATE ibverbs)

add_custom_target(bench_programs)
add_dependencies(bench_programs bench_floors bench_empty_poll bench_flush)
