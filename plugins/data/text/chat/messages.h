/* The ways in which data sets write a chat, each read as transformers' list of messages. */
#ifndef CHAT_MESSAGES_H
#define CHAT_MESSAGES_H

#include "../keys.h"
#include "template.h"

bool is_chat(const key_names *keys, const json_t *example);
/* By the less usual names, which count only where an example is nothing else. */
bool resembles_chat(const key_names *keys, const json_t *example);
/* Whether it is an object with a role and a content. */
bool is_message(json_t *value);
/* With `needs_reply`, it must have one, and what follows the last is dropped. Release it even if this fails. */
snug_status conversation_read(const chat_template *template, const key_names *keys, json_t *example, bool needs_reply,
                              faults *bad, conversation *out_chat);
void conversation_release(conversation *chat);

bool is_reply(const conversation *chat, int64_t index);
/* The first message of the user from `index` on, or the count of messages. */
int64_t next_question(const conversation *chat, int64_t index);
/* Whether it is a reply that the model learns from. */
bool is_counted(const conversation *chat, int64_t index);

#endif
