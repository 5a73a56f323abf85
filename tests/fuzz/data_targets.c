/* The parsers of the data plugins: NumPy, IDX and CSV. */
#include "data/driver.h"
#include "targets.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#define FIXTURES SNUG_SOURCE_DIR "/tests/data/fixtures/"
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { MOST_SAMPLES = 16, LARGEST_SAMPLE = 1 << 20 };

static const consumer classifier = {.inputs = {INPUT("x", F32, ANY)}, .target = CLASS_TARGET(4)};
static const consumer regressor = {.inputs = {INPUT("x", F32, ANY, ANY)}, .target = REAL_TARGET};
static const consumer predictor = {.inputs = {INPUT("x", F32, ANY)}};

static const char *input_path(void)
{
    static const char *path;
    return path = path ? path : scratch_path("input");
}

static snug_status use(driver *test, const char *text)
{
    for (int32_t i = 0; i < test->field_count; i++)
        if (snug_type_bytes(&test->fields[i].type) > LARGEST_SAMPLE)
            return SNUG_OK;
    const int64_t samples = test->info.samples;
    snug_status status = driver_read_range(test, 0, samples < 0 || samples > MOST_SAMPLES ? MOST_SAMPLES : samples);
    if (!status && samples > MOST_SAMPLES)
        status = driver_read_range(test, samples - 1, 1);
    snug_tokens tokens = {.size = sizeof tokens};
    if (!status && text)
        status = test->table->encode(&test->host, text, &tokens);
    for (int64_t i = 0; !status && i < tokens.count; i++) {
        const char *piece = NULL;
        status = test->table->decode(&test->host, tokens.ids[i], &piece);
        assert_true(status || strlen(piece) < INT32_MAX);
        status = status ? status : test->table->decode_next(&test->host, tokens.ids, i + 1, &piece);
    }
    return status;
}

bool load_data(const char *plugin, const consumer *model, const char *options, const char *text)
{
    driver test;
    snug_status status = driver_open(&test, plugin, model, options);
    if (!status)
        status = use(&test, text);
    if (status && (status != SNUG_BAD_INPUT || !*test.message))
        fail_msg("status %d: %s", status, test.message);
    driver_close(&test);
    return !status;
}

static bool run_numpy(const uint8_t *data, size_t bytes)
{
    overwrite(input_path(), data, bytes);
    return load_data("arrays", bytes && data[0] == 'P' ? &classifier : &predictor, "'path': 'input'", NULL);
}

static void seed_numpy(seed_fn *add)
{
    seed_with_files(add, FIXTURES "*.np[yz]");
    static const char fortran[] = "\x93NUMPY\1\0\x3A\0{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3),}\n"
                                  "\0\1\0\2\0\3\0\4\0\5\0\6";
    add(fortran, sizeof fortran - 1);
}

const fuzz_target numpy_target = {"numpy", run_numpy, seed_numpy, NULL};

static bool run_idx(const uint8_t *data, size_t bytes)
{
    overwrite(input_path(), data, bytes);
    return load_data("arrays", &predictor, "'files': {'x': 'input'}, 'scale': {'x': 0.5}", NULL);
}

static void seed_idx(seed_fn *add)
{
    static const uint8_t kinds[][2] = {{0x08, 1}, {0x09, 1}, {0x0B, 2}, {0x0C, 4}, {0x0D, 4}, {0x0E, 8}};
    uint8_t file[16 + 12 * 8] = {0, 0, 0, 3, 0, 0, 0, 2, 0, 0, 0, 2, 0, 0, 0, 3, 1, 2, 3};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const unsigned bytes = 16 + 12U * kinds[i][1];
        file[2] = kinds[i][0];
        add(file, bytes);
        gzFile packed = gzopen(input_path(), "wb");
        assert_int_equal(gzwrite(packed, file, bytes), bytes);
        assert_int_equal(gzclose(packed), Z_OK);
        seed_with_files(add, input_path());
    }
}

const fuzz_target idx_target = {"idx", run_idx, seed_idx, NULL};

/* The first byte chooses the options, and the rest is the file. */
static bool run_csv(const uint8_t *data, size_t bytes)
{
#define NAMED "'path': 'input', 'columns': {'x': ['a', 'b c'], 'labels': ['kind']}"
    static const struct {
        const consumer *model;
        const char *options;
    } ways[] = {
        {&classifier, NAMED},
        {&classifier, NAMED ", 'skip_bad': true, 'standardize': true"},
        {&classifier, NAMED ", 'names': ['a', 'b c', 'kind'], 'decimal': ',', 'separator': ';'"},
        {&regressor, "'path': 'input', 'columns': {'x': ['*', '!kind'], 'labels': ['a']}, 'window': 2"},
    };
    if (!bytes)
        return false;
    overwrite(input_path(), data + 1, bytes - 1);
    return load_data("csv", ways[data[0] % COUNT_OF(ways)].model, ways[data[0] % COUNT_OF(ways)].options, NULL);
}

static void seed_csv(seed_fn *add)
{
    static const char *const files[] = {
        "0a,b c,kind\n1.5,-2000,dog\n0.25,1234.5,café\n",
        "1\uFEFFsep=;\r\na;b c;kind\r\n1,5;\u22122\u00A0000;dog\r\nNaN;;cat\r\n0,25;1.234,5;caf\xE9\x1A",
        "0\"Readings; \"\"a\"\"\",,\n\"a\",\"b\nc\",\"kind\"\n\"1,5\",\"-2e3\",\"0\"\n,,\n# later\n.5,1'234,3\n",
        "0 a \"b c\"  kind\n 1.5  -2000  dog\n0.25\t12%  cat\n",
        ("0a,b c,kind\nred,1/13/2024 5:05 PM,dog\n,\"Jan 3rd, 2024\",cat\n"
         "Red,2024-01-31T17:05:30.5+01:00,cat\nblue,NA,dog\n"),
        ("0a,b c,kind\n20230306,Mar-23,dog\n06032023T1705,Apr '24,cat\n202303061705,7-May,dog\n20230307.0,Jun 99,cat\n"
         "20230308,Jul-23,dog\n20230309,Jul-23,cat\n"),
        "21,5;2;true\n3;4,25;false\n",
        "3a|b|kind\n1|2|x\n3|4|y\n5|6|x\n7|8|y\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        add(files[i], strlen(files[i]));
}

const fuzz_target csv_target = {"csv", run_csv, seed_csv, NULL};
