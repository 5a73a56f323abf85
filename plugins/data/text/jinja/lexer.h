/* A template's source as tokens, with comments dropped and the white space around tags trimmed. */
#ifndef JINJA_LEXER_H
#define JINJA_LEXER_H

#include "value.h"

typedef enum token_kind {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_PRINT,     /* {{ */
    TOKEN_STATEMENT, /* {% */
    TOKEN_CLOSE,     /* of either */
    TOKEN_NAME,
    TOKEN_SIGN,
    TOKEN_LITERAL,
} token_kind;

typedef struct token {
    token_kind kind;
    int32_t line;
    span text;
    value literal;
} token;

/* The last is TOKEN_END. */
const token *tokenize_template(machine *vm, span source);

#endif
