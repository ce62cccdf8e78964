add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wno-unused-parameter -Werror)
add_compile_definitions(SHADOWNIC_LIBRARY="libshadownic.so")
include_directories(.)

# Only what is in src/ is built on these, so the tests stand for programs from another release.
set(SHADOWNIC_RDMA_HEADERS "" CACHE PATH "Include folder of an rdma-core other than the system's")
include_directories(SYSTEM ${SHADOWNIC_RDMA_HEADERS})

# See ib/rdma_abi.h.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_INCLUDES ${SHADOWNIC_RDMA_HEADERS})
string(MD5 headers_id "${SHADOWNIC_RDMA_HEADERS}")
foreach(type "struct ibv_ece" "struct ibv_gid_entry" "enum ibv_fork_status")
  string(REGEX REPLACE ".* " "" name ${type})
  string(TOUPPER ${name} name)
  check_c_source_compiles("#include <infiniband/verbs.h>\nint main(void) { return sizeof(${type}); }"
    HAS_${name}_${headers_id})
  if(NOT HAS_${name}_${headers_id})
    add_compile_definitions(LACKS_${name})
  endif()
endforeach()

if(SHADOWNIC_COVERAGE)
  file(GLOB_RECURSE counted driver/*.c nic/*.c cm/*.c)
  set_source_files_properties(${counted} PROPERTIES COMPILE_OPTIONS
    "--coverage;-fprofile-update=atomic")
endif()

# Every layer below the ABI, for the library, the command and the unit tests to share.
set(core_folders util ib os config fabric fault diag pin control link nic driver cm runtime)
list(TRANSFORM core_folders APPEND /*.c OUTPUT_VARIABLE core_patterns)
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ${core_patterns})
add_library(core STATIC ${core_sources})
target_include_directories(core PUBLIC .)
target_link_libraries(core PUBLIC isal $<$<BOOL:${SHADOWNIC_COVERAGE}>:gcov>)

# It must not depend on the real libibverbs, which would then be loaded ahead of a newer one.
file(GLOB library_sources CONFIGURE_DEPENDS verbs/*.c rdmacm/*.c preload/*.c preload/*.S)
add_library(shadownic SHARED ${library_sources})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(shadownic PROPERTIES LINK_DEPENDS ${exports})
target_link_options(shadownic PRIVATE "LINKER:--version-script=${exports}" "LINKER:-z,nodelete"
  "LINKER:-z,now")
# libc declares that a path is never NULL, but a hook must pass on whatever it is given.
file(GLOB hook_sources CONFIGURE_DEPENDS preload/*.c)
set_source_files_properties(${hook_sources} PROPERTIES
  COMPILE_OPTIONS "-fno-delete-null-pointer-checks;-fno-sanitize=nonnull-attribute")

if(SHADOWNIC_SANITIZE OR SHADOWNIC_COVERAGE)
  # All of them: an archive would leave out a file that has only a constructor.
  target_sources(shadownic PRIVATE $<TARGET_OBJECTS:core>)
  target_link_libraries(shadownic PRIVATE core)
else()
  target_link_options(shadownic PRIVATE "LINKER:--no-undefined")
  # The data path crosses several layers, so the library is optimised as a whole. It has its own
  # copy of the objects, or every test would pay for that when it is linked.
  include(CheckIPOSupported)
  check_ipo_supported(RESULT can_optimise_whole LANGUAGES C)
  add_library(core_for_library OBJECT ${core_sources})
  set_target_properties(core_for_library PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  set_target_properties(core_for_library shadownic PROPERTIES
    INTERPROCEDURAL_OPTIMIZATION ${can_optimise_whole})
  target_link_libraries(shadownic PRIVATE core_for_library isal)
  # Packing a descriptor's fields into vector registers takes more instructions than storing them.
  target_compile_options(core_for_library PRIVATE -fno-tree-slp-vectorize)
  target_compile_options(shadownic PRIVATE -fno-tree-slp-vectorize)
  if(SHADOWNIC_TESTS)
    # The unit tests and the simulator run with assertions, and the library stays as released.
    target_compile_options(core PUBLIC -UNDEBUG)
  endif()
endif()

# The style sheet of `explore --html` becomes a string in the command.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tool/explore/page/style.css)
file(READ tool/explore/page/style.css style HEX)
string(REGEX REPLACE "(..)" "0x\\1," style ${style})
file(CONFIGURE OUTPUT page_style.c CONTENT "const char page_style[] = { ${style} 0 };\n")

# The PCI function for a guest. Only the command and the tests have it.
file(GLOB mana_sources CONFIGURE_DEPENDS mana/*.c)
add_library(mana STATIC ${mana_sources})
target_link_libraries(mana PUBLIC core)

include(tool/vm/guest/embed.cmake)

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS tool/*.c)
add_executable(shadownic_command ${command_sources} ${CMAKE_CURRENT_BINARY_DIR}/page_style.c)
set_target_properties(shadownic_command PROPERTIES OUTPUT_NAME shadownic)
target_include_directories(shadownic_command PRIVATE ${guest_scripts_folder})
target_link_libraries(shadownic_command PRIVATE mana core jansson dw elf)
add_dependencies(shadownic_command shadownic)

configure_file(../include/shadownic.h ${PROJECT_BINARY_DIR}/include/shadownic.h COPYONLY)

# The command finds the library, and the library the command, by these relative paths.
install(TARGETS shadownic_command DESTINATION bin)
install(TARGETS shadownic DESTINATION lib)
install(FILES ../include/shadownic.h DESTINATION include)
