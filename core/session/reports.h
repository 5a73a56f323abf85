/* The topics of snug_describe, and what a plugin of the kind "report" is lent. */
#pragma once

#include "session/session.h"

/* With no session, a topic that needs one is left undone, and `*out_plans` says so. */
snug_status describe_topic(config *config, session *session, const char *topic, bool *out_plans);
/* Runs the report "graph" on a file. */
snug_status describe_bare_graph(config *config, const char *path);
