foreach(name losses metrics optimizers precision scalers)
  snug_test(${name} LIBRARIES snug_probe)
endforeach()
