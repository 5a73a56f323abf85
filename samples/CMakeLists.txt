foreach(sample embed memory_pressure)
  add_executable(sample_${sample} ${sample}.c)
  target_link_libraries(sample_${sample} PRIVATE Snug::snug)
  set_target_properties(sample_${sample} PROPERTIES OUTPUT_NAME ${sample}
                                                    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/samples)
endforeach()
