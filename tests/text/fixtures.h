/* What make_fixtures.py wrote. */
#ifndef TEXT_FIXTURES_H
#define TEXT_FIXTURES_H

#include <jansson.h>

#define TEXT_FIXTURES SNUG_SOURCE_DIR "/tests/text/fixtures/"

/* The lines of a file there, as an array. */
json_t *read_fixture(const char *name);
/* The tokenizer.json of a line of tokenizers.jsonl, from 1. */
json_t *fixture_tokenizer(const json_t *lines, size_t line);

#endif
