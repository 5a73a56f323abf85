/* A conversation as tokens. The template writes the start token, so the tokenizer adds none. */
#ifndef CHAT_REPLIES_H
#define CHAT_REPLIES_H

#include "template.h"

/* The first `count` messages, and what opens a reply. */
snug_status encode_prompt(chat_template *template, const conversation *chat, int64_t count, faults *bad,
                          buffer *out_ids);
/* The whole, with TOKEN_UNSCORED on all but the replies and the tokens that end them. It stops at the last target
 * within `room` tokens, so it is empty if there is none. */
snug_status encode_replies(chat_template *template, const conversation *chat, int64_t room, faults *bad,
                           buffer *out_ids, bool *out_is_cut);

#endif
