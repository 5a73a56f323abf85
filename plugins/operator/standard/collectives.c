/* Operators that join the ranks of a group. A value that every rank holds whole also has its whole gradient on every
 * rank, which makes these two pairs each other's gradients. */
#include "common/util.h"
#include "standard.h"

#include <snug/comm.h>

static bool sums(const snug_node *node)
{
    return strcmp(snug_attr_string(node->attrs, "reduction"), "sum") == 0;
}

static int32_t infer_all_reduce(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = *input_type(graph, node, 0);
    return check_dtype(graph, node, 0, FLOATS | INDEXES);
}

GRADIENT(all_reduce, sums(node) ? dy : SNUG_NO_VALUE)
GRADIENT(replicate, add_related(graph, node, "all_reduce", SNUG_VALUES(dy), SNUG_NO_ATTRS))

/* For an attribute whose table already bounds it so; the analyzer cannot see that. */
static int64_t at_least_one(const snug_node *node, const char *name)
{
    const int64_t given = snug_attr_int(node->attrs, name);
    return snug_max(given, 1);
}

/* The attributes deal out an axis of this length. */
static bool check_deal(snug_graph *graph, const snug_node *node, int64_t length)
{
    const int64_t unit = at_least_one(node, "unit");
    return check_dtype(graph, node, 0, ANY_DTYPE) && check_rank(graph, node, 0, 1, SNUG_MAX_RANK) &&
           REQUIRE(snug_attr_int(node->attrs, "rank") < snug_attr_int(node->attrs, "ranks"),
                   "`rank` must be below `ranks`") &&
           REQUIRE(length % unit == 0, "`unit` is %" PRId64 ", which does not divide %" PRId64, unit, length);
}

static int64_t own_share(const snug_node *node, int64_t length, int64_t (*measure)(int64_t, int32_t, int32_t))
{
    const int64_t unit = at_least_one(node, "unit");
    return unit *
           measure(length / unit, (int32_t)snug_attr_int(node->attrs, "rank"), (int32_t)at_least_one(node, "ranks"));
}

static int32_t infer_all_gather(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = input_type(graph, node, 0);
    const int64_t length = snug_attr_int(node->attrs, "length");
    out_types[0] = *x;
    out_types->shape[0] = length;
    return check_deal(graph, node, length) && check_size(graph, node, out_types) &&
           REQUIRE(x->shape[0] == own_share(node, length, snug_share_length),
                   "axis 0 must have the length of this rank's share, %" PRId64,
                   own_share(node, length, snug_share_length));
}

static int32_t infer_share(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = *input_type(graph, node, 0);
    if (!check_deal(graph, node, out_types->shape[0]))
        return 0;
    out_types->shape[0] = own_share(node, out_types->shape[0], snug_share_length);
    return 1;
}

static int32_t view_share(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *input_strides,
                          snug_view *out_view)
{
    view_whole(graph, node, output, input_strides, out_view);
    if (snug_type_elements(snug_type_of(graph, node->output)) > 0)
        out_view->offset = own_share(node, input_type(graph, node, 0)->shape[0], snug_share_start) * input_strides[0];
    return 1;
}

GRADIENT(all_gather, add_related(graph, node, "share", SNUG_VALUES(dy), SNUG_NO_ATTRS))
GRADIENT(share, add_related(graph, node, "all_gather", SNUG_VALUES(dy),
                            SNUG_ATTRS(SNUG_INT("length", snug_type_of(graph, x)->shape[0]))))

#define GROUP_ATTRIBUTE REQUIRED("group", INT, .help = "a `SNUG_GROUP_` of `parallel.h`", .max = INT32_MAX)
#define DEAL_ATTRIBUTES                                                                                            \
    GROUP_ATTRIBUTE, REQUIRED("rank", INT, .help = "this rank's place in the group", .max = INT32_MAX),            \
        REQUIRED("ranks", INT, .help = "the size of the group", .min = 1, .max = INT32_MAX),                       \
        SNUG_OPTION("unit", INT, "1", .help = "axis 0 is dealt out in runs of this length, by `snug_share_start`", \
                    .min = 1, .max = (double)MAX_ELEMENTS)

static const snug_option all_reduce_attributes[] = {
    GROUP_ATTRIBUTE, SNUG_OPTION("reduction", STRING, "\"sum\"", .help = "how to combine", .choices = "sum|max"), {0}};
static const snug_option replicate_attributes[] = {GROUP_ATTRIBUTE, {0}};
static const snug_option all_gather_attributes[] = {
    DEAL_ATTRIBUTES, REQUIRED("length", INT, .help = "of y's axis 0", .max = (double)MAX_ELEMENTS), {0}};
static const snug_option share_attributes[] = {DEAL_ATTRIBUTES, {0}};

const snug_operator collective_operators[] = {
    OPERATOR("all_reduce", "x -> y",
             "The sum or the maximum of every rank's x. The gradient of the sum is dy; the maximum has none.", 1, 1,
             infer_all_reduce, FOLLOWS, .traits = SNUG_OP_COLLECTIVE, .attributes = all_reduce_attributes,
             .gradient = all_reduce_gradient),
    OPERATOR("replicate", "x -> y",
             "x itself, which every rank holds, for work that differs by rank. The gradient is `all_reduce(dy)`.", 1, 1,
             infer_like_input, FOLLOWS, .attributes = replicate_attributes, .gradient = replicate_gradient,
             .view = view_whole),
    OPERATOR("all_gather", "x -> y", "Joins every rank's x along axis 0. The gradient is `share(dy)`.", 1, 1,
             infer_all_gather, FOLLOWS, .traits = SNUG_OP_COLLECTIVE, .attributes = all_gather_attributes,
             .gradient = all_gather_gradient),
    OPERATOR("share", "x -> y",
             "This rank's part along axis 0 of x, which every rank holds. The gradient is `all_gather(dy)`.", 1, 1,
             infer_share, FOLLOWS, .attributes = share_attributes, .gradient = share_gradient, .view = view_share),
    {0}};
