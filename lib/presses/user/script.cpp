#include "base/hash.h"
#include "base/io/files.h"
#include "presses/user/score_script.h"
#include "presses/user/script_guard.h"

namespace kvbench::presses {
namespace {

constexpr size_t kLargestScript = size_t{64} << 10U;

std::function<bool(const std::filesystem::path&)>& guard() {
  static std::function<bool(const std::filesystem::path&)> allows;
  return allows;
}

// A script that does not compile is still a press, so that a study's other cells can finish.
struct ScriptPress : Scorer {
  PressFile path;
  std::unique_ptr<ScoreScript> script;
  std::string error = "the script may not run";  // why there is none

  void declare(PressParams& params) override {
    const auto compile = [this](const std::filesystem::path& file) {
      const std::string text = read_text(file, kLargestScript);
      try {
        if (!guard() || guard()(file)) script = std::make_unique<ScoreScript>(file.string(), text);
      } catch (const RunError& cause) {
        error = cause.what();
      }
      Hasher hasher;
      hasher.add(text);
      if (script) script->hash_literal_files(hasher);
      return hasher.value();
    };
    params.add_file("path", path, compile, "A file that defines score(...) in TorchScript.");
    params.require();
    if (script) {
      script->declare(params);
    } else if (!path.location.empty()) {
      params.add_any_others();
    }
  }

  void validate() const override {
    if (!path.exists()) throw InputError("{}: no such file", path.location);
    if (script) script->validate();
  }

  [[nodiscard]] std::string fault() const override { return script ? "" : error; }
  [[nodiscard]] std::string warning() const override { return fault(); }
  [[nodiscard]] Inputs reads() const override {
    return {.queries = script && script->reads_queries(),
            .hidden = script && script->reads_hidden()};
  }

  Scores score(LayerView& layer, WatchedBudget /*budget*/) const override {
    if (!script) throw RunError("{}", error);
    return script->score(layer, layer.random(*this).next());
  }
};

const RegisterPress<ScriptPress> kScriptPress{
    {.name = "script",
     .summary = "Keeps what your own score(...) function ranks highest. Its further arguments "
                "become parameters.",
     .source = "docs/scripts.md",
     .example = "script(path=examples/snapkv.py)"}};

}  // namespace

ScriptGuard::ScriptGuard(std::function<bool(const std::filesystem::path&)> allows) {
  guard() = std::move(allows);
}

ScriptGuard::~ScriptGuard() { guard() = nullptr; }

}  // namespace kvbench::presses
