find_package(OpenMP REQUIRED COMPONENTS C)
snug_test(device LIBRARIES OpenMP::OpenMP_C)
add_dependencies(test_device device_cpu)
snug_test(quota SOURCES test_quota.c ${PROJECT_SOURCE_DIR}/plugins/device/cpu/cores.c)
