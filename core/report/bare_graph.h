/* Runs a checkpoint strategy on a file of {"nodes": [{"cost": 5, "bytes": 100, "inputs": [0, 2]}, ...]}. */
#pragma once

#include "plugin/config.h"

snug_status schedule_bare_graph(loader *loader, const manifest *manifest, const char *path);
