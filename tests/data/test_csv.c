#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COLUMNS "'columns': {'x': ['a', 'b c'], 'labels': ['kind']}"
#define FILE_OPTIONS "'path': 'table.csv', " COLUMNS
#define HEADER "a,b c,kind\n"

static const consumer model = {.inputs = {INPUT("x", F32, ANY)}, .target = CLASS_TARGET(2)};
static const consumer regressor = {.inputs = {INPUT("x", F32, ANY, ANY)}, .target = REAL_TARGET};

static const char *const saved_forms[] = {
    HEADER "1.5,-2000,dog\n0.25,1234.5,café\n",
    "\uFEFFa,b c,kind\r\n1.5,-2000,dog\r\n0.25,1234.5,café",
    "a,b c,kind\r1.5,-2e3,dog\r.25,+1234.50,café\r\x1A",
    "a;b c;kind\n1,5;-2.000;dog\n0,25;1.234,5;café\n",
    "sep=;\na;b c;kind\n1,5;\u22122\u00A0000;dog\n0,25;1\u202F234,5;café\n",
    "a\tb c\tkind\n1.5\t-2'000\tdog\n0.25\t1'234.5\tcafé\n",
    "a|b c|kind\n1.5|-2,000|dog\n0.25|1,234.5|café\n",
    "\"a\",\"b\nc\",\"kind\"\n\"1,5\",\"-2000\",\"dog\"\n\"0,25\",\"1234,5\",\"café\"\n",
    "\"Readings; \"\"a\"\", b\",,\nsaved today,,\n,,\n" HEADER "\n1.5,-2000,dog\n,,\n0.25,1234.5,café\n\n",
    "id, Kind ,note,B_C,A,,\n1, dog , \"x,\ny\",-2000,1.5,,\n2,café,5\" disk,1234.5, 0.25\n",
    "a kind \"b c\" title\n  a    \"b c\"  kind\n 1.5  -2000  dog\n0.25 1234.5  café\n",
    "id,a,b c,kind,note\n#1,1.5,-2000,dog,\n#2,0.25,1234.5,café,\n",
    "# " HEADER "1.5,-2000,dog\n# later\n# " HEADER "0.25,1234.5,café\n",
};

static void assert_clean_values(driver *test)
{
    assert_values(test, "x", "1.5 -2000 0.25 1234.5");
    assert_values(test, "labels", "1 0");
    assert_int_equal(test->info.class_count, 2);
    assert_string_equal(test->info.class_names[0], "café");
    driver_close(test);
}

/* The text must fit in the pipe's buffer. */
static void load_pipe(driver *test, const consumer *user, const char *text, const char *options)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], text, strlen(text)), strlen(text));
    close(ends[1]);
    assert_loads(test, "csv", user, json_text("'path': '/dev/fd/%d', %s", ends[0], options));
    assert_int_equal(test->info.samples, SNUG_STREAM);
    close(ends[0]);
}

static void test_every_saved_form_reads_alike(void **state)
{
    driver test;
    (void)state;
    for (size_t i = 0; i < sizeof saved_forms / sizeof *saved_forms; i++) {
        scratch_text("table.csv", saved_forms[i]);
        assert_loads(&test, "csv", &model, FILE_OPTIONS);
        assert_clean_values(&test);
        load_pipe(&test, &model, saved_forms[i], COLUMNS);
        assert_clean_values(&test);
    }
}

static void test_text_is_utf8_unless_the_manifest_names_another_encoding(void **state)
{
    static const uint16_t wide[] = u"\uFEFFa\tb c\tkind\r\n1.5\t-2000\tdog\r\n0.25\t1234.5\tcafé\r\n";
    driver test;
    (void)state;
    for (size_t mark = 0; mark < 2; mark++) {
        scratch_write("table.csv", wide + mark, sizeof wide - 2 - 2 * mark);
        assert_refused("csv", &model, FILE_OPTIONS ", 'skip_bad': true", "line 1: it is not UTF-8");
        for (int ordered = 0; ordered < 2; ordered++) {
            assert_loads(&test, "csv", &model, json_text(FILE_OPTIONS ", 'encoding': 'UTF-16%s'", ordered ? "LE" : ""));
            assert_clean_values(&test);
        }
    }
    scratch_write("table.csv", wide, sizeof wide - 7);
    assert_refused("csv", &model, FILE_OPTIONS ", 'encoding': 'UTF-16'", "line 3 is not text in the encoding");
    scratch_text("table.csv", HEADER "1,2,\xEA\xEE\xF2\n");
    assert_refused("csv", &model, FILE_OPTIONS, "line 2: it is not UTF-8");
    scratch_text("table.csv", "\xFF\xFE," HEADER "0,1,2,\xEA\xEE\xF2\n"); /* letters, and no byte-order mark */
    assert_loads(&test, "csv", &model, FILE_OPTIONS ", 'encoding': 'windows-1251'");
    assert_string_equal(test.info.class_names[0], "кот");
    driver_close(&test);
    scratch_text("table.csv", "1.5;-2000;dog\n0.25;1234.5;caf\x82\n");
    assert_loads(&test, "csv", &model, FILE_OPTIONS ", 'names': ['a', 'b c', 'kind'], 'encoding': 'CP850'");
    assert_clean_values(&test);
}

static void test_bad_tables_are_refused_with_their_cause(void **state)
{
    static const char *const cases[][2] = {
        {HEADER "1,\"1,234\",dog\n", "line 2: column \"b c\" has \"1,234\", which is ambiguous"},
        {HEADER "0.5,\"1,234\",dog\n", "ambiguous"},
        {"a;b c;kind\n1;1.234;dog\n", "ambiguous"},
        {HEADER "1,1,234,dog\n", "line 2: the row has 4 cells, but the header has 3"},
        {HEADER "1,2,dog\n1,dog\n", "line 3: the row has 2 cells"},
        {HEADER "0.5,0.5,dog\n\"0,5\",1,dog\n", "line 3: column \"a\" has \"0,5\", but the decimal mark on line 2"},
        {HEADER "1,,dog\n", "is empty in every row"},
        {HEADER "1,12%,dog\n", "percentage"},
        {HEADER "1,2,dog\n1,inf,dog\n", "not a finite number"},
        {HEADER "1,1e999,dog\n", "not a finite number"},
        {HEADER "1,1.2.3,dog\n", "not a finite number"},
        {HEADER "1,1 2,dog\n", "not a finite number"},
        {HEADER "1,1e60,dog\n", "line 2: the model takes \"x\" as float32"},
        {HEADER "1,2,1\n1,2,1.5\n", "line 3: the model takes \"labels\" as int64"},
        {HEADER "1,2,dog\n1,2,dog\n1,2,7\n", "line 4: column \"kind\" has the number 7 among words"},
        {HEADER "1,2,dog\n1,2,1\n1,2,0\n", "line 2: column \"kind\" has \"dog\""},
        {HEADER "1,2,dog\n1,2,N/A\n", "has no label"},
        {HEADER "1,2,dog\n1,2,Dog\n", "spell them alike"},
        {HEADER "1,2,été\n1,2,ÉTÉ.\n", "spell them alike"},
        {HEADER "1,2,dog\n1,2,ｄｏｇ\n", "spell them alike"},
        {HEADER "1,2,ant\n1,2,bee\n1,2,cat\n",
         "has 3 classes (\"ant\", \"bee\", \"cat\"), but the model has outputs for 2"},
        {HEADER "1,2,dog\n1,2,\"dog\n1,2,dog\n", "line 3: a quote opens here"},
        {"id," HEADER "1,1,2,0\nTotal,1,2,0\n", "line 3: the row starts with \"Total\""},
        {"title\na,b,kind\n1,2,dog\n", "has no column \"b c\"; line 2 has \"a\", \"b\", \"kind\""},
        {"a,a,b c,kind\n1,1,2,dog\n", "as both column 1 and column 2"},
        {HEADER, "has no samples"},
        {"", "it is empty"},
        {"PK\3\4....", "is a workbook"},
    };
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        scratch_text("table.csv", cases[i][0]);
        assert_refused("csv", &model, FILE_OPTIONS, cases[i][1]);
    }
    assert_refused("csv", &model, "'path': 'table.csv', 'columns': {'y': ['a']}", "neither an input");
}

static void test_the_manifest_settles_what_is_ambiguous(void **state)
{
    driver test;
    (void)state;
    scratch_text("table.csv", "a;b c;kind\n1,234;1.234;7\n2;TRUE;A\n");
    assert_loads(&test, "csv", &model, FILE_OPTIONS ", 'decimal': ',', 'classes': ['A', '7']");
    assert_values(&test, "x", "1.234 1234 2 1");
    assert_values(&test, "labels", "1 0");
    driver_close(&test);
    scratch_text("table.csv", "title\nlevel\n1,5\n2,5\n");
    assert_loads(&test, "csv", &regressor, "'path': 'table.csv', 'columns': {'x': ['level']}");
    assert_values(&test, "x", "1.5 2.5");
    driver_close(&test);
}

static void test_names_that_look_the_same_are_the_same(void **state)
{
    driver test;
    (void)state;
    scratch_text("table.csv", "E\u0301TE\u0301,kind\n1,très usé\n2,tre\u0300s\u00A0 use\u0301\n");
    assert_loads(&test, "csv", &model, "'path': 'table.csv', 'columns': {'x': ['été'], 'labels': ['kind']}");
    assert_values(&test, "labels", "0 0");
    assert_string_equal(test.info.class_names[0], "très usé");
    driver_close(&test);
}

static void test_bad_rows_can_be_skipped_and_counted(void **state)
{
    driver test;
    (void)state;
    scratch_text("table.csv", HEADER "x,2,ant\n1.5,-2000,dog\n1,2\n0.25,1234.5,café\n1,2,\n");
    assert_loads(&test, "csv", &model, FILE_OPTIONS ", 'skip_bad': true");
    assert_contains(test.log, "skipped 3 bad samples");
    assert_contains(test.log, "table.csv line 2");
    assert_contains(driver_locate(&test, 1), "table.csv line 5");
    assert_clean_values(&test);
    load_pipe(&test, &model, HEADER "1,2\n1,2,\n1.5,-2000,dog\n0.25,1234.5,café\n", COLUMNS ", 'skip_bad': true");
    assert_clean_values(&test);
}

static void test_windows(void **state)
{
    const char *table = "t,v\n1,10\n2,20\n3,30\n4,oops\n5,50\n6,60\n7,70\n8,80\n";
    const char *forecast = "'columns': {'x': ['t', 'v'], 'labels': ['v']}, 'window': 2, 'skip_bad': true";
    driver test;
    (void)state;
    scratch_text("series.csv", table);
    for (int piped = 0; piped < 2; piped++) {
        if (piped)
            load_pipe(&test, &regressor, table, forecast);
        else
            assert_loads(&test, "csv", &regressor, json_text("'path': 'series.csv', %s", forecast));
        assert_values(&test, "x", "1 10 2 20 5 50 6 60 6 60 7 70");
        assert_values(&test, "labels", "30 70 80");
        assert_contains(test.log, "skipped 1 bad sample ");
        driver_close(&test);
    }
    const consumer convolution = {.inputs = {INPUT("x", F32, 2, 4)}};
    scratch_text("end.csv", "t,v\n5,50\n6,60\n7,70\n8,80\n");
    assert_loads(&test, "csv", &convolution, "'path': 'end.csv', 'columns': {'x': ['t', 'v']}, 'window': 4");
    assert_values(&test, "x", "5 6 7 8 50 60 70 80");
    driver_close(&test);
    const char *labelled = "'path': 'series.csv', 'columns': {'x': ['v'], 'labels': ['t']}, 'skip_bad': true";
    assert_loads(&test, "csv", &regressor, json_text("%s, 'window': 3", labelled));
    assert_values(&test, "labels", "3 7 8");
    driver_close(&test);
    assert_refused("csv", &regressor, json_text("%s, 'window': 3, 'horizon': 2", labelled), "no 5 good rows");
}

static void test_new_files_are_prepared_like_the_training_data(void **state)
{
    const char *options =
        "'path': 'table.csv', 'columns': {'x': ['*', '!id'], 'labels': ['kind']}, 'standardize': true";
    driver test;
    consumer later = model;
    (void)state;
    scratch_text("table.csv", "id,p,kind,q\n1,1,yes,5\n2,5,no,5\n");
    assert_loads(&test, "csv", &model, options);
    assert_values(&test, "x", "-1 0 1 0");
    later.preparation = driver_preparation(&test);
    driver_close(&test);

    scratch_text("table.csv", "q,extra,p,kind\n6,0,7,yes\n");
    assert_loads(&test, "csv", &later, options);
    assert_values(&test, "x", "2 1");
    assert_values(&test, "labels", "1");
    driver_close(&test);
    check_allocation_failures("csv", &later, options);
    scratch_text("table.csv", "q,p,kind\n6,7,maybe\n");
    assert_refused("csv", &later, options, "the class \"maybe\" is not among the 2");

    later.target.name = NULL;
    scratch_text("table.csv", "q,p\n6,7\n");
    assert_loads(&test, "csv", &later, options);
    assert_values(&test, "x", "2 1");
    assert_string_equal(test.info.class_names[1], "yes");
    driver_close(&test);
    later.preparation = "{\"plugin\": \"csv\", \"fields\": 3}";
    assert_refused("csv", &later, options, "preparation");
}

static void test_memory_does_not_grow_with_the_file(void **state)
{
    FILE *file = fopen(scratch_path("table.csv"), "w");
    driver test;
    (void)state;
    fputs(HEADER, file);
    for (int row = 0; row < 50000; row++)
        fprintf(file, "%d,%d.5,%s\r\n", row, -row, row % 2 ? "odd" : "even");
    assert_int_equal(fclose(file), 0);
    assert_loads(&test, "csv", &model, FILE_OPTIONS);
    assert_int_equal(test.info.samples, 50000);
    assert_int_equal(driver_read(&test, (int64_t[]){49999, 12344}, 2), SNUG_OK);
    assert_values(&test, "x", "49999 -49999.5 12344 -12344.5");
    assert_values(&test, "labels", "1 0");
    assert_contains(driver_locate(&test, 49999), "line 50001");
    assert_in_range(test.info.held_bytes, 1, 100000);
    driver_close(&test);
}

static void test_corrupted_tables(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof saved_forms / sizeof *saved_forms; i++) {
        scratch_text("table.csv", saved_forms[i]);
        assert_true(check_corruptions("csv", &model, i % 2 ? FILE_OPTIONS : FILE_OPTIONS ", 'skip_bad': true",
                                      "table.csv", 80) > 0);
    }
    check_allocation_failures("csv", &model, FILE_OPTIONS);
}

/* `wanted` is the values of x, or the words of the refusal. */
static void assert_table(const consumer *user, const char *text, const char *options, const char *wanted)
{
    driver test;
    scratch_text("table.csv", text);
    options = json_text("'path': 'table.csv', %s", options);
    if (!strchr("-0123456789", *wanted)) {
        assert_refused("csv", user, options, wanted);
        return;
    }
    assert_loads(&test, "csv", user, options);
    assert_values(&test, "x", wanted);
    driver_close(&test);
}

static const char *preparation_of(const consumer *user, const char *text, const char *options)
{
    driver test;
    scratch_text("table.csv", text);
    assert_loads(&test, "csv", user, json_text("'path': 'table.csv', %s", options));
    const char *preparation = driver_preparation(&test);
    driver_close(&test);
    return preparation;
}

static void test_no_column_takes_the_place_of_another(void **state)
{
    static const char *const cases[][4] = {
        {"t-2,t1,y", "'t-1'", "'y'", "has no column \"t-1\""},
        {"x11,b,y", "'x1_1'", "'y'", "has no column"},
        {"a,b,T", "'t'", "'T'", "has no column \"t\""},
        {"a,b,TEMP", "'Temp'", "'temp'", "has only \"TEMP\" for both"},
        {"t,T,y", "'T'", "'y'", "2"},
        {"t-1,t_1,t1", "'*'", "'t1'", "1 2"},
        {"ID,a,y", "'*', '!id'", "'y'", "2"},
        {"Time [s],a,y", "'*', '!Time [s]'", "'y'", "2"},
        {"Time [s] raw,a,y", "'*', '!time [s]*'", "'y'", "2"},
        {"a,b,y", "'*', '!?'", "'y'", "gives \"x\" no column"},
        {"a,price,y", "'*', '!prize'", "'y'", "excludes \"prize\""},
        {"AXIS 1,AXIS 2,y", "'axis_*'", "'y'", "1 2"},
        {"a,y1,y2", "'*'", "'y*'", "1"},
        {"a,b,y", "'b*', '*'", "'y'", "2 1"},
        {"a,a,y", "'*'", "'y'", "as both column 1 and column 2"},
    };
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_table(&regressor, json_text("%s\n1,2,3\n", cases[i][0]),
                     json_text("'columns': {'x': [%s], 'labels': [%s]}", cases[i][1], cases[i][2]), cases[i][3]);

    const char *options = "'columns': {'x': ['a b', 'c'], 'labels': ['AB']}";
    const consumer later = {.inputs = {INPUT("x", F32, ANY)},
                            .preparation = preparation_of(&regressor, "a b,c,AB\n1,2,3\n", options)};
    assert_table(&later, "c,AB\n2,3\n", options, "has no column \"a b\"");
    assert_table(&later, "C,A_b\n2,1\n", "'columns': {'x': ['c', 'a b']}", "1 2");
}

static void test_no_row_is_lost_for_its_looks(void **state)
{
#define NAMED "'columns': {'x': ['a'], 'labels': ['y']}"
#define HEADLESS NAMED ", 'names': ['a', 'y', 'remark']"
    static const char *const cases[][3] = {
        {"op,a,y\nadd,1,2\nsum,3,4\nTotal,4,6\nmean,5,1\n", NAMED, "1 3 4 5"},
        {"op,a,y\nadd,1,2\nmul,3,4\nTotal:,4,6\n", NAMED, "line 4: the row starts with \"Total:\""},
        {"op,a,y\nadd,1,2\nmul,3,4\nAverage,2,3\n", NAMED, "line 4: the row starts with"},
        {"op,a,y\np,1,2\nSubtotal,1,2\nq,3,4\nSubtotal,3,4\nGrand Total,4,6\n", NAMED ", 'skip_bad': true", "1 3"},
        {"op,b,a,y\nadd,1,1,2\nmul,1,3,4\nTotal,,4,\n", "'columns': {'x': ['b', 'a'], 'labels': ['y']}",
         "line 4: column \"y\" is empty"},
        {"a,y\n1,2\n2,2\n3-,4\n", NAMED, "write the minus sign first"},
        {"a,y\n1,2\n2,2\n#DIV/0!,4\n", NAMED, "mend the spreadsheet's formula"},
        {"a,y\n1,2\n2,2\n３,4\n", NAMED, "the plain digits 0 to 9"},
        {"0,1\n5,6\n0,1\n", "'columns': {'x': ['0'], 'labels': ['1']}", "5 0"},
        {"0,1,2\n5,6,7\n", "'columns': {'x': ['*']}", "5 6 7"},
        {"4,2,3\n5,6,7\n", "'columns': {'x': ['*']}", "line 1 looks like a sample and not a header"},
        {"1,2\na,y\n3,4\n", NAMED, "line 1 looks like a sample, but lies above the header"},
        {"rate,100\na,y\n3,4\n", NAMED, "3"},
        {"id,a,y\n#1,2\n#2,3,4\n", NAMED, "line 2: the row has 2 cells"},
        {"Readings,,\n1,2,\n3,4,\n5,6,note\n", HEADLESS, "1 3 5"},
        {"1,2\n5,6,note\n", HEADLESS, "line 1: the row has 2 cells"},
    };
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_table(&regressor, cases[i][0], cases[i][1], cases[i][2]);
}

static void test_too_many_columns_name_the_limit(void **state)
{
    static char text[2 * 100001 + 1];
    (void)state;
    for (size_t i = 0; i + 1 < sizeof text; i++)
        text[i] = i % 2 ? ',' : 'a';
    assert_table(&regressor, text, NAMED, "line 1 has more than the limit of 100000 columns");
}

static void test_rounding_errors_are_not_scaled_up(void **state)
{
    const char *options = NAMED ", 'standardize': true";
    consumer later = regressor;
    (void)state;
    later.preparation = preparation_of(&regressor, "a,y\n0.3,0\n0.30000000000000004,1\n", options);
    assert_table(&later, "a,y\n0.8,0\n", options, "0.5");
    later.preparation = preparation_of(&regressor, "a,y\n0.25,0\n0.25000003,1\n", options);
    assert_table(&later, "a,y\n100.25,0\n", options, "100");
    assert_table(&regressor, "a,y\n1700000000,0\n1700000002,1\n", options, "-1 1");
}

static void test_only_a_quantity_is_scaled_as_a_target(void **state)
{
    const char *options = "'path': 'table.csv', " NAMED ", 'standardize': true";
    consumer user = regressor;
    driver test;
    (void)state;
    scratch_text("table.csv", "a,y\n1,1000\n2,3000\n");
    assert_loads(&test, "csv", &user, options);
    assert_values(&test, "labels", "1000 3000");
    driver_close(&test);
    user.loss_flags = SNUG_LOSS_OF_VALUES;
    assert_loads(&test, "csv", &user, options);
    assert_values(&test, "labels", "-1 1");
    user = (consumer){.inputs = {INPUT("x", F32, ANY)}, .preparation = driver_preparation(&test)};
    driver_close(&test);
    float prediction = 0.5F;
    assert_loads(&test, "csv", &user, options);
    assert_int_equal(test.table->unscale(&test.host, &(snug_array){"y", {SNUG_F32, 2, {1, 1}}, &prediction}), SNUG_OK);
    assert_near(prediction, 2500, 0);
    driver_close(&test);
}

static void test_later_data_has_the_window_and_horizon_of_training(void **state)
{
    const char *series = "a\n1\n2\n3\n4\n5\n", *columns = "'columns': {'x': ['a'], 'labels': ['a']}";
    consumer later = regressor;
    (void)state;
    later.preparation = preparation_of(&regressor, series, json_text("%s, 'window': 2, 'horizon': 3", columns));
    assert_table(&later, series, columns, "1 2");
    assert_table(&later, series, json_text("%s, 'horizon': 1", columns), "was trained with 3");
    assert_table(&later, series, json_text("%s, 'window': 1", columns), "was trained with 2");
}

static void test_a_new_run_keeps_what_still_fits(void **state)
{
    static const char *const cases[][3] = {{"cat", "bee", "2 1"}, {"cat", "ape", "2 3"}, {"yes", "no", "1 0"}};
    const char *options = "'path': 'table.csv', 'columns': {'x': ['*'], 'labels': ['y']}, 'standardize': true";
    consumer user = {.inputs = {INPUT("x", F32, ANY)}, .target = CLASS_TARGET(4), .flags = SNUG_DATA_NEW_RUN};
    driver test;
    (void)state;
    user.preparation = preparation_of(&user, "a,b,y\n0,0,ant\n2,20,bee\n0,0,cat\n2,20,cat\n", strchr(options, ',') + 1);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        scratch_text("table.csv", json_text("b,a,y\n30,5,%s\n40,6,%s\n", cases[i][0], cases[i][1]));
        assert_loads(&test, "csv", &user, options);
        assert_values(&test, "labels", cases[i][2]);
        assert_values(&test, "x", "4 2 5 3");
        driver_close(&test);
    }
    check_allocation_failures("csv", &user, options);
    assert_refused("csv", &user, json_text("%s, 'classes': ['cat']", options), "trained with it as 2");
    assert_table(&user, "p,q,y\n30,5,ant\n40,6,bee\n", strchr(options, ',') + 1, "-1 -1 1 1");
    assert_table(&user, "a,b,y\n1,2,Cat\n", strchr(options, ',') + 1, "spell them alike");
}

#define ALL "'columns': {'x': ['*'], 'labels': ['y']}"

static void test_text_columns_are_categories(void **state)
{
    static const char *const cases[][3] = {
        {"c,y\nred,0\nBlue,0\nRED,0\n", "", "0 1 1 0 0 1"},
        {"c,y\nb,0\n,0\nNA,0\n", "", "0 1 1 0 1 0"},
        {"c,y\nNA,0\nb,0\nb,0\n", "", "1 0 0 1 0 1"},
        {"c,y\n7,0\nb,0\nb,0\na,0\n", "", "1 0 0 0 0 1 0 0 1 0 1 0"},
        {"c,y\na,0\n7,0\nb,0\nb,0\n", "", "0 1 0 1 0 0 0 0 1 0 0 1"},
        {"c,y\nkg,0\n7,0\n9,0\n", ", 'skip_bad': true", "7 9"},
        {"c,y\n18-25,0\n26+,0\n26+,0\n18-25,0\n", "", "1 0 0 1 0 1 1 0"},
        {"c,y\nm,0\nM,0\n", ", 'categories': ['C']", "0 1 1 0"},
        {"c,y\n7,0\n10,0\n", ", 'categories': ['c']", "0 1 1 0"},
        {"c,y\n7,0\n", ", 'categories': ['d']", "lists \"d\""},
        {"c,y\n1,0\n2,0\nn.a.,0\n3,0\n", "", "line 4: column \"c\" has \"n.a.\", which is not a finite number"},
        {"c,y\n1.5,0\n-,0\n-,0\n-,0\n2.5,0\n", "", "line 3: column \"c\" has \"-\""},
        {"c,y\n$1,0\n$2,0\n$3,0\n", "", "line 2: column \"c\" has \"$1\""},
        {"c,y\nAda,0\nBo,0\nCy,0\nDi,0\nEd,0\n", "",
         "so it is an identifier or free text; leave it out, as with \"!c\""},
    };
    driver test;
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_table(&regressor, cases[i][0], json_text(ALL "%s", cases[i][1]), cases[i][2]);
    load_pipe(&test, &regressor, cases[0][0], ALL);
    assert_values(&test, "x", cases[0][2]);
    assert_contains(test.log, "column \"c\" is read as 2 categories: \"blue\", \"red\"");
    driver_close(&test);
    const consumer narrow = {.inputs = {INPUT("x", F32, 1)}, .target = REAL_TARGET};
    assert_table(&narrow, cases[0][0], ALL, "takes one number for each column");
    assert_table(&narrow, "c,y\n1,0\n,0\n", ALL, "line 3: column \"c\" is empty, and the model has no input to flag");
}

static void test_gaps_are_filled_and_flagged(void **state)
{
    const char *table = "a,b,y\n1,5,0\nNA,6,0\n3,7,0\n,8,0\n";
    driver test;
    (void)state;
    assert_table(&regressor, table, ALL, "1 0 5 2 1 6 3 0 7 2 1 8");
    assert_table(&regressor, table, "'columns': {'x': ['a'], 'labels': ['y']}, 'standardize': true",
                 "-1 0 0 1 1 0 0 1");
    assert_table(&regressor, "a,y\n1,0\n2,NaN\n", ALL, "line 3: column \"y\" has \"NaN\" for a missing value");
    assert_table(&regressor, "a,y\n1,0\n?,?\n", ALL ", 'skip_bad': true", "1");
    load_pipe(&test, &regressor, "a,y\n,0\n1,0\n3,0\n", ALL);
    assert_values(&test, "x", "2 1 1 0 3 0");
    driver_close(&test);
}

static void test_dates_in_any_spelling_are_one_number(void **state)
{
    static const char *const spellings[][3] = {
        {"2024-02-01", "2024-03-13", ""},
        {"2024/2/1 00:00", "2024-03-13T01:30:00.000+01:30", ""},
        {"01.02.2024", "13.03.24", ""},
        {"1/2/2024", "13/3/2024", ""},
        {"2/1/24 12:00 AM", "03/13/2024", ""},
        {"\"Thu, 1 Feb 2024 00:00:00 GMT\"", "13-MAR-24", ""},
        {"Feb 2024", "\"March 13th, 2024\"", ""},
        {"20240201", "20240313", ""},
        {"20240201.0", "20240313T013000+0130", ""},
        {"202402", "20240313000000", ""},
        {"01022024", "13032024", ""},
        {"Feb-24", "20240313 00:00", ""},
        {"20240201", "20240230", "not a date"},
        {"02-01-2024", "2024-03-13Z", "not a date"},
        {"2024-02-01", "2024-02-30", "not a date"},
        {"1/2/2024", "2024-03-13", "which is ambiguous"},
    };
    consumer later = regressor;
    (void)state;
    later.preparation = preparation_of(&regressor, "d,y\n2024-01-31,0\n2024-02-02,0\n", ALL);
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        assert_table(
            &later,
            json_text("d,y\n%s,0\n%s,0\n", spellings[i][*spellings[i][2] != 0], spellings[i][!*spellings[i][2]]), ALL,
            *spellings[i][2] ? spellings[i][2] : "0 41");
    assert_table(&later, "d,y\n1/2/2024 6:00 pm,0\n", ALL ", 'date_order': 'dmy'", "0.75");
    assert_table(&regressor, "d,y\n13/1/2024,0\n14/1/2024,0\n1/15/2024,0\n", ALL, "its dates have the day first");
    assert_table(&regressor, "d,y\n08:00,0\n17:30,0\n", ALL, "-1 1");
    later.preparation = preparation_of(&regressor, "d,y\n1/31/2024,0\n2/2/2024,0\n", ALL);
    assert_table(&later, "d,y\n2/3/2024,0\n", ALL, "2");
}

/* A table of one input, whose cells are parted by spaces. */
static const char *column_of(const char *name, const char *cells)
{
    const char *text = json_text("%s,y\n", name);
    for (size_t length; *cells; cells += length + (cells[length] != 0))
        text = json_text("%s%.*s,0\n", text, (int)(length = strcspn(cells, " ")), cells);
    return text;
}

static void assert_read_as(const char *text, const char *options, const char *words, const char *absent)
{
    driver test;
    scratch_text("table.csv", text);
    assert_loads(&test, "csv", &regressor, json_text("'path': 'table.csv', %s", options));
    assert_contains(test.log, words);
    assert_null(strstr(test.log, absent));
    driver_close(&test);
}

static void test_dates_that_look_like_numbers_or_words(void **state)
{
    static const char *const cases[][3] = {
        {"sold", "20230306 20231231 20240101 20230306 20221130", "read as dates"},
        {"OrderDate", "20230306 20231231", "read as dates"},
        {"month", "202312 202401", "read as dates"},
        {"when", "Mar-23 Apr-23 Jan-24 Mar-23", "read as dates"},
        {"when", "Mar-98 Mar-99 Mar-00 Mar-01 Mar-02", "read as dates"},
        {"people", "20230306 20231331 20240101 19999999 20455120", "read as numbers"},
        {"postcode", "201301 201305 201301 201310 201307", "could spell a date or a month"},
        {"date", "230306 231231 240101 230306 221130", "could spell a date or a month"},
    };
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_read_as(column_of(cases[i][0], cases[i][1]), ALL, cases[i][2], "categories");
    assert_table(&regressor, column_of("date", "20231231 20240101"), ALL, "-1 1");
    assert_table(&regressor, column_of("when", "Jan-24 Dec-23"), ALL, "1 -1");
    assert_table(&regressor, column_of("when", "Mar-01 Mar-02 Mar-03 Mar-04"), ALL, "could be a day or a year");
    assert_table(&regressor, column_of("when", "6-Mar 23-Mar"), ALL, "could be a day or a year");
    assert_table(&regressor, column_of("when", "6-Mar 23-Mar"), ALL ", 'categories': ['when']", "0 1 1 0");
    assert_table(&regressor, column_of("sold", "20230306 20230307 20230308 20230309 20230310 99999999"), ALL,
                 "line 7: column \"sold\" has \"99999999\", which is not a date");
    driver test;
    load_pipe(&test, &regressor, column_of("sold", cases[0][1]), ALL);
    assert_contains(test.log, "read as dates");
    driver_close(&test);
}

static void test_a_decimal_target_suggests_another_loss(void **state)
{
    (void)state;
    assert_table(&model, "a,y\n1,0\n2,0.5\n", ALL,
                 "cannot hold 0.5; if the target is a quantity and no class, set \"loss\" to \"mse\"");
}

static void test_random_identifiers_are_no_inputs(void **state)
{
    const char *unique = "", *repeated = "", *real = "";
    uint64_t seed = 1;
    (void)state;
    for (int i = 0; i < 40; i++) {
        unique = json_text("%s%d ", unique, (int)test_random_below(&seed, 1000000000));
        repeated = json_text("%s%d ", repeated, (int)test_random_below(&seed, 9));
        real = json_text("%s%d.5 ", real, (int)test_random_below(&seed, 1000000));
    }
    static const char *const names[] = {"id", "customerID", "Order No.", "ID_client", "account_key", "uuid"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        assert_table(&regressor, column_of(names[i], unique), ALL, "so it is an identifier; leave it out");
    assert_read_as(column_of("revenue", unique), ALL, "a new whole number in every row", "named");
    assert_read_as(column_of("store_id", repeated), ALL, "list it in \"categories\"", "every row");
    assert_read_as(column_of("paid", repeated), ALL, "read as numbers", "identifier");
    assert_read_as(column_of("index", real), ALL, "read as numbers", "identifier");
    assert_read_as(column_of("id", unique), "'columns': {'x': ['id'], 'labels': ['y']}", "read as numbers",
                   "identifier");
}

static void test_every_row_of_a_new_file_is_predicted(void **state)
{
    const char *table = "c,a,b,d,y\nred,1,2,2024-01-01,0\nblue,,4,2024-01-03,0\nred,3,6,,0\n";
    consumer later = {.inputs = {INPUT("x", F32, ANY)}, .preparation = preparation_of(&regressor, table, ALL)};
    (void)state;
    check_allocation_failures("csv", &regressor, "'path': 'table.csv', " ALL);
    check_allocation_failures("csv", &later, "'path': 'table.csv', " ALL);
    assert_true(check_corruptions("csv", &regressor, "'path': 'table.csv', " ALL, "table.csv", 300) > 0);
    assert_table(&later, "d,b,a,c\n2024-01-04,,7,green\n", ALL, "0 0 7 0 4 2 0");
    assert_table(&later, "c,a,b,d\nBLUE,oops,1,never\n", ALL ", 'skip_bad': true", "1 0 2 1 1 0 1");
    assert_table(&later, "c,a,b,d\nblue,oops,1,\n", ALL, "line 2: column \"a\" has \"oops\"");
    assert_table(&later, "c,a,b,d\nblue,1\nblue,1,1,\n", ALL ", 'skip_bad': true", "line 2: the row has 2 cells");

    later.target = regressor.target;
    later.flags = SNUG_DATA_NEW_RUN;
    assert_table(&later, "c,a,b,d,y\nred,5,1,2024-01-05,0\n", ALL, "0 1 5 0 1 3 0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_saved_form_reads_alike),
        cmocka_unit_test(test_text_is_utf8_unless_the_manifest_names_another_encoding),
        cmocka_unit_test(test_bad_tables_are_refused_with_their_cause),
        cmocka_unit_test(test_the_manifest_settles_what_is_ambiguous),
        cmocka_unit_test(test_bad_rows_can_be_skipped_and_counted),
        cmocka_unit_test(test_names_that_look_the_same_are_the_same),
        cmocka_unit_test(test_windows),
        cmocka_unit_test(test_new_files_are_prepared_like_the_training_data),
        cmocka_unit_test(test_memory_does_not_grow_with_the_file),
        cmocka_unit_test(test_corrupted_tables),
        cmocka_unit_test(test_no_column_takes_the_place_of_another),
        cmocka_unit_test(test_no_row_is_lost_for_its_looks),
        cmocka_unit_test(test_too_many_columns_name_the_limit),
        cmocka_unit_test(test_rounding_errors_are_not_scaled_up),
        cmocka_unit_test(test_only_a_quantity_is_scaled_as_a_target),
        cmocka_unit_test(test_later_data_has_the_window_and_horizon_of_training),
        cmocka_unit_test(test_a_new_run_keeps_what_still_fits),
        cmocka_unit_test(test_text_columns_are_categories),
        cmocka_unit_test(test_gaps_are_filled_and_flagged),
        cmocka_unit_test(test_dates_in_any_spelling_are_one_number),
        cmocka_unit_test(test_dates_that_look_like_numbers_or_words),
        cmocka_unit_test(test_a_decimal_target_suggests_another_loss),
        cmocka_unit_test(test_random_identifiers_are_no_inputs),
        cmocka_unit_test(test_every_row_of_a_new_file_is_predicted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
