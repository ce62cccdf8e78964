# find_package(shadownic) gives:
#   shadownic::shadownic   the command
#   shadownic::header      a library target for <shadownic.h>
#   shadownic_add_test(NAME name [EXPLORE] [OPTIONS option...] COMMAND program [argument...])
#                          a CTest test, under `shadownic run` or `explore`, on a fabric of its own

if(NOT TARGET shadownic::shadownic)
  get_filename_component(_shadownic_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)
  add_executable(shadownic::shadownic IMPORTED)
  set_target_properties(shadownic::shadownic PROPERTIES
    IMPORTED_LOCATION "${_shadownic_prefix}/bin/shadownic")
  add_library(shadownic::header INTERFACE IMPORTED)
  set_target_properties(shadownic::header PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_shadownic_prefix}/include"
    INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")
  unset(_shadownic_prefix)
endif()

function(shadownic_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 test EXPLORE NAME "OPTIONS;COMMAND")
  if(NOT test_NAME OR NOT test_COMMAND OR test_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: shadownic_add_test(NAME name [EXPLORE] [OPTIONS ...] COMMAND ...)")
  endif()
  list(POP_FRONT test_COMMAND program)
  if(TARGET "${program}")
    set(program "$<TARGET_FILE:${program}>")
  endif()
  string(MD5 fabric "${CMAKE_CURRENT_BINARY_DIR}/${test_NAME}")
  set(action run --fabric ${fabric})
  if(test_EXPLORE)
    set(action explore)
  endif()
  add_test(NAME "${test_NAME}"
    COMMAND shadownic::shadownic ${action} ${test_OPTIONS} -- "${program}" ${test_COMMAND})
endfunction()
