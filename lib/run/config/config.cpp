#include "run/config/config.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "base/error_place.h"
#include "base/errors.h"
#include "base/io/paths.h"
#include "base/json.h"
#include "base/lists.h"
#include "base/params.h"
#include "base/sizes.h"
#include "base/utf8.h"
#include "presses/core/press.h"
#include "results/folder/config_paths.h"
#include "run/config/device_entry.h"
#include "text/chat.h"

namespace kvbench::run {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostRepeats = 1024;
constexpr double kCoarsestPrecision = 50;  // No interval of a percentage is wider.

// "auto" is 0.
int64_t read_size(const Json& value) {
  if (value == "auto") return 0;
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  if (const std::optional<int64_t> bytes = parse_size(text)) return *bytes;
  throw InputError(R"(must be a size such as "8GiB" or "512MB", got {})", excerpt(value));
}

std::string write_size(int64_t bytes) { return bytes == 0 ? "auto" : size_text(bytes); }

Json one_or_list(const Json& item) {
  return {{"anyOf", Json::array({item, Json{{"type", "array"}, {"items", item}}})}};
}

void drop_repeated(std::vector<std::string>& items) {
  for (const std::string& item : std::exchange(items, {})) add_once(item, items);
}

// The keys of a config, bound to its fields.
class Declarations {
 public:
  explicit Declarations(Config& config) {
    declare_sampling(config);
    declare_engine(config);
    declare_study(config);
    declare_prompts(config);
    declare_execution(config);
  }
  Declarations(const Declarations&) = delete;
  Declarations& operator=(const Declarations&) = delete;

  // Sets all but the tasks and presses.
  void apply(const std::string& file, const Json& document) const {
    top_.apply(file, document);
    if (document.contains("sampling")) sampling_.apply(file + ": sampling", document["sampling"]);
    if (document.contains("engine")) engine_.apply(file + ": engine", document["engine"]);
  }

  [[nodiscard]] const Params& top() const { return top_; }

 private:
  // Declares a key whose value is read separately, so that an error can name the place within it.
  void add_part(const char* name, std::function<Json()> get, std::function<Json()> schema,
                const char* help) {
    top_.add({.name = name,
              .help = help,
              .accepts = "",
              .set = [](const Json& /*value*/) {},
              .get = std::move(get),
              .schema = std::move(schema)});
  }

  void add_object(const char* name, const Params& params, const char* help) {
    add_part(
        name, [&params] { return params.values(); }, [&params] { return params.schema(); }, help);
  }

  void declare_sampling(Config& config) {
    engine::Sampling& sampling = config.sampling;
    sampling_.add("temperature", sampling.temperature, at_least(0),
                  "The temperature of sampling. 0 takes the likeliest token.");
    sampling_.add("top_p", sampling.top_p, kUnitInterval, "The probability mass to draw from.");
    sampling_.add("top_k", sampling.top_k, at_least(0), "How many tokens to draw from; 0 for all.");
    sampling_.add("repeats", config.repeats, between(1, kMostRepeats),
                  "The number of answers to each sample.");
  }

  void declare_engine(Config& config) {
    engine_.add("share", config.share, "Whether the cells of a context share one prefill.");
    engine_.add("prefill_chunk", config.prefill_chunk, at_least(0),
                "The most tokens in one forward call. 0 means 512 on a CPU and 4096 on a GPU.");
    engine_.add(
        {.name = "memory_limit",
         .help = R"(The cache that cells decoded together may hold: "auto", or such as "8GiB".)",
         .accepts = "a size",
         .set = [&config](const Json& value) { config.memory_limit = read_size(value); },
         .get = [&config] { return Json(write_size(config.memory_limit)); },
         .schema = [] { return Json{{"type", "string"}}; }});
    engine_.add(
        "gpu_kernels", config.machine.gpu_kernels, gpu_kernel_names(),
        "Whose kernels run on a GPU: ATen's, kvbench's own, or the better for each operation.");
  }

  void declare_study(Config& config) {
    top_.add("$schema", schema_link_, Choices{}, "Where editors find this schema.");
    top_.add("model", config.model.name, Choices{},
             "A hub name, a Hugging Face folder or a bundle.");
    top_.require();
    top_.add("model_revision", config.model.revision, Choices{},
             "A branch, tag or commit of a hub model.");
    const auto tasks = [&config] {
      Json list = Json::array();
      for (const tasks::ConfiguredTask& task : config.tasks) list.push_back(task.resolved());
      return list;
    };
    add_part(
        "tasks", tasks, [] { return one_or_list(tasks::task_schema()); },
        "What to ask the model; see `kvbench tasks`.");
    top_.require();
    add_part(
        "presses", [&config] { return write_presses(config.presses); },
        [] { return one_or_list(press_schema()); },
        "Calls or objects; see `kvbench presses`. The uncompressed cell is always there.");
    declare_budgets(top_, config.budgets);
    top_.add("precision", config.precision, between(0, kCoarsestPrecision),
             "In points. A cell stops taking samples of a subtask once half its interval is that "
             "narrow.");
    top_.add("output", config.output, Choices{},
             "The results folder; by default results/ and the config's name.");
  }

  void declare_prompts(Config& config) {
    top_.add("protocol", config.protocols, text::protocol_names(),
             "Which part of the prompt is compressed.");
    top_.add("max_context_length", config.max_context_length, at_least(1),
             "The most tokens of a context, framing included. It may pass the model's limit.");
    top_.add("truncation", config.truncation, text::truncation_names(),
             "What happens to a longer context; by default the task decides.");
    const auto set_template = [&config](const Json& value) {
      config.is_raw = value == "raw";
      if (!config.is_raw && !value.is_boolean() && !value.is_null()) {
        throw InputError(R"(must be true or false, or "raw", got {})", excerpt(value));
      }
      config.chat_template = value.is_null() ? std::nullopt : std::optional(value == true);
    };
    const auto get_template = [&config] {
      if (config.is_raw) return Json("raw");
      return config.chat_template ? Json(*config.chat_template) : Json();
    };
    top_.add({.name = "chat_template",
              .help = R"(Whether prompts are framed as a chat; by default the task decides. "raw" )"
                      "adds nothing to the text.",
              .accepts = R"(true, false or "raw")",
              .set = set_template,
              .get = get_template,
              .schema = [] { return Json{{"enum", Json::array({true, false, "raw", nullptr})}}; }});
    top_.add("thinking", config.thinking, "Whether the chat template has thinking on.");
    top_.add("system", config.system, Choices{}, "A system turn, which a row's own overrides.");
    top_.add("history", config.history, Choices{"gold", "own", "none"},
             "What a dialogue keeps of a turn: the gold answer, the model's own, or nothing.");
    top_.add("recompress", config.recompress,
             "Whether a press cuts back to its budget before each later turn of a dialogue.");
  }

  void declare_execution(Config& config) {
    top_.add("seed", config.seed, at_least(0), "Seeds the samples, the presses and sampling.");
    add_object("sampling", sampling_, "How answers are drawn; greedy by default.");
    top_.add("diagnostics", config.diagnostics, Choices{"kl", "attention_loss"},
             "Further metrics of each answer.");
    top_.add(device_entry(config.machine.device));
    top_.add("dtype", config.machine.dtype, dtype_names(), "The type of weights and cache.");
    top_.add("threads", config.machine.threads, kThreadRange,
             "The number of CPU threads. 0 uses every core.");
    add_object("engine", engine_, "How cells are run, which changes results only by rounding.");
  }

  std::string schema_link_;
  Params sampling_;
  Params engine_;
  Params top_;
};

std::vector<tasks::ConfiguredTask> read_tasks(const Json& tasks, const fs::path& folder) {
  const Json list = tasks.is_array() ? tasks : Json::array({tasks});
  if (list.empty()) throw InputError("tasks must hold at least one task");
  std::vector<tasks::ConfiguredTask> configured;
  for (const Json& task : list) {
    at_place(fmt::format("tasks[{}]", configured.size()),
             [&] { configured.emplace_back(task, folder); });
  }
  return configured;
}

// A name that is not a path, either beside the config or in the working folder, is a hub name.
std::string locate_model(const std::string& name, const fs::path& folder) {
  if (name.empty()) throw InputError("model must not be empty");
  for (const fs::path& path : {resolve_path(folder, name), fs::path(name)}) {
    std::error_code ignored;
    if (fs::exists(path, ignored)) return fs::absolute(path).lexically_normal().string();
  }
  return name;
}

// The paths in the config of a results.json start at the results folder. This finds them there even
// if the config has been copied to another folder.
Json with_inputs_found(Json document, const fs::path& folder) {
  if (!document.contains("output") || !document["output"].is_string()) return document;
  const fs::path output = document["output"].get<std::string>();
  results::change_input_paths(document, [&](const std::string& path) {
    std::error_code absent;
    if (fs::exists(resolve_path(folder, path), absent)) return path;
    const fs::path stored = fs::weakly_canonical(resolve_path(output, path).parent_path(), absent) /
                            fs::path(path).filename();
    return !absent && fs::exists(stored, absent) ? stored.string() : path;
  });
  return document;
}

// Says where a task's key belongs if it is put at the top of the config, which has no such keys.
void refuse_task_keys(const Json& document, const std::string& file) {
  for (const tasks::TaskType& type : tasks::task_types()) {
    const std::unique_ptr<tasks::Task> task = type.make();
    Params params;
    task->declare(params);
    for (const Params::Entry& entry : params.entries()) {
      if (!document.contains(entry.name)) continue;
      throw InputError(R"({0}: unknown key "{1}"; it belongs in a task, as tasks.0.{1})", file,
                       entry.name);
    }
  }
}

void check_recompresses(const StudyCell& cell) {
  if (!cell.is_pressed() || !cell.cell.press.takes_budget) return;
  if (cell.cell.press.press->parts().key_channels == 1) return;
  throw InputError("{}: {} drops channels of its keys, and recompress cannot cut such a cache",
                   cell.place, cell.spec);
}

void check_values(const Config& config) {
  if (config.protocols.empty()) throw InputError("protocol must hold at least one protocol");
  if (config.output.empty()) throw InputError("output must not be empty");
  if (config.precision == 0)
    throw InputError("precision must be above 0; leave it out to take every sample");
  const engine::Sampling& sampling = config.sampling;
  if (sampling.top_p == 0) throw InputError("sampling: top_p must be above 0");
  if (sampling.temperature == 0 &&
      (config.repeats > 1 || sampling.top_p < 1 || sampling.top_k > 0)) {
    throw InputError("sampling: repeats, top_p and top_k need a temperature above 0");
  }
}

}  // namespace

Choices dtype_names() { return {"auto", "float32", "bfloat16"}; }

Choices gpu_kernel_names() { return {"auto", "aten", "own"}; }

engine::EngineOptions Config::engine_options() const {
  return {.share = share,
          .prefill_chunk = prefill_chunk,
          .memory_limit = memory_limit,
          .seed = static_cast<uint64_t>(seed),
          .sampling = sampling,
          .kl = std::ranges::count(diagnostics, "kl") > 0,
          .attention_loss = std::ranges::count(diagnostics, "attention_loss") > 0};
}

Config parse_config(const Json& written, const fs::path& file) {
  const fs::path folder = fs::absolute(file).parent_path();
  const Json document = with_inputs_found(written, folder);
  Config config;
  config.file = file.string();
  config.output = ("results" / file.stem()).string();
  refuse_task_keys(document, config.file);
  Declarations(config).apply(config.file, document);
  drop_repeated(config.protocols);
  drop_repeated(config.diagnostics);
  at_place(config.file, [&] {
    check_values(config);
    config.model.name = locate_model(config.model.name, folder);
    if (document.contains("presses")) config.presses = read_presses(document["presses"], folder);
    config.cells = plan_cells(config.presses, config.budgets);
    if (config.recompress) std::ranges::for_each(config.cells, check_recompresses);
    config.tasks = read_tasks(document["tasks"], folder);
  });
  return config;
}

void resolve_machine(Config& config) {
  at_place(config.file, [&] { config.machine = model::resolve_options(config.machine); });
}

Json resolved_config(Config config) {
  Json values = Declarations(config).top().values();
  values.erase("$schema");
  return values;
}

Json config_schema() {
  Config config;
  Json schema{{"$schema", "https://json-schema.org/draft/2020-12/schema"},
              {"title", "kvbench config"}};
  schema.update(Declarations(config).top().schema());
  return schema;
}

}  // namespace kvbench::run
