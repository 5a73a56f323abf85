/* A plugin's mistake is an error that says what is wrong, and never a crash. */
#include "mistakes.h"
#include "support/harness.h"

const char *mistake = "";

typedef struct row {
    const char *mistake;
    const char *words; /* of the error; NULL if the mistake does no harm */
    const char *keys;  /* may be NULL */
} row;

static const row rows[] = {
    {"none", .words = NULL},
    {"none, with an adapter", NULL, "'adapter': 'mine'"},
    {"model: input without a name", .words = "model 'mine': input 0 lacks a name"},
    {"model: input of rank 99", .words = "model 'mine': input 0 lacks a name"},
    {"model: input of rank 0", .words = "'x' is float32[6, 4]"},
    {"model: input of dtype 99", .words = "model 'mine': input 0 lacks a name"},
    {"model: input of dtype 0", .words = "model 'mine': input 0 lacks a name"},
    {"model: no list of inputs", .words = "model 'mine': input 0 lacks a name"},
    {"model: no inputs", .words = "model: it has 0 inputs"},
    {"add: no operator", .words = "name is NULL"},
    {"add: no list of inputs", .words = "model 'mine': tanh: input 0 is missing"},
    {"add: a strange input", .words = "model 'mine': tanh: input 0 is missing"},
    {"add: no list of attributes", .words = "model 'mine': softmax: attribute 0 has no name"},
    {"add: an attribute without a name", .words = "model 'mine': softmax: attribute 0 has no name"},
    {"add: an attribute without its list", .words = "attribute 'shape': expected a list of whole numbers"},
    {"add: a list of strings with a hole", .words = "mine::copy: attribute 'words': string 0 is NULL"},
    {"constant: no type", .words = "type is NULL"},
    {"constant: no data", .words = "data is NULL"},
    {"state: no spec", .words = "model 'mine': the state '' needs a size"},
    {"state: no size", .words = "model 'mine': the state '' needs a size"},
    {"assign: to no state", .words = "model 'mine': cannot assign float32[6, 4]"},
    {"output: no name", .words = "name is NULL"},
    {"output: a strange value", .words = "model 'mine': 'extra' is given no value"},
    {"set_name: no name", .words = "name is NULL"},
    {"fail: with no error", .words = NULL},
    {"allocate: a negative size", .words = "cannot allocate"},
    {"replace: strange values", .words = "model 'mine': cannot replace none[] by none[] in ''"},
    {"find_operator: no name", .words = "model 'mine': none was found"},
    {"view: of a constant, outside it", .words = "model 'mine': mine::view: its view lies outside its input"},
    {"view: of nothing", .words = "model 'mine': mine::view: a view must have the dtype of its first"},
    {"model: assigns a weight that trains", .words = "the model assigns 'w'"},
    {"model: state in training only", .words = NULL},
    {"model: no output", .words = "loss.output: the model has no output 'logits'"},
    {"model: an output with no batch", .words = "loss 'mine': 'labels' is float32[6, 4]"},
    {"model: first values of NaN", .words = "step 1: the gradient of 'w' is not finite"},
    {"host: opens no path", .words = "cannot open"},
    {"host: reads no file", .words = "model 'mine': it reads from no file"},
    {"model: a strange status", .words = "model 'mine': failed without saying why"},
    {"model: fails in silence", .words = "model 'mine': failed without saying why"},
    {"infer: rank 99", .words = "model 'mine': mine::copy: a tensor has an unknown type"},
    {"view: of a wider type", .words = "model 'mine': mine::view: a view must have the dtype of its first"},
    {"infer: adds its own operator", .words = "its shape rule never ends"},
    {"infer: no outputs", .words = "model 'mine': mine::copy: its shape rule gives 0 outputs"},
    {"infer: outputs with no type", .words = "model 'mine': mine::copy: a tensor has an unknown type"},
    {"gradient: a strange value", .words = "mine::view: its gradient rule gives none[] for input 0"},
    {"gradient: another shape", .words = "mine::view: its gradient rule gives float32[] for input 0"},
    {"decompose: nothing", .words = "mine::copy: mine::copy: its decomposition gives none[] for output 0"},
    {"decompose: its output", .words = "mine::copy: a decomposition reads a value that is not made yet"},
    {"decompose: itself", .words = "mine::copy: mine::copy: its decomposition never ends"},
    {"view: outside its input", .words = "mine::view: its view lies outside its input"},
    {"view: strides that overflow", .words = "mine::view: its view lies outside its input"},
    {"view: never", .words = "mine::view: it gives no view of a dense input"},
    {"loss: no type of target", .words = "output has no batch axis"},
    {"loss: a target of rank 99", .words = "output has no batch axis"},
    {"loss: a sum that is no scalar", .words = "loss 'mine': its terms must be float32 scalars"},
    {"loss: no count", .words = "loss 'mine': its terms must be float32 scalars"},
    {"loss: a strange value", .words = "loss 'mine': its terms must be float32 scalars"},
    {"loss: mixes samples, on two ranks", "would see only its share", "'loss': 'mixing', 'parallel': {'data': 2}"},
    {"slot: no name", .words = "optimizer 'mine': a slot needs a name and a SNUG_SLOT_* shape"},
    {"slot: a strange shape", .words = "optimizer 'mine': a slot needs a name and a SNUG_SLOT_* shape"},
    {"slot: two shapes", .words = "optimizer 'mine': the state 'optimizer/last/w' is declared as"},
    {"optimizer: assigns another shape", .words = "optimizer 'mine': cannot assign float32[] to"},
    {"optimizer: leaves the weight", .words = "optimizer 'mine': it does not assign 'w'"},
    {"scaler: no scale", .words = "scaler 'mine': its scale is not a float32 scalar"},
    {"scaler: a scale of 0", .words = "step 1: optimizer 'mine': its update is not finite"},
    {"scaler: a strange verdict", .words = "scaler 'mine': its verdict is not a bool scalar"},
    {"precision: mixes types", .words = "precision 'mine': matmul: given bfloat16[6"},
    {"precision: adds nodes", .words = "may not add to the graph"},
    {"rewrite: a cycle", .words = "rewrite 'mine': a rewrite made a cycle through ''"},
    {"rewrite: another shape", .words = "rewrite 'mine': cannot replace float32[6, 4]"},
    {"adapter: reads no name", .words = "adapter 'mine': the model has no such elements of a weight ''",
     .keys = "'adapter': 'mine'"},
    {"adapter: reads past the end", .words = "adapter 'mine': the model has no such elements of a weight 'w'",
     .keys = "'adapter': 'mine'"},
    {"adapter: no configuration", .words = "adapter 'mine': it gives no configuration", .keys = "'adapter': 'mine'"},
    {"adapter: a configuration that is no JSON", .words = "adapter 'mine': its description",
     .keys = "'adapter': 'mine'"},
    {"parallel: no cut", .words = "parallel 'mine': it cannot cut 'w' so",
     .keys = "'parallel': {'tensor': {'use': 'mine', 'size': 2}}"},
    {"parallel: a cut of axis 9", .words = "parallel 'mine': it cannot cut 'w' so",
     .keys = "'parallel': {'tensor': {'use': 'mine', 'size': 2}}"},
    {"parallel: reads what it cut", .words = "parallel 'mine': 'w' is cut",
     .keys = "'parallel': {'tensor': {'use': 'mine', 'size': 2}}"},
    {"parallel: stage 99", .words = "parallel 'mine': it puts '' in stage 99",
     .keys = "'parallel': {'pipeline': {'use': 'mine', 'size': 2}}"},
    {"data: a field without a name", .words = "data 'mine': field 0 has no name"},
    {"data: a field of rank 99", .words = "the samples of 'labels' are empty or too large"},
    {"data: a strange count", .words = "it has no samples"},
    {"data: a negative count of fields", .words = "data 'mine': it gives a negative count"},
    {"data: no list of fields", .words = "data 'mine': field 0 has no name"},
    {"data: holds negative bytes", .words = "data 'mine': it gives a negative count"},
    {"data: a class without a name", .words = "data 'mine': class 1 has no name"},
    {"data: negative classes", .words = "data 'mine': it gives a negative count"},
    {"data: a preparation that is no text", .words = "data 'mine': its preparation is not UTF-8"},
    {"data: lengthens an axis", .words = "step 1: data.train: the plugin gave 'x' an axis beyond its longest"},
    {"data: reads too many", .words = "step 1: data.train: the plugin gave 7 samples for 6"},
    {"data: reads nothing", .words = "data.train gave no samples"},
    {"data: fails in silence", .words = "step 1: data.train: failed without saying why"},
    {"data: tokens without ids", .words = "data 'mine': it gives no list of tokens"},
    {"data: a negative count of tokens", .words = "data 'mine': it gives no list of tokens"},
    {"data: a token without text", .words = "data 'mine': it gives no text for token 0"},
    {"kernel: a fault of no task", .words = "step 1: a kernel wrote outside its tensors"},
    {"kernel: fails in silence", .words = "step 1: tanh '': failed without saying why"},
    {"kernel: a negative workspace", .words = "kernel 'mine': it asks for another type"},
    {"kernel: an alignment above the device's", .words = "kernel 'mine': it asks for more than the device"},
    {"kernel: a time of NaN", .words = "kernel 'mine': it asks for another type"},
    {"kernel: an output of rank 99", .words = "kernel 'mine': it asks for another type"},
    {"kernel: an output of dtype 99", .words = "kernel 'mine': it asks for another type"},
    {"kernel: a longer output", .words = "mine::copy: kernel 'mine': it changed the shape of an output"},
    {"kernel: strides that overlap", .words = "kernel 'mine': it asks for another type"},
    {"kernel: an input of another type", .words = "kernel 'mine': it asks for another type"},
    {"checkpoint: a list of its own memory", .words = "checkpoint 'mine': its schedule is wrong: it is missing"},
    {"checkpoint: a strange action", .words = "its schedule is wrong: action 0 has kind 9 and index 0"},
    {"checkpoint: no list", .words = "checkpoint 'mine': its schedule is wrong: it is missing"},
    {"checkpoint: more than its list holds", .words = "checkpoint 'mine': its schedule is wrong: it is missing"},
    {"comm: a strange rank", .words = "comm 'mine': it gives no valid rank", .keys = "'comm': 'mine'"},
    {"device: no threads", .words = "device 'cpu': it gives no thread count"},
    {"device: an odd alignment", .words = "device 'cpu': it gives no thread count"},
    {"device: records without the slots", .words = NULL},
    {"device: offloads without the slots", .words = NULL},
    {"device: allocates nothing", .words = "w: device 'cpu': it allocates no memory"},
    {"optimizer: no option lr", .words = "optimizer 'no_rate': it needs a FLOAT option 'lr' with a value",
     .keys = "'optimizer': 'no_rate'"},
    {"device: a store that it cannot write", .words = "cannot be met",
     .keys = "'memory': {'offload_dir': '.', 'budget': '50%'}"},
    {"entry: no name", .words = "cannot add a plugin: an entry lacks its size"},
    {"entry: a missing slot", .words = "cannot add a plugin: the table of optimizer 'odd' lacks its size or a"},
    {"option: a strange type", .words = "the default of 'a': expected a known type", .keys = "'checkpoint': 'odd'"},
    {"option: a default that is no JSON", .words = "the default of 'a': word is not JSON",
     .keys = "'checkpoint': 'odd'"},
};

static const row driver_rows[] = {
    {"none, with drivers", .words = NULL},
    {"trainer: does not prepare", .words = NULL},
    {"trainer: notes that are no JSON", .words = "s notes:1:4: not valid JSON"},
    {"trainer: notes that are no object", .words = "s notes: expected a JSON object"},
    {"trainer: a step with no fields", .words = NULL},
    {"trainer: an evaluation with no fields", .words = NULL},
    {"trainer: loads no path", .words = "cannot open"},
    {"trainer: fails in silence", .words = "without saying why"},
    {"holdout: nothing to train on", .words = "it gives a wrong count"},
    {"holdout: a negative count held out", .words = "gave an index out of range"},
    {"holdout: nothing to evaluate", .words = "gave no samples"},
    {"holdout: fails in silence", .words = "without saying why"},
    {"holdout: an index beyond the data", .words = "gave an index out of range"},
    {"schedule: a rate of NaN", .words = "schedule 'mine': it gives the rate nan"},
    {"schedule: a rate beyond float32", .words = "schedule 'mine': it gives the rate 1e+300"},
    {"schedule: fails in silence", .words = "without saying why"},
    {"schedule: keeps an infinity", .words = "its number 0 is not finite"},
    {"generator: an array without data", .words = "'x'"},
    {"generator: no batch", .words = "generator 'mine': it gives no batch or receiver"},
    {"generator: a negative cache", .words = NULL},
    {"generator: no receiver", .words = "generator 'mine': it gives no batch or receiver"},
    {"generator: fails in silence", .words = "a plugin failed without saying why"},
    {"report: an event without a name", .words = NULL},
    {"report: no list of fields", .words = NULL},
    {"report: a field without a name", .words = NULL},
    {"report: a negative batch", .words = "a report asks for"},
    {"report: no room for the cost", .words = "a report asks for"},
    {"report: fails in silence", .words = "without saying why"},
};

static snug_status read_prediction(void *user, const snug_prediction *prediction)
{
    (void)user;
    for (int32_t i = 0; i < prediction->class_count; i++)
        assert_true(strlen(prediction->class_names[i]) > 0);
    assert_in_range(strlen(prediction->sources[0]), 1, 4095);
    return SNUG_OK;
}

/* Reaches every slot. */
static snug_status use_everything(snug_runtime *runtime)
{
    static const snug_plugin plugins[] = {{sizeof(snug_plugin), SNUG_ABI_VERSION, builders},
                                          {sizeof(snug_plugin), SNUG_ABI_VERSION, services}};
    snug_status status = entry_for_mistake() ? snug_add_entry(runtime, entry_for_mistake(), NULL) : SNUG_OK;
    for (int i = 0; i < 2 && !status; i++)
        status = snug_add_plugin(runtime, &plugins[i]);
    status = status ? status : snug_train(runtime);
    status = status ? status : snug_predict_data(runtime, read_prediction, NULL);
    status = status ? status : snug_encode_text(runtime, "a", &(snug_tokens){.size = sizeof(snug_tokens)});
    return status ? status : snug_decode_token(runtime, 0, &(const char *){NULL});
}

static void expect(harness *test, const row *tried, snug_status status)
{
    assert_in_range(status, SNUG_OK, SNUG_FAILED);
    assert_fails(test, status,
                 !tried->words ? SNUG_OK
                 : status      ? status
                               : SNUG_FAILED,
                 json_text("%s", tried->words ? tried->words : ""));
    harness_close(test);
}

static void check_row(void **state)
{
    const row *tried = *state;
    mistake = tried->mistake;
    harness test;
    const char *keys = json_text("'output': {'dir': 'run%d'}%s%s", (int)(tried - rows), tried->keys ? ", " : "",
                                 tried->keys ? tried->keys : "");
    for (const char *const *slot =
             (const char *const[]){"model", "loss", "optimizer", "precision", "scaler", "checkpoint", NULL};
         *slot; slot++)
        keys = strstr(keys, *slot) ? keys : json_text("%s, '%s': 'mine'", keys, *slot);
    harness_open(&test, "{%s, 'data': {'train': 'mine', 'eval': 'mine'}, 'train': {'batch': 6, 'steps': 3}}", keys);
    expect(&test, tried, use_everything(test.runtime));
}

static void check_driver_row(void **state)
{
    const row *tried = *state;
    mistake = tried->mistake;
    harness test;
    harness_open(&test,
                 "{'model': 'mine', 'loss': 'mine', 'trainer': 'mine', 'generator': 'mine', 'optimizer': {'schedule': "
                 "'mine'}, 'data': {'train': 'mine', 'holdout': 0.25}, 'train': {'batch': 6}}");
    const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, drivers};
    assert_ok(&test, snug_add_plugin(test.runtime, &plugin));
    snug_status status = use_everything(test.runtime);
    status = status ? status : snug_generate(test.runtime, &(snug_generation){.size = sizeof(snug_generation)}, NULL);
    expect(&test, tried, status ? status : snug_describe(test.runtime, "mine"));
}

int main(void)
{
    enum { ROWS = sizeof rows / sizeof *rows, DRIVER_ROWS = sizeof driver_rows / sizeof *driver_rows };
    struct CMUnitTest tests[ROWS + DRIVER_ROWS];
    for (size_t i = 0; i < ROWS + DRIVER_ROWS; i++) {
        const row *tried = i < ROWS ? &rows[i] : &driver_rows[i - ROWS];
        tests[i] = (struct CMUnitTest){tried->mistake, i < ROWS ? check_row : check_driver_row,
                                       .initial_state = (void *)tried};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
