include_directories(${PROJECT_BINARY_DIR}/include)
add_executable(actor actor.c)
target_link_libraries(actor PRIVATE ibverbs)

# <shadownic.h> must build in the oldest dialects, with every warning on and nothing to link.
enable_language(CXX)
configure_file(header_user.c header_user.cpp COPYONLY)
add_executable(header_user_c header_user.c)
add_executable(header_user_cpp ${CMAKE_CURRENT_BINARY_DIR}/header_user.cpp)
foreach(target header_user_c header_user_cpp)
  set_target_properties(${target} PROPERTIES
    C_STANDARD 90 C_EXTENSIONS OFF CXX_STANDARD 98 CXX_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Werror)
endforeach()

add_shell_tests(control.bash header.bash)
# The command has no threads, and a library built with TSan cannot be loaded into ls or a shell.
if(NOT SHADOWNIC_SANITIZE MATCHES thread)
  add_shell_tests(fabric.bash firings.bash layers.bash options.bash report.bash rules.bash run.bash
    verify.bash)
endif()
