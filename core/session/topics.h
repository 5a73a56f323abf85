/* The topics of snug_describe that need a model. */
#pragma once

#include "session/session.h"

#define MODEL_TOPICS "weights|tasks|timeline" /* that are not a plugin's */

snug_status session_describe(session *session, const char *topic);
