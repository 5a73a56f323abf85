# The installed tree is relocatable: nothing in it names the prefix.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Snug)
set_target_properties(snug_abi PROPERTIES EXPORT_NAME abi)
install(TARGETS snug snug_abi EXPORT Snug)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/abi/snug TYPE INCLUDE)
install(EXPORT Snug NAMESPACE Snug:: FILE SnugConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(SnugConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/SnugConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/snug.pc.in snug.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/snug.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
