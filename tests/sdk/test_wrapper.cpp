/* The C++ wrapper. */
#include <snug/snug.hpp>

#include <fstream>
#include <iterator>
#include <snug/dlpack.h>
#include <thread>

/* After the C++ headers, whose members its macros would hide. */
#include <csetjmp>
#include <cstdarg>
extern "C" {
#include <cmocka.h>
}

namespace
{

/* y = x w, with w starting as 1, 2, 3. */
snug::model line()
{
    return {{{"x", {SNUG_FREE_AXIS, 3}}},
            [](snug::graph &graph, const std::vector<snug::value> &inputs) {
                const snug::value y = graph.add("mul", {inputs[0], graph.weight("w", {3})});
                graph.output("y", graph.add("sum", {y}, {{"axes", {1}}, {"keep", true}}));
            },
            [](const snug_state_chunk &, int64_t index) { return static_cast<float>(index + 1); }};
}

snug::runtime open_line(snug::runtime runtime = snug::runtime(), snug::model model = line())
{
    runtime.add_model("line", std::move(model));
    runtime.parse_manifest(R"({"model": "line", "loss": "mse", "optimizer": {"use": "sgd", "lr": 0.5}})");
    return runtime;
}

template <class Exception, class Call> Exception thrown_by(Call call)
{
    try {
        call();
    } catch (const Exception &caught) {
        return caught;
    }
    assert_true(false);
    std::abort();
}

bool mentions(const std::exception &thrown, const char *words)
{
    return std::string_view(thrown.what()).find(words) != std::string_view::npos;
}

void a_model_built_in_code_gives_the_numbers_worked_out_by_hand(void **)
{
    const snug::tensor<float> x({2, 3}, {1, 0, 0, 0, 1, 1}), labels({2, 1}, {0, 3});
    snug::runtime runtime = open_line();
    const snug::batch batch = {{"x", x}, {"labels", labels}};
    const auto y = runtime.predict<double>({{"x", x}});
    assert_true(y.shape() == snug::shape({2, 1}) && y.values() == std::vector<double>({1, 5}));

    snug::tensor<float> of_w({3}), of_x({2, 3});
    assert_true(runtime.gradients(batch, {{"w", of_w}, {"x", of_x}}).loss == 2.5);
    assert_true(of_w.values() == std::vector<float>({1, 2, 2}));
    assert_true(of_x.values() == std::vector<float>({1, 2, 3, 2, 4, 6}));

    assert_true(runtime.learning_rate() == 0.5);
    runtime.set_learning_rate(0.25);
    assert_int_equal(runtime.step(batch).step, 1);
    assert_true(runtime.weight_names() == std::vector<std::string>({"w"}));
    assert_true(runtime.read_weight("w").values() == std::vector<float>({0.75, 1.5, 2.5}));
    runtime.write_weight({"w", snug::tensor<double>({3}, {0, 1, 2})});
    assert_true(runtime.evaluate(batch).loss == 0);
}

void failures_are_exceptions_with_the_status_and_the_message(void **)
{
    snug::runtime runtime = open_line();
    runtime.set("train.batch", "4");
    runtime.set("memory.budget", "1");
    const auto refused = thrown_by<snug::error>([&] { runtime.plan(); });
    assert_true(refused.status() == SNUG_OVER_BUDGET && mentions(refused, "cannot be met"));
    runtime.set("memory.budget", std::to_string(refused.minimum_bytes()));
    runtime.plan();
    assert_true(mentions(thrown_by<snug::error>([&] { runtime.read_weight("v"); }), "no weight \"v\""));
    assert_true(mentions(thrown_by<snug::error>([] { snug::tensor<float>({2, 2}, {1, 2, 3}); }), "has 4 elements"));
    assert_true(mentions(thrown_by<snug::error>([] { snug::tensor<float>({INT64_MAX, 2}); }), "too large"));

    snug::model wrong = line();
    wrong.build = [](snug::graph &graph, const std::vector<snug::value> &inputs) {
        graph.weight("w", {graph.shape_of(graph.add("no_such", inputs)).at(1)});
    };
    runtime = open_line(snug::runtime(), wrong);
    assert_true(mentions(thrown_by<snug::error>([&] { runtime.weight_names(); }), "no_such"));
}

void an_exception_from_a_callback_comes_back_out_of_the_call(void **)
{
    int64_t steps = 0;
    snug::runtime runtime = open_line(snug::runtime([&](std::string_view event, snug_attrs fields) {
        if (event == "step" && (steps = snug_attr_int(fields, "step")) == 3)
            throw std::logic_error("enough");
    }));
    runtime.set("data.train", "synthetic");
    runtime.set("train", R"({"batch": 2, "steps": 6})");
    runtime.set("optimizer.lr", "0.01");
    assert_true(mentions(thrown_by<std::logic_error>([&] { runtime.train(); }), "enough"));
    assert_int_equal(runtime.step().step, 4);
    runtime.train();
    assert_int_equal(steps, 6);

    snug::model broken = line();
    broken.initialize = [](const snug_state_chunk &, int64_t) -> float { throw std::range_error("no value"); };
    runtime = open_line(snug::runtime(), broken);
    assert_true(mentions(thrown_by<std::range_error>([&] { runtime.read_weight("w"); }), "no value"));

    runtime = open_line(snug::runtime(), broken);
    runtime.set("parallel.data", "4");
    runtime.set("train.batch", "4");
    assert_true(mentions(thrown_by<std::range_error>([&] { runtime.read_weight("w"); }), "no value"));
}

struct counting_memory : std::pmr::memory_resource {
    size_t live = 0, limit = SIZE_MAX;

    void *do_allocate(size_t bytes, size_t alignment) override
    {
        if (live + bytes > limit)
            throw std::bad_alloc();
        live += bytes;
        return std::pmr::new_delete_resource()->allocate(bytes, alignment);
    }
    void do_deallocate(void *memory, size_t bytes, size_t alignment) override
    {
        live -= bytes;
        std::pmr::new_delete_resource()->deallocate(memory, bytes, alignment);
    }
    bool do_is_equal(const memory_resource &other) const noexcept override { return this == &other; }
};

void a_runtime_owns_its_memory_and_its_files(void **)
{
    counting_memory memory;
    {
        snug::runtime runtime({}, &memory);
        std::ifstream file(SNUG_SOURCE_DIR "/tests/core/fixtures/format-1.snug", std::ios::binary);
        runtime.read_manifest(SNUG_SOURCE_DIR "/tests/core/fixtures/snapshot.json");
        runtime.add_file("held", std::string(std::istreambuf_iterator<char>(file), {}));
        snug::runtime moved = std::move(runtime);
        moved.load_snapshot("held");
        assert_int_equal(moved.step().step, 5);
        assert_true(memory.live > 0);
        memory.limit = 0;
        assert_int_equal(thrown_by<snug::error>([&] { moved.apply_swap(R"({"optimizer": "sgd"})"); }).status(),
                         SNUG_OUT_OF_MEMORY);
    }
    assert_int_equal(memory.live, 0);
}

void a_dlpack_tensor_with_any_strides_is_an_input(void **)
{
    float columns[] = {1, 0, 0, 1, 0, 1};
    int64_t lengths[] = {2, 3}, strides[] = {1, 2};
    DLTensor transposed = {columns, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, lengths, strides, 0};
    snug::runtime runtime = open_line();
    assert_true(runtime.predict({snug::array::from_dlpack("x", transposed)}).values() == std::vector<float>({1, 5}));
    transposed.device.device_type = kDLCUDA;
    assert_true(mentions(thrown_by<snug::error>([&] { snug::array::from_dlpack("x", transposed); }), "host memory"));
}

void another_thread_cancels_training(void **)
{
    snug::runtime runtime = open_line();
    runtime.set("data.train", "synthetic");
    runtime.set("train", R"({"batch": 2, "steps": 4000000000})");
    runtime.set("optimizer.lr", "0.01");
    std::thread other([&] { runtime.cancel(); });
    assert_int_equal(thrown_by<snug::error>([&] { runtime.train(); }).status(), SNUG_CANCELLED);
    other.join();
}

void text_streams_to_a_callback_that_may_stop_or_throw(void **)
{
    snug::runtime runtime;
    runtime.parse_manifest(R"({"model": {"use": "huggingface", "path": "fixtures/llama/model"},
                               "data": {"train": {"use": "text", "path": "absent", "tokenizer": "letters"}}})",
                           SNUG_SOURCE_DIR "/tests/language");
    std::string streamed;
    const std::string whole = runtime.generate("cde", {6}, [&](std::string_view piece) {
        streamed += piece;
        return true;
    });
    const std::string first = runtime.generate("cde", {6}, [](std::string_view) { return false; });
    assert_true(streamed == whole && first.size() < whole.size() && whole.find(first) == 0);
    assert_true(runtime.chat(R"([{"role": "user", "content": "cde"}])", {0}).empty());
    thrown_by<std::range_error>(
        [&] { runtime.generate("cde", {6}, [](std::string_view) -> bool { throw std::range_error(""); }); });
}

void saved_bytes_go_to_a_callback_that_may_throw(void **)
{
    snug::runtime runtime = open_line(), other = open_line();
    runtime.write_weight({"w", snug::tensor<float>({3}, {4, 5, 6})});
    std::string weights, snapshot;
    runtime.save_weights([&](std::string_view bytes) { weights += bytes; });
    runtime.write_weight({"w", snug::tensor<float>({3}, {7, 8, 9})});
    runtime.save_snapshot([&](std::string_view bytes) { snapshot += bytes; });
    other.add_file("weights", weights);
    other.add_file("snapshot", snapshot);
    other.load_weights("weights");
    assert_true(other.read_weight("w").values() == std::vector<float>({4, 5, 6}));
    other.load_snapshot("snapshot");
    assert_true(other.read_weight("w").values() == std::vector<float>({7, 8, 9}));
    thrown_by<std::range_error>([&] { runtime.save_weights([](std::string_view) { throw std::range_error(""); }); });
}

void weights_are_copied_between_runtimes(void **)
{
    snug::runtime runtime = open_line(), other = open_line();
    runtime.write_weight({"w", snug::tensor<float>({3}, {4, 5, 6})});
    other.copy_weights(runtime);
    assert_true(other.read_weight("w").values() == std::vector<float>({4, 5, 6}));
}

void a_step_follows_an_outputs_gradient(void **)
{
    snug::runtime runtime = open_line();
    const snug::tensor<float> x({2, 3}, {1, 0, 2, 0, 1, 1}), gradient({2, 1}, {2, -4});
    assert_true(runtime.step_from_gradient({{"x", x}}, {"y", gradient}).loss == 7 * 2 - 5 * 4);
    assert_true(runtime.read_weight("w").values() == std::vector<float>({0, 4, 3}));
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_model_built_in_code_gives_the_numbers_worked_out_by_hand),
        cmocka_unit_test(failures_are_exceptions_with_the_status_and_the_message),
        cmocka_unit_test(an_exception_from_a_callback_comes_back_out_of_the_call),
        cmocka_unit_test(a_runtime_owns_its_memory_and_its_files),
        cmocka_unit_test(a_dlpack_tensor_with_any_strides_is_an_input),
        cmocka_unit_test(another_thread_cancels_training),
        cmocka_unit_test(text_streams_to_a_callback_that_may_stop_or_throw),
        cmocka_unit_test(saved_bytes_go_to_a_callback_that_may_throw),
        cmocka_unit_test(weights_are_copied_between_runtimes),
        cmocka_unit_test(a_step_follows_an_outputs_gradient),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
