pkg_check_modules(TRAINER_XXHASH REQUIRED IMPORTED_TARGET libxxhash)
snug_bundled_plugin(LIBRARIES PkgConfig::TRAINER_XXHASH)

include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::TRAINER_XXHASH)
check_symbol_exists(XXH3_64bits_update_dispatch xxh_x86dispatch.h HAVE_XXHASH_DISPATCH)
if(HAVE_XXHASH_DISPATCH)
  target_compile_definitions(trainer_standard PRIVATE HAVE_XXHASH_DISPATCH)
endif()
