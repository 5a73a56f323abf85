/* Writes small ONNX files from text, so that a test can show its model. One statement a line:
 *
 *     input x f[N,3]              f float32, h float16, b bfloat16, d float64, l int64, t bool; a name is symbolic
 *     tensor w f[3,2] 1 2 3       an initializer, whose values repeat; with none they are seeded random numbers
 *     external w f[3] w.bin 16    an initializer in another file, from that offset
 *     mark w BUFFER False         what the dynamo exporter says of it, and whether it persists
 *     y,z = my::Op(x,,w) a=1 b=0.5 c=[1,2] d="text" e=$outer f={ ...; ... }
 *     y = Op(x) @module `...` @call `...`    with the dynamo exporter's record of its module and its call
 *     signature `...`             that exporter's list of the model's tensors
 *     from pytorch                names PyTorch as the file's producer
 *     output y
 *     function my::Op(a,b) c { ...; ... }
 *
 * Within braces, `;` ends a statement. */
#ifndef ONNX_WRITER_H
#define ONNX_WRITER_H

#include "support/harness.h"

typedef struct message {
    uint8_t *data;
    size_t bytes, capacity;
} message;

void put_bytes(message *to, const void *data, size_t bytes);
void put_number(message *to, int field, int64_t value);
void put_field(message *to, int field, const void *data, size_t bytes);
/* Frees `inner`. */
void put_message(message *to, int field, message inner);

/* A whole model, at opset 20. Appended to another, it merges with it, as protobuf messages do. */
message write_model(const char *text);
message write_graph(const char *text);
/* Writes model.onnx into the scratch folder, and opens a runtime on it. `more` holds further keys of the manifest. */
void open_model(harness *test, const char *text, const char *more);

#endif
