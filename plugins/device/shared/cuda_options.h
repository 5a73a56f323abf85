/* The options of the device "cuda", which "auto" takes even where that is not installed. */
#ifndef DEVICE_CUDA_OPTIONS_H
#define DEVICE_CUDA_OPTIONS_H

#include <snug/plugin.h>

#define CUDA_OPTIONS                                                                                           \
    SNUG_OPTION("ids", INTS, NULL, .help = "the GPU of each rank on a machine; by default 0, 1, 2 and so on"), \
        SNUG_OPTION("offload", BOOL, "false",                                                                  \
                    .help = "allow offloading to pinned host memory, as memory.offload_dir does"),             \
        SNUG_OPTION("graphs", BOOL, "true", .help = "replay steps as CUDA graphs"),                            \
        SNUG_OPTION("tf32", BOOL, "false",                                                                     \
                    .help = "float32 products and convolutions may round their inputs to TF32"),               \
        SNUG_OPTION("cudnn", BOOL, "true", .help = "use cuDNN for convolutions")

#endif
