foreach(name losses optimizers precision scalers)
  snug_test(${name} LIBRARIES snug_probe)
endforeach()
