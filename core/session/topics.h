/* The topics of snug_describe that need a model. */
#ifndef CORE_TOPICS_H
#define CORE_TOPICS_H

#include "session/session.h"

#define MODEL_TOPICS "weights|tasks|timeline" /* that are not a plugin's */

snug_status session_describe(session *session, const char *topic);

#endif
