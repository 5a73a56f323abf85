/* The embedding API for C++17: owning types, and exceptions for statuses. snug.h says what each call does.
 *
 *     snug::runtime runtime;
 *     runtime.read_manifest("lenet.json");
 *     runtime.train();
 *
 * An exception from one of the program's callbacks never passes through the library. It is kept, and thrown again
 * when the call returns; in `train`, after the step. */
#ifndef SNUG_SNUG_HPP
#define SNUG_SNUG_HPP

#include "model.hpp"
#include "tensor.hpp"

#include <snug/snug.h>

#include <exception>
#include <forward_list>
#include <functional>
#include <memory>
#include <memory_resource>
#include <string_view>
#include <utility>

namespace snug
{

using batch = std::vector<array>;
using result = snug_result;
using event_handler = std::function<void(std::string_view event, snug_attrs fields)>;

/* Takes each new piece of text, and returns whether to go on. */
using text_handler = std::function<bool(std::string_view piece)>;

/* Takes the next bytes of a file. */
using byte_handler = std::function<void(std::string_view bytes)>;

/* As in snug_generation. */
struct sampling {
    int64_t max_new_tokens = 256;
    double temperature = 0;
    int64_t top_k = 0;
    double top_p = 1;
    uint64_t seed = 0;
};

/* It can be moved but not copied. One that was moved from can only be destroyed or assigned to. */
class runtime
{
  public:
    /* `memory` must outlive the runtime, and be safe to call from two threads. */
    explicit runtime(event_handler on_event = {}, std::pmr::memory_resource *memory = nullptr)
        : self(std::make_unique<state>())
    {
        self->on_event = std::move(on_event);
        self->memory = memory;
        const snug_config config = {sizeof config, self.get(), hear, memory ? allocate : nullptr,
                                    memory ? release : nullptr};
        if (const snug_status status = snug_create(&config, &self->handle))
            throw error(status, "out of memory for a runtime");
    }

    /* For calls that this class lacks: runtime.check(snug_...(runtime.get(), ...)). */
    snug_runtime *get() const noexcept { return self->handle; }
    void check(snug_status status)
    {
        self->thrown.throw_if_any();
        if (status)
            throw error(status, snug_error_message(get()), status == SNUG_OVER_BUDGET ? self->minimum_bytes : 0);
    }

    void read_manifest(const std::string &path) { check(snug_read_manifest(get(), path.c_str())); }
    void parse_manifest(const std::string &text, const std::string &directory = ".")
    {
        check(snug_parse_manifest(get(), text.c_str(), directory.c_str()));
    }
    void set(const std::string &key, const std::string &json) { check(snug_set(get(), key.c_str(), json.c_str())); }
    /* These two must outlive the runtime. */
    void add_plugin(const snug_plugin &plugin) { check(snug_add_plugin(get(), &plugin)); }
    void add_entry(const snug_entry &entry, void *own = nullptr) { check(snug_add_entry(get(), &entry, own)); }
    /* The runtime keeps the contents. */
    void add_file(const std::string &path, std::string contents)
    {
        const std::string &kept = self->files.emplace_front(std::move(contents));
        check(snug_add_file(get(), path.c_str(), kept.data(), static_cast<int64_t>(kept.size())));
    }
    /* The manifest chooses it by name: {"model": NAME}. */
    void add_model(std::string name, model definition)
    {
        auto &kept = self->models.emplace_front(std::move(name), std::move(definition), self->thrown);
        add_entry(kept.entry(), &kept);
    }
    void plan() { check(snug_plan(get())); }

    void train()
    {
        self->training = true;
        const snug_status status = snug_train(get());
        self->training = false;
        check(status);
    }
    result step() { return run(snug_step, nullptr); }
    result step(const batch &samples) { return run(snug_step, &samples); }
    /* The gradient is named for an output. */
    result step_from_gradient(const batch &samples, const array &gradient)
    {
        const c_arrays given(samples);
        const snug_array seed = gradient.get();
        result out = no_result();
        check(snug_step_from_gradient(get(), &given.all, &seed, &out));
        return out;
    }
    result evaluate() { return run(snug_evaluate, nullptr); }
    result evaluate(const batch &samples) { return run(snug_evaluate, &samples); }
    /* Fills the arrays, each named for a weight or an input. */
    result gradients(const batch &samples, const std::vector<array> &wanted)
    {
        const c_arrays given(samples), outputs(wanted);
        result out = no_result();
        check(snug_gradients(get(), &given.all, outputs.all.arrays, outputs.all.count, &out));
        return out;
    }
    /* With no name, the model's first output. */
    template <class T = float> tensor<T> predict(const batch &samples, const std::string &name = {})
    {
        const c_arrays given(samples);
        snug_array output = {name.empty() ? nullptr : name.c_str(), {}, nullptr};
        check(snug_predict(get(), &given.all, &output, 1));
        tensor<T> values(shape_of(output.type));
        output.type.dtype = dtype_of<T>();
        output.data = values.data();
        check(snug_predict(get(), &given.all, &output, 1));
        return values;
    }

    /* These return the new text. `messages` is JSON. */
    std::string generate(const std::string &prompt, const sampling &how = {}, const text_handler &on_text = {})
    {
        return continue_text(prompt.c_str(), nullptr, how, on_text);
    }
    std::string chat(const std::string &messages, const sampling &how = {}, const text_handler &on_text = {})
    {
        return continue_text(nullptr, messages.c_str(), how, on_text);
    }

    void apply_swap(const std::string &changes) { check(snug_swap(get(), changes.c_str())); }
    double learning_rate()
    {
        double rate = 0;
        check(snug_get_learning_rate(get(), &rate));
        return rate;
    }
    void set_learning_rate(double rate) { check(snug_set_learning_rate(get(), rate)); }
    /* Safe from any thread at any time. */
    void cancel() noexcept { snug_cancel(get()); }
    void stop() noexcept { snug_stop(get()); }

    std::vector<std::string> weight_names()
    {
        std::vector<std::string> names;
        while (const char *name = list_weight(names.size()).name)
            names.emplace_back(name);
        return names;
    }
    template <class T = float> tensor<T> read_weight(const std::string &name)
    {
        snug_array found = list_weight(0);
        for (size_t index = 1; found.name && name != found.name; index++)
            found = list_weight(index);
        tensor<T> values(shape_of(found.type)); /* for an unknown name, the library says which are known */
        const array room(name, values);
        const snug_array weight = room.get();
        check(snug_read_weight(get(), &weight));
        return values;
    }
    void write_weight(const array &values)
    {
        const snug_array weight = values.get();
        check(snug_write_weight(get(), &weight));
    }
    void copy_weights(runtime &from)
    {
        const snug_status status = snug_copy_weights(get(), from.get());
        from.self->thrown.throw_if_any();
        check(status);
    }
    void save_weights(const std::string &path) { check(snug_save_weights(get(), path.c_str())); }
    void save_weights(const byte_handler &write) { save_to(snug_save_weights_to, write); }
    void load_weights(const std::string &path) { check(snug_load_weights(get(), path.c_str())); }
    /* An empty dtype is the format's own choice. */
    void export_to(const std::string &format, const std::string &path, const std::string &dtype = {})
    {
        const snug_export_request request = {sizeof request, format.c_str(), path.c_str(),
                                             dtype.empty() ? nullptr : dtype.c_str()};
        check(snug_export(get(), &request));
    }
    void save_snapshot(const std::string &path) { check(snug_save_snapshot(get(), path.c_str())); }
    void save_snapshot(const byte_handler &write) { save_to(snug_save_snapshot_to, write); }
    void load_snapshot(const std::string &path) { check(snug_load_snapshot(get(), path.c_str())); }
    void resume() { check(snug_resume(get())); }
    void describe(const std::string &topic) { check(snug_describe(get(), topic.c_str())); }

  private:
    /* What the library points to, and so must not move. */
    struct state {
        snug_runtime *handle = nullptr;
        event_handler on_event;
        std::pmr::memory_resource *memory = nullptr;
        std::forward_list<std::string> files;
        std::forward_list<detail::model_entry> models;
        detail::first_exception thrown;
        int64_t minimum_bytes = 0;
        bool training = false;

        ~state() { snug_destroy(handle); }
    };

    struct c_arrays {
        std::vector<snug_array> items;
        snug_batch all;

        explicit c_arrays(const std::vector<array> &arrays)
        {
            for (const array &each : arrays)
                items.push_back(each.get());
            all = {items.data(), static_cast<int32_t>(items.size())};
        }
    };

    static constexpr size_t alignment = 64;

    static void hear(void *user, const char *event, snug_attrs fields) noexcept
    {
        state &own = *static_cast<state *>(user);
        if (std::string_view(event) == "error")
            own.minimum_bytes = snug_attr_int(fields, "minimum_bytes");
        try {
            if (own.on_event && !own.thrown)
                own.on_event(event, fields);
        } catch (...) {
            own.thrown.keep_current();
        }
        if (own.thrown && own.training && std::string_view(event) == "step")
            snug_stop(own.handle);
    }

    static void *allocate(void *user, int64_t bytes) noexcept
    {
        try {
            return static_cast<state *>(user)->memory->allocate(static_cast<size_t>(bytes), alignment);
        } catch (...) {
            return nullptr;
        }
    }

    static void release(void *user, void *memory, int64_t bytes) noexcept
    {
        static_cast<state *>(user)->memory->deallocate(memory, static_cast<size_t>(bytes), alignment);
    }

    static result no_result()
    {
        result out{};
        out.size = sizeof out;
        return out;
    }

    result run(snug_status (*call)(snug_runtime *, const snug_batch *, snug_result *), const batch *samples)
    {
        const batch none;
        const c_arrays given(samples ? *samples : none);
        result out = no_result();
        check(call(get(), samples ? &given.all : nullptr, &out));
        return out;
    }

    void save_to(snug_status (*call)(snug_runtime *, snug_write_fn *, void *), const byte_handler &write)
    {
        struct listener {
            const byte_handler &write;
            detail::first_exception &thrown;
        } heard = {write, self->thrown};
        const auto receive = [](void *user, const void *data, int64_t bytes) noexcept -> snug_status {
            listener &own = *static_cast<listener *>(user);
            try {
                own.write({static_cast<const char *>(data), static_cast<size_t>(bytes)});
                return SNUG_OK;
            } catch (...) {
                own.thrown.keep_current();
                return SNUG_FAILED;
            }
        };
        check(call(get(), receive, &heard));
    }

    std::string continue_text(const char *prompt, const char *messages, const sampling &how,
                              const text_handler &on_text)
    {
        struct listener {
            const text_handler &on_text;
            detail::first_exception &thrown;
            std::string text;
        } heard = {on_text, self->thrown, {}};
        const auto receive = [](void *user, int64_t, const char *piece) noexcept -> int32_t {
            listener &own = *static_cast<listener *>(user);
            try {
                own.text += piece;
                return own.on_text && !own.on_text(piece);
            } catch (...) {
                own.thrown.keep_current();
                return 1;
            }
        };
        const snug_generation request = {sizeof request,  prompt,    messages,  how.max_new_tokens,
                                         how.temperature, how.top_k, how.top_p, how.seed,
                                         receive,         &heard};
        check(snug_generate(get(), &request, nullptr));
        return std::move(heard.text);
    }

    snug_array list_weight(size_t index)
    {
        snug_array weight{};
        check(snug_list_weight(get(), static_cast<int32_t>(index), &weight));
        return weight;
    }

    std::unique_ptr<state> self;
};

} // namespace snug

#endif
