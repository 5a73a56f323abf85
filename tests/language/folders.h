/* Hugging Face folders for tests: those that make_fixtures.py wrote, changed copies of them, and larger ones. */
#ifndef TESTS_LANGUAGE_FOLDERS_H
#define TESTS_LANGUAGE_FOLDERS_H

#include "core/runs.h"

#define FIXTURES SNUG_SOURCE_DIR "/tests/language/fixtures"
enum { FIXTURE_STEPS = 3 };

/* Ends with NULL. */
extern const char *const fixtures[];

/* `settings` are KEY=VALUE with spaces between, in which ' stands for ". */
void apply_settings(harness *test, const char *settings);
void open_fixture(harness *test, const char *name, const char *settings);
/* Trains a fixture, and holds its losses against those of transformers and PEFT. Leaves the runtime open. */
void expect_fixture_losses(harness *test, const char *name, const char *settings, double tolerance);

/* Copies a folder of a fixture, such as "llama/model", to a new one in the scratch folder. */
const char *copy_folder(const char *part);
/* The same, with the tokenizer in tests/language/letters, which suits every fixture. */
const char *copy_with_letters(const char *part);
/* Adds members to the object in a JSON file, or replaces them. */
void change_json(const char *folder, const char *file, const char *members);
/* Three steps of a fixture's model, on completions of unequal lengths whose prompts start alike. */
void train_on_completions(harness *test, const char *name, const char *settings);

/* A new folder with a Llama of 8 layers, whose 1.3 MB of random bfloat16 weights outweigh its activations. */
const char *write_deep_llama(void);
const char *write_llama_with_tokens(int tokens);
/* LoRA on that folder, on synthetic data. */
void open_deep_llama(harness *test, const char *folder, const char *settings);
double planned(harness *test, const char *field);

#endif
