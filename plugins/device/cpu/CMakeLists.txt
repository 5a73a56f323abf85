find_package(OpenMP REQUIRED COMPONENTS C)
snug_bundled_plugin(LIBRARIES OpenMP::OpenMP_C Threads::Threads)
