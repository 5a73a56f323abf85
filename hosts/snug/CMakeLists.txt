file(GLOB sources CONFIGURE_DEPENDS *.c check/*.c run_report/*.c)
add_executable(snug_command ${sources})
target_link_libraries(snug_command PRIVATE snug m Threads::Threads ${CMAKE_DL_LIBS})
file(RELATIVE_PATH library_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(snug_command PROPERTIES OUTPUT_NAME snug RUNTIME_OUTPUT_DIRECTORY ${SNUG_BIN_DIR}
                                              INSTALL_RPATH $ORIGIN/${library_folder})
add_executable(Snug::command ALIAS snug_command)
