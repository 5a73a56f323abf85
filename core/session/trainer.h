/* Lends the session to the trainer plugin, as a snug_run. */
#pragma once

#include "session/session.h"

snug_status session_train(session *session, bool only_resumes);
