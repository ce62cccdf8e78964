# Small programs that each reach the library in another way. They link the real libraries.
function(add_program name source)
  add_executable(loader_${name} ${source})
  target_link_libraries(loader_${name} PRIVATE ${ARGN})
endfunction()

add_program(dlopen dlopen.c)
add_program(fork_exec fork_exec.c ibverbs)
add_program(legacy legacy.c cmocka)
add_program(names names.c ibverbs rdmacm)
add_program(refusals refusals.c ibverbs rdmacm cmocka)
add_program(refused_send refused_send.c verbs_harness)
add_program(vendors vendors.c ibverbs mlx5 efa)

add_program(paths paths.c cmocka)
target_compile_definitions(loader_paths PRIVATE _FORTIFY_SOURCE=2)
add_program(paths64 paths.c cmocka)
target_compile_definitions(loader_paths64 PRIVATE _FORTIFY_SOURCE=2 _FILE_OFFSET_BITS=64)

add_program(no_plt linked.c ibverbs)
target_compile_options(loader_no_plt PRIVATE -fno-plt)
target_link_options(loader_no_plt PRIVATE LINKER:-z,now)

if(NOT SHADOWNIC_SANITIZE MATCHES thread)
  add_program(asan linked.c ibverbs)
  add_program(asan_options "linked.c;asan_options.c" ibverbs)
  foreach(program loader_asan loader_asan_options)
    target_compile_options(${program} PRIVATE -fsanitize=address)
    target_link_options(${program} PRIVATE -fsanitize=address)
  endforeach()
  add_isolated_test(loader.program_with_its_own_asan_options shadownic run -- loader_asan_options)
endif()

# DT_RPATH, unlike DT_RUNPATH, comes before LD_LIBRARY_PATH.
add_program(rpath linked.c ibverbs)
target_link_options(loader_rpath PRIVATE LINKER:--disable-new-dtags)
if(SHADOWNIC_RDMA_CORE)
  target_include_directories(loader_rpath PRIVATE ${SHADOWNIC_RDMA_CORE}/include)
  target_link_directories(loader_rpath PRIVATE ${SHADOWNIC_RDMA_CORE}/lib)
else()
  target_link_options(loader_rpath PRIVATE "LINKER:-rpath,/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}")
endif()

add_library(loader_plugin MODULE plugin.c)
target_link_libraries(loader_plugin PRIVATE ibverbs)
set_target_properties(loader_plugin PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/plugins)
add_program(plugin_host plugin_host.c)
set_target_properties(loader_plugin_host PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib/plugins")

add_shell_tests(loader.bash)
# A library built with TSan cannot be loaded into ls or a shell.
if(NOT SHADOWNIC_SANITIZE MATCHES thread)
  add_shell_tests(sysfs.bash)
endif()
