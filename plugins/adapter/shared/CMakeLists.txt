# What adapters share. Each links its own copy.
pkg_check_modules(ADAPTER_PCRE2 IMPORTED_TARGET GLOBAL libpcre2-8)
if(ADAPTER_PCRE2_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(snug_adapter_shared STATIC ${sources})
  target_link_libraries(snug_adapter_shared PUBLIC snug_plugin_common PRIVATE PkgConfig::ADAPTER_PCRE2)
endif()
