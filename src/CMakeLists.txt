add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Werror)

# Every layer below the ABI, for the library, the command and the unit tests to share.
file(GLOB core_sources CONFIGURE_DEPENDS
  util/*.c fault/*.c fabric/*.c link/*.c nic/*.c driver/*.c wiring/*.c)
list(FILTER core_sources EXCLUDE REGEX "/link/sim\\.c$")
add_library(core STATIC ${core_sources})
target_include_directories(core PUBLIC .)
