/* The files that hold a vocabulary. They may be tens of megabytes, so they are read as streams. */
#ifndef TOKENIZER_MODEL_FILE_H
#define TOKENIZER_MODEL_FILE_H

#include "common/json_file.h"
#include "model.h"

/* Each fills the model, whose `memory` is set. This one leaves the rest of the file in `file->root`, an empty object.
 */
snug_status read_tokenizer_json(json_file *file, model *out_model);
snug_status read_vocab_and_merges(const char *vocab_path, const char *merges_path, model *out_model);
snug_status read_vocab_lines(const char *path, const char *unknown, model *out_model);

#endif
