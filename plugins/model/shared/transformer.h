/* What transformers have in common, and the two that both the zoo and Hugging Face's folders build: BERT (Devlin et
 * al. 2019) and GPT-2 (Radford et al. 2019). They are laid out and initialised as Hugging Face does. */
#ifndef MODEL_TRANSFORMER_H
#define MODEL_TRANSFORMER_H

#include "model/shared/attention.h"

enum { INPUT_IDS, ATTENTION_MASK, TOKEN_TYPE_IDS, POSITION_IDS = TOKEN_TYPE_IDS /* a language model's third */ };
enum { NO_TOKEN = -1 };

typedef struct transformer {
    int64_t vocabulary, width, layers, heads, inner_width;
    int64_t positions, token_types; /* the rows of those tables */
    const char *more_positions;     /* optional: how to get more, for a message */
    int64_t padding_token;          /* or NO_TOKEN */
    int64_t classes;                /* 0 for a language model */
    bool tied;                      /* a language model's output layer is its token table */
    activation activation;
    double epsilon, deviation;
    double embedding_dropout, attention_dropout, residual_dropout, head_dropout;
    double attention_scale;
    bool scales_by_depth; /* GPT-2: that scale is divided by the layer's number, from 1 */
} transformer;

/* Writes the first `count` of the three inputs, and returns `count`. */
int32_t describe_tokens(int32_t count, int64_t typical_length, snug_model_input *out_inputs);
/* The same for a decoder. As a language model, it also takes packed samples and has a cache. */
int32_t describe_decoder(int64_t classes, int64_t typical_length, snug_model_input *out_inputs);
void describe_language_model(snug_model_info *out_info);
/* A decoder's `position_ids`, or SNUG_NO_VALUE. */
snug_value given_positions(module at, const transformer *model, const snug_value *inputs);
/* A decoder's, which a weights file may also hold as the tied output layer. */
snug_value token_table(module at, const transformer *model);
/* Rows of a table of learnt positions for these ids: the first ones, unless `positions` names them. */
snug_value learnt_positions(module at, const transformer *model, snug_value ids, snug_value positions);
/* The logits of a decoder: for each token, or the last when decoding, or with `classes` for the last one that is no
 * padding. */
snug_value decoder_head(module root, const transformer *model, snug_value x, snug_value table,
                        const snug_value *inputs);

/* The modules of a layer that normalises after each residual sum, from the layer's own. */
typedef struct encoder_names {
    const char *attention, *qkv[3];
    const char *attention_output, *attention_dense, *attention_norm;
    const char *intermediate, *intermediate_dense;
    const char *output, *output_dense, *output_norm;
    bool drops_attention_output;
} encoder_names;

extern const encoder_names bert_names;

/* With `counted_positions`, as RoBERTa's: they skip padding, and start after the padding token's id. */
snug_value bert_embeddings(module at, const transformer *model, const snug_value *inputs, bool counted_positions);
/* `layers` is the list that holds them. */
snug_value encoder_layers(module layers, const transformer *model, const encoder_names *names, snug_value x,
                          snug_value padding);
/* The embeddings and then all the layers, under BERT's names. */
snug_value bert_states(module base, const transformer *model, const snug_value *inputs, bool counted_positions);

/* These return the logits. */
snug_value build_bert(module root, const transformer *model, const snug_value *inputs, uint32_t pooler_flags);
snug_value build_gpt2(module root, const transformer *model, const snug_value *inputs);

#endif
