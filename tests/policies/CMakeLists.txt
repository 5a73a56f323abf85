foreach(name losses metrics optimizers precision pytorch_updates scalers)
  snug_test(${name} LIBRARIES snug_probe)
endforeach()
