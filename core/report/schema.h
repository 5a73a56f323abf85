/* The manifest's JSON Schema (draft 7), made from the same option tables that manifests are read with. */
#ifndef CORE_SCHEMA_H
#define CORE_SCHEMA_H

#include "plugin/config.h"

snug_status describe_schema(loader *loader, const library_list *listed);

#endif
