# The installed tree is relocatable: nothing in it names the prefix.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Snug)
set_target_properties(snug_abi PROPERTIES EXPORT_NAME abi)
set_target_properties(snug_command PROPERTIES EXPORT_NAME command)
install(TARGETS snug snug_abi snug_command EXPORT Snug)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/abi/snug TYPE INCLUDE)
install(EXPORT Snug NAMESPACE Snug:: FILE SnugTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(SnugConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/SnugConfig.cmake cmake/SnugPlugin.cmake cmake/plugin.map
              ${PROJECT_BINARY_DIR}/SnugConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/snug.pc.in snug.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/snug.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES hosts/pytorch/snug_export.py DESTINATION ${CMAKE_INSTALL_DATADIR}/snug)

set(manual_folder ${CMAKE_INSTALL_DATAROOTDIR}/doc/snug)
install(FILES hosts/snug/snug.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES LICENSE DESTINATION ${manual_folder} RENAME copyright)
install(FILES README.md DESTINATION ${manual_folder})
install(DIRECTORY docs samples DESTINATION ${manual_folder} PATTERN run EXCLUDE PATTERN __pycache__ EXCLUDE)

# The command makes the schema from the plugins that were built, so a cross build has none.
if(NOT CMAKE_CROSSCOMPILING)
  get_target_property(plugins snug_plugins MANUALLY_ADDED_DEPENDENCIES)
  add_custom_command(OUTPUT manifest.schema.json
    COMMAND ${CMAKE_COMMAND} -E env --unset=SNUG_PLUGIN_PATH $<TARGET_FILE:snug_command> plugins --schema
            > manifest.schema.json
    DEPENDS snug snug_command ${plugins})
  add_custom_target(snug_schema ALL DEPENDS manifest.schema.json)
  install(FILES ${PROJECT_BINARY_DIR}/manifest.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/snug)
endif()
