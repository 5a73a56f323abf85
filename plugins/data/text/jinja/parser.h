/* A template as a tree. The grammar is that of jinja2's parser. */
#ifndef JINJA_PARSER_H
#define JINJA_PARSER_H

#include "value.h"

/* Each comment names the node's `parts`. A list is a chain through `next`. */
typedef enum node_kind {
    NODE_LITERAL,
    NODE_NAME,
    NODE_LIST,       /* items */
    NODE_TUPLE,      /* items */
    NODE_DICT,       /* keys and values in turn */
    NODE_ATTRIBUTE,  /* owner */
    NODE_ITEM,       /* owner, key */
    NODE_SLICE,      /* owner, start?, stop?, step? */
    NODE_CALL,       /* callee, arguments */
    NODE_FILTER,     /* operand, arguments */
    NODE_TEST,       /* operand, arguments */
    NODE_NAMED,      /* value?: a keyword argument, one that is spread by * or **, or a parameter */
    NODE_NOT,        /* operand */
    NODE_SIGNED,     /* operand */
    NODE_ARITHMETIC, /* first, then a list of NODE_NAMED by their signs */
    NODE_COMPARISON, /* likewise */
    NODE_LOGIC,      /* likewise */
    NODE_CHOICE,     /* condition, then, else? */
    NODE_CAPTURE,    /* body: the text that it renders, in a scope of its own */

    NODE_PRINT, /* value */
    NODE_IF,    /* condition, body, else */
    NODE_FOR,   /* target, items, condition?, body, else */
    NODE_SET,   /* target, value */
    NODE_MACRO, /* parameters, body */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

enum { MAX_NODE_PARTS = 5 };

typedef struct node {
    node_kind kind;
    int32_t line;
    span name;
    value literal;
    struct node *parts[MAX_NODE_PARTS], *next;
} node;

const node *parse_template(machine *vm, span source);

#endif
