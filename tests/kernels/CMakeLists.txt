add_library(kernel_trials STATIC checks.c program.c model.c guard.c trial.c
                                 ${PROJECT_SOURCE_DIR}/hosts/snug/check/guard.c)
target_link_libraries(kernel_trials PUBLIC snug_test_support)

file(GLOB cases CONFIGURE_DEPENDS cases/*.c)
snug_test(kernels SOURCES test_kernels.c ${cases} ${PROJECT_SOURCE_DIR}/plugins/kernel/cpu/dnn/amx_permission.c
          LIBRARIES kernel_trials Threads::Threads)
snug_test(reference LIBRARIES kernel_trials)
snug_test(checks LIBRARIES kernel_trials)
snug_test(numbers)
