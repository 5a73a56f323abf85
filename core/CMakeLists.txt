pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB sources CONFIGURE_DEPENDS */*.c)
add_library(snug SHARED ${sources})
add_library(Snug::snug ALIAS snug)
target_link_libraries(snug PUBLIC snug_abi
                           PRIVATE PkgConfig::JANSSON PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS} m)
target_include_directories(snug PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(snug PRIVATE SNUG_VERSION="${PROJECT_VERSION}" $<$<NOT:$<BOOL:${SNUG_BUILD_TESTS}>>:NDEBUG>)
set_target_properties(snug PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                      LIBRARY_OUTPUT_DIRECTORY $<1:${SNUG_LIB_DIR}>)
target_link_options(snug PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT PROJECT_IS_TOP_LEVEL) # a program that links the library then gets its plugins, whichever target is built
  add_dependencies(snug snug_plugins)
endif()
# Variables here take their type's name, as in `graph *graph`, which only GCC counts as shadowing.
target_compile_options(snug PRIVATE $<$<C_COMPILER_ID:GNU>:-Wno-shadow -Wshadow=local>)
