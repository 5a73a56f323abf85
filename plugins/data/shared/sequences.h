/* Batches of token sequences: padding, masks and shifted labels. */
#ifndef DATA_SEQUENCES_H
#define DATA_SEQUENCES_H

#include "data/shared/convert.h"
#include "data/shared/fields.h"
#include "data/shared/file.h"

#define MAX_SEQUENCE_LENGTH (1 << 24)
#define MAX_LENGTH_OPTION                                                      \
    SNUG_OPTION("max_length", INT, NULL, .min = 1, .max = MAX_SEQUENCE_LENGTH, \
                .help = "the most tokens in a sample; by default the model's length up to 2048, or else 512")

enum { ROLE_TOKENS, ROLE_MASK, ROLE_SEGMENTS, ROLE_POSITIONS, ROLE_NEXT_TOKENS, ROLE_LABEL };

/* Marks in the bits above a token's id: its token type, and that it is nobody's label. */
enum { TOKEN_TYPE_SHIFT = 24, TOKEN_UNSCORED = 1 << 30 };

typedef struct sequence {
    int64_t first, count; /* of its tokens in the file, with the one that only serves as a label */
    int64_t line;         /* 0 if unknown */
    double label;
} sequence;

typedef struct sequences {
    field_list fields;
    const char *path; /* for messages */
    const data_file *tokens;
    number_format format;
    int64_t max_length;
    int64_t max_example; /* the same, except that examples are not cut to a length that is merely typical */
    int64_t last_bucket;
    bool is_fixed;     /* the model takes no other length */
    bool shifts;       /* each token's label is the next token */
    bool model_shifts; /* and the model itself moves it there, so it stays in that token's place */
    bool has_marks;    /* the tokens are int32_t, and may have them */
    bool packs;        /* `position_ids` tell the samples apart, and there is no mask */
    int64_t padding;
} sequences;

/* Sets `max_length`, `max_example` and `is_fixed`. `saved_length` is 0 unless a preparation has one. */
snug_status sequences_choose_length(snug_host *host, const snug_data_context *context, int64_t saved_length,
                                    sequences *batches);
/* `longest` counts a sample's inputs. The labels have `label_dtype` unless they are the next tokens. */
snug_status sequences_offer(ledger *memory, const snug_data_context *context, sequences *batches, int64_t longest,
                            snug_dtype label_dtype);

/* Running text is cut into windows of `max_length`, of which the last may be short. */
int64_t sequences_count_windows(const sequences *batches);
sequence sequences_window(const sequences *batches, int64_t index);
void sequences_locate_window(const sequences *batches, int64_t index, char *out_text, int64_t capacity);
snug_status sequences_read_windows(snug_host *host, const sequences *batches, const snug_read *read,
                                   int64_t *out_count);

/* A key for snug_data.identify. */
snug_status sequences_identify(snug_host *host, const sequences *batches, const sequence *sample, uint64_t *out_key);

/* The length of a batch whose longest sample has that many inputs. */
int64_t sequences_bucket(const sequences *batches, const snug_read *read, int64_t longest);
/* Gives the arrays that shape, and fills them with padding. */
void sequences_pad(const sequences *batches, const snug_read *read, int64_t rows, int64_t length);
/* Gives that many tokens from `place` the positions from `first` on, `step` apart. */
void sequences_set_positions(const sequences *batches, const snug_read *read, int64_t place, int64_t count,
                             int64_t first, int64_t step);
/* Writes a sample from `place`, which counts tokens through the rows of that length. */
snug_status sequences_fill(snug_host *host, const sequences *batches, const snug_read *read, int64_t place,
                           int64_t length, const sequence *sample);

#endif
