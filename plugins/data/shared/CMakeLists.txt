# What the data plugins share. Each links its own copy of what it calls.
pkg_check_modules(DATA_JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(DATA_XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
pkg_check_modules(DATA_UTF8PROC IMPORTED_TARGET GLOBAL libutf8proc)
file(GLOB sources CONFIGURE_DEPENDS *.c)
if(NOT DATA_UTF8PROC_FOUND) # the plugins that have class names are then left out
  list(FILTER sources EXCLUDE REGEX "(spelling|columns)\\.c$")
endif()
add_library(snug_data_shared STATIC ${sources})
target_link_libraries(snug_data_shared PUBLIC snug_plugin_common PkgConfig::DATA_JANSSON PkgConfig::DATA_XXHASH
                                       PRIVATE $<TARGET_NAME_IF_EXISTS:PkgConfig::DATA_UTF8PROC>)
