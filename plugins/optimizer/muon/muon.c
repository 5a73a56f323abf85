/* Muon (Jordan et al. 2024) for hidden layers, as torch.optim.Muon, and AdamW for all other weights. */
#include "common/emit.h"
#include "optimizer/shared/adam.h"
#include "optimizer/shared/layers.h"

#include <math.h>

static snug_status check_options(snug_host *host)
{
    if (snug_attr_get(host->options, "ns_coefficients")->count != 3)
        return host->fail(host, SNUG_BAD_INPUT,
                          "optimizer.ns_coefficients must be three numbers, such as [3.4445, -4.775, 2.0315]");
    return adam_check(host, "adamw_betas", "adamw_eps");
}

/* The weight as one matrix or several, or a rank of 0 if it is left to AdamW. */
static snug_type matrices_of(const snug_host *host, const char *name, const snug_type *whole)
{
    const uint32_t uses = uses_of_weight(host, name);
    const bool hidden = uses && !(uses & (USED_AS_EMBEDDING | USED_FOR_OUTPUT));
    const bool chosen =
        snug_attr_get(host->options, "use_muon")->type ? snug_attr_int(host->options, "use_muon") : hidden;
    const int64_t elements = snug_type_elements(whole);
    if (!chosen || whole->rank < 2 || elements == 0)
        return (snug_type){0};
    const int64_t rows = whole->shape[uses & USED_AS_MATRICES ? whole->rank - 2 : 0];
    const int64_t columns = uses & USED_AS_MATRICES ? whole->shape[whole->rank - 1] : elements / rows;
    return rows * columns == elements ? (snug_type){0, 2, {rows, columns}}
                                      : (snug_type){0, 3, {elements / (rows * columns), rows, columns}};
}

static snug_value widen(snug_graph *graph, snug_value x)
{
    return emit_cast(graph, x, SNUG_F32);
}

/* a * x + b * y, in float32. */
static snug_value combine(snug_graph *graph, double a, snug_value x, double b, snug_value y)
{
    const snug_value first = emit_with_scalar(graph, "mul", widen(graph, x), a);
    return emit_binary(graph, "add", first, emit_with_scalar(graph, "mul", widen(graph, y), b));
}

static snug_value scaled_identity(snug_graph *graph, snug_value scalar, int64_t side)
{
    const int64_t start = 0, step = side + 1, elements = side * side;
    const snug_value flat = graph->add(
        graph, "unslice", SNUG_VALUES(emit_expand(graph, scalar, &side, 1)),
        SNUG_ATTRS(SNUG_INTS("starts", &start, 1), SNUG_INTS("steps", &step, 1), SNUG_INTS("shape", &elements, 1)));
    return emit_reshape(graph, flat, (int64_t[]){side, side}, 2);
}

static snug_value product(snug_graph *graph, snug_value a, bool transpose_a, snug_value b, bool transpose_b)
{
    return graph->add(graph, "matmul", SNUG_VALUES(a, b),
                      SNUG_ATTRS(SNUG_FLAG("transpose_a", transpose_a), SNUG_FLAG("transpose_b", transpose_b)));
}

/* Divides each matrix by its Frobenius norm, so that no singular value is above 1. */
static snug_value normalize(snug_graph *graph, snug_value x, double eps)
{
    const snug_type *type = snug_type_of(graph, x);
    snug_value norm;
    if (type->rank == 2) {
        norm = emit_unary(graph, "norm", x);
    } else {
        const snug_value wide = widen(graph, x);
        norm = emit_unary(graph, "sqrt",
                          emit_reduce(graph, "sum", emit_binary(graph, "mul", wide, wide), 1U << 1 | 1U << 2, true));
    }
    norm = emit_with_scalar(graph, "maximum", norm, fmax(eps, FLT_MIN));
    return emit_binary(graph, "div", x, emit_cast(graph, norm, type->dtype));
}

/* Newton-Schulz iteration, which takes the singular values near 1: `x = (a + b * G + c * G^2) x`, where G is the Gram
 * matrix of the shorter side. With a inside the product, x is rounded once in a round. */
static snug_value orthogonalize(snug_graph *graph, snug_attrs options, snug_value lr, snug_value x)
{
    const double *coefficients = snug_attr_get(options, "ns_coefficients")->data;
    const snug_type *type = snug_type_of(graph, x);
    if (graph->status)
        return SNUG_NO_VALUE;
    const int64_t rows = type->shape[type->rank - 2], columns = type->shape[type->rank - 1];
    const bool tall = rows > columns;
    /* Made to depend on the rate: from a constant, a small matrix would be folded, and held in every plan. */
    const snug_value a = emit_with_scalar(graph, "add", emit_with_scalar(graph, "mul", lr, 0), coefficients[0]);
    const snug_value diagonal = scaled_identity(graph, a, tall ? columns : rows);
    x = normalize(graph, x, snug_attr_float(options, "eps"));
    for (int64_t round = 0; round < snug_attr_int(options, "ns_steps"); round++) {
        const snug_value gram = product(graph, x, tall, x, !tall);
        const snug_value square = product(graph, gram, false, gram, false);
        const snug_value terms = combine(graph, coefficients[1], gram, coefficients[2], square);
        const snug_value polynomial = emit_cast(graph, emit_binary(graph, "add", terms, diagonal), type->dtype);
        x = tall ? product(graph, x, false, polynomial, false) : product(graph, polynomial, false, x, false);
    }
    return x;
}

/* `state -= lr * (scale * gradient + decay * state)`, in place and in one pass, unless the step is skipped. */
static void descend(snug_graph *graph, const snug_update *update, snug_value state, snug_value gradient, snug_value lr,
                    snug_value scale, double decay)
{
    graph->assign(graph, state,
                  graph->add(graph, "sgd_update", SNUG_VALUES(state, gradient, lr, scale, update->apply),
                             SNUG_ATTRS(SNUG_FLOAT("weight_decay", decay))));
}

/* Moves the momentum towards the gradient, and gives the direction. That is worked out from the old momentum, so that
 * nothing reads the new one and it can be written in place. */
static snug_value follow_gradient(snug_graph *graph, snug_attrs options, const snug_update *update)
{
    const double momentum = snug_attr_float(options, "momentum");
    const double kept = snug_attr_int(options, "nesterov") ? momentum * momentum : momentum;
    /* Not "momentum_buffer": SGD's is a sum, and this is an average. */
    const snug_value buffer = update->slot(update, "momentum_average", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value negated_scale = emit_unary(graph, "neg", update->gradient_scale);
    const snug_value gradient = emit_binary(graph, "mul", update->gradient, update->gradient_scale);
    const snug_value direction = combine(graph, kept, buffer, 1 - kept, gradient);
    const bool narrow = strcmp(snug_attr_string(options, "ns_dtype"), "bf16") == 0;
    const snug_value rounded = emit_cast(graph, direction, narrow ? SNUG_BF16 : SNUG_F32);
    descend(graph, update, buffer, update->gradient, emit_scalar(graph, SNUG_F32, 1 - momentum), negated_scale, 1);
    return rounded;
}

static void update_matrices(snug_graph *graph, snug_attrs options, const snug_update *update, const snug_type *matrices)
{
    const double rows = (double)matrices->shape[matrices->rank - 2],
                 columns = (double)matrices->shape[matrices->rank - 1];
    const double adjustment = strcmp(snug_attr_string(options, "adjust_lr_fn"), "original") == 0
                                  ? sqrt(fmax(1, rows / columns))
                                  : 0.2 * sqrt(fmax(rows, columns));
    snug_value x = update->gather(update, follow_gradient(graph, options, update));
    x = orthogonalize(graph, options, update->lr, emit_reshape(graph, x, matrices->shape, matrices->rank));
    x = update->own_part(update, emit_reshape(graph, x, update->whole->shape, update->whole->rank));
    descend(graph, update, update->weight, widen(graph, x), update->lr, emit_scalar(graph, SNUG_F32, adjustment),
            snug_attr_float(options, "weight_decay"));
}

static void update_weight(snug_host *host, snug_graph *graph, const snug_update *update)
{
    const snug_type matrices = matrices_of(host, graph->value(graph, update->weight)->name, update->whole);
    if (matrices.rank) {
        update_matrices(graph, host->options, update, &matrices);
        return;
    }
    const double lr = snug_attr_float(host->options, "lr");
    snug_value rate = update->lr;
    if (snug_attr_get(host->options, "adamw_lr")->type && lr > 0)
        rate = emit_with_scalar(graph, "mul", rate, snug_attr_float(host->options, "adamw_lr") / lr);
    adam_emit(graph, update, rate, adam_read(host, "adamw_betas", "adamw_eps"));
}

/* The momentum is divided among ranks as the weight is, and only the direction is gathered. */
static int64_t block_of(snug_host *host, const char *name, const snug_type *whole)
{
    (void)host, (void)name, (void)whole;
    return 1;
}

static const snug_option options[] = {
    SNUG_OPTION("lr", FLOAT, "0.001", .help = "the learning rate", .max = FLT_MAX),
    SNUG_OPTION("weight_decay", FLOAT, "0.1", .help = "pulls weights towards 0", .max = FLT_MAX),
    SNUG_OPTION("momentum", FLOAT, "0.95", .help = "how much of the last direction is kept", .max = 1),
    SNUG_OPTION("nesterov", BOOL, "true", .help = "use Nesterov's momentum"),
    SNUG_OPTION("ns_coefficients", FLOATS, "[3.4445, -4.775, 2.0315]", .help = "of the Newton-Schulz polynomial",
                .min = -FLT_MAX, .max = FLT_MAX),
    SNUG_OPTION("eps", FLOAT, "1e-7", .help = "the least norm that a direction is divided by", .max = FLT_MAX),
    SNUG_OPTION("ns_steps", INT, "5", .help = "the number of Newton-Schulz iterations", .max = 99),
    SNUG_OPTION("ns_dtype", STRING, "\"bf16\"", .help = "the type of those iterations", .choices = "bf16|fp32"),
    SNUG_OPTION("adjust_lr_fn", STRING, "\"original\"", .help = "how a matrix's shape scales its rate",
                .choices = "original|match_rms_adamw"),
    SNUG_OPTION("use_muon", BOOL, NULL, .help = "for a group: Muon for all its matrices, or AdamW for all"),
    SNUG_OPTION("adamw_lr", FLOAT, NULL, .help = "for the weights that get AdamW; by default lr", .max = FLT_MAX),
    SNUG_OPTION("adamw_betas", FLOATS, "[0.9, 0.999]", .help = "AdamW's betas"),
    SNUG_OPTION("adamw_eps", FLOAT, "1e-8", .help = "AdamW's eps", .max = FLT_MAX),
    {0}};

static const snug_optimizer optimizer = {.size = sizeof optimizer,
                                         .flags = SNUG_OPTIMIZER_GUARDED | SNUG_OPTIMIZER_FINITE,
                                         .update = update_weight,
                                         .inspect = find_layers,
                                         .block = block_of};

static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "optimizer",
                                 .name = "muon",
                                 .summary =
                                     "Muon, which orthogonalises hidden layers' updates, with AdamW for the rest",
                                 .options = options,
                                 .table = &optimizer,
                                 .create = check_options};

SNUG_PLUGIN(&entry)
