/* A model that was trained on a table gets nodes before and after it, which fill and scale as the plugin `csv` did. */
#ifndef ONNX_TABLE_H
#define ONNX_TABLE_H

#include "../model.h"

/* How the names of those nodes start, and the name of a port on the model's side of them. */
#define PREPARING_PREFIX "snug.preparation/"
#define INNER_PREFIX "snug.inner/"

/* Feature k of an input is (x[sources[k]] - shifts[k]) * factors[k], or fills[k] if that x is NaN. That of an output is
 * y[k] * factors[k] + shifts[k]. */
typedef struct scaled_port {
    symbol *name;
    int32_t element;
    int64_t features;
    int64_t trailing; /* the length of an axis after the features, as a convolution's window has; else 1 */
    double *shifts, *factors, *fills;
    int64_t *sources;         /* NULL for an output */
    short_text contents;      /* what its user must give, in words */
    short_text coarse_column; /* one that the element type rounds too much, or "" */
} scaled_port;

typedef struct scaled_ports {
    scaled_port *at;
    int32_t count;
    short_text left; /* what no node does, or "" */
} scaled_ports;

/* Follows choose_exported, and sets `is_scaled` in the ports' symbols. `preparation` may be NULL. */
scaled_ports choose_scaled_ports(onnx_model *model, const char *preparation);
/* Tells the user what the file at `path` takes and gives. */
void report_ports(const onnx_model *model, const scaled_ports *ports, const char *path);

#endif
