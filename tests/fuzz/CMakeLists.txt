set(plugins operator_standard kernel_reference device_cpu model_zoo model_onnx data_arrays data_csv data_text
            data_synthetic loss_cross_entropy loss_mse optimizer_sgd optimizer_adam optimizer_adamw precision_fp32
            precision_bf16 precision_fp16 scaler_none scaler_static scaler_dynamic checkpoint_none checkpoint_auto
            checkpoint_sqrt checkpoint_manual rewrite_simplify rewrite_composites comm_local parallel_data
            parallel_pipeline parallel_tensor model_huggingface holdout_stratified adapter_lora adapter_ia3)
foreach(plugin IN LISTS plugins)
  if(NOT TARGET ${plugin})
    snug_leave_out("the plugin ${plugin}")
    return()
  endif()
endforeach()

find_package(ZLIB REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
add_library(snug_fuzz_targets STATIC targets.c mutators.c runtime_targets.c data_targets.c text_targets.c
            report_targets.c ${PROJECT_SOURCE_DIR}/hosts/snug/run_report/curves.c ${PROJECT_SOURCE_DIR}/hosts/snug/html.c)
target_include_directories(snug_fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(snug_fuzz_targets PUBLIC snug_text_support ZLIB::ZLIB PkgConfig::XXHASH)
add_dependencies(snug_fuzz_targets ${plugins})
snug_test(fuzz LIBRARIES snug_fuzz_targets)

# Compiled in every build, so that it cannot rot.
add_library(snug_fuzz_entry OBJECT libfuzzer.c)
target_link_libraries(snug_fuzz_entry PUBLIC snug_fuzz_targets)
if(SNUG_FUZZ)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE snug_fuzz_entry)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzzer PROPERTIES ENABLE_EXPORTS ON)
endif()
