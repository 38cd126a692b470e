#include "base/hash.h"
#include "base/io/files.h"
#include "presses/user/script_guard.h"
#include "presses/user/script_parameters.h"
#include "presses/user/scripted_press.h"

namespace kvbench::presses {
namespace {

constexpr size_t kLargestScript = size_t{1} << 20U;
constexpr std::string_view kEntryHelp =
    "The function or class to run. It may be left out if the file has only one method.";

std::function<bool(const std::filesystem::path&)>& guard() {
  static std::function<bool(const std::filesystem::path&)> allows;
  return allows;
}

// The text of a script's file. It is null for a module, and for an object of a Python session.
Json text_of_script(const std::filesystem::path& path) {
  std::error_code ignored;
  if (path.is_absolute() && exists(path, ignored)) return read_text(path, kLargestScript);
  if (path.extension() == ".py") throw InputError("{}: no such file", path.string());
  return {};
}

// A script that cannot be loaded is bad input, which stops a study before the model is loaded.
Json ask_about_script(const std::filesystem::path& path, const Json& request) {
  try {
    return ask_python(path.filename(), request).value;
  } catch (const RunError& error) {
    throw InputError("{}", error.what());
  }
}

class ScriptPress : public ScriptedPress {
 public:
  void declare(PressParams& params) override {
    const Json written = params.next_argument("path");
    // The hash is made in normalize(), since the script's imports count too.
    params.add_file(
        "path", path_, [](const std::filesystem::path&) { return uint64_t{0}; },
        "A Python file, or the name of an installed module.");
    params.require();
    if (path_.location.empty()) {
      params.add("entry", entry_, Choices{}, kEntryHelp);
      return;
    }
    // A checkout of kvpress beside the config must not hide the module of that name.
    std::error_code ignored;
    if (std::filesystem::is_directory(path_.location, ignored)) path_ = {call_text(written), ""};
    text_ = text_of_script(path_.location);
    if (is_allowed()) {
      load(params);
    } else {
      params.add_any_others();
    }
  }

  void normalize() override {
    Hasher hasher;
    if (text_.is_string()) hasher.add(text_.get_ref<const std::string&>());
    if (method_) configure(hasher);
    path_.hash = hasher.hex().substr(0, 8);
  }

  void validate() const override {
    if (!method_) return;
    if (!inner_press_ && !inner_scorer_ && !chooses_itself() && !method_->has("evict")) {
      throw InputError("press is required, since the script does not choose entries itself");
    }
    const Parts inner = inner_press_ ? inner_press_->parts() : Parts{};
    if (inner.policy || inner.store_bits || inner.low_rank) {
      throw InputError("press {} must only choose entries of the context", inner_press_->spec());
    }
  }

  [[nodiscard]] std::string warning() const override { return warning_; }

 private:
  [[nodiscard]] bool is_allowed() const {
    try {
      return !guard() || guard()(path_.location);
    } catch (const InputError& error) {
      throw InputError("script: path {}", error.what());
    }
  }

  void load(PressParams& params) {
    const std::filesystem::path path = path_.location;
    const Json entry = params.named_argument("entry");
    const Json loaded = ask_about_script(path, {{"op", "load"},
                                                {"path", path_.location},
                                                {"text", text_},
                                                {"entry", entry.is_string() ? entry : Json()}});
    method_.emplace(path.filename(), loaded);
    is_class_ = loaded.at("is_class").get<bool>();
    literal_files_ = loaded.at("literal_files").get<std::vector<std::string>>();
    // If it is left out, the arguments that follow the path are the script's own.
    if (!entry.is_null() && loaded.at("takes_entry").get<bool>()) {
      params.add("entry", entry_, Choices{}, kEntryHelp);
    }
    if (method_->any_part_takes("scores") && !method_->has("score")) {
      params.add_scorer("press", inner_scorer_, "The script takes scores, and this gives them.");
    } else if (!chooses_itself()) {
      params.add_press("press", inner_press_, "This chooses the entries.", /*optional=*/true);
    }
    parameters_.declare(loaded.at("parameters"), path.parent_path(), params);
  }

  // Gives the method its parameters, and adds all that it has read or imported to the hash.
  void configure(Hasher& hasher) {
    try {
      parameters_.validate(/*takes_any_text=*/is_class_);
    } catch (const InputError& error) {
      throw InputError("script: {}", error.what());
    }
    std::vector<std::string> files = parameters_.files();
    for (const std::string& file : literal_files_) {
      if (std::error_code ignored; !std::filesystem::exists(file, ignored)) continue;
      hasher.add(hash_of_file(file));
      files.push_back(file);
    }
    const Json values{{"parameters", parameters_.values()}, {"files", files}};
    const Json reply = ask_about_script(
        path_.location, {{"op", "configure"}, {"method", method_->id()}, {"values", values}});
    const auto digest = reply.at("digest").get<std::string>();
    if (!digest.empty()) hasher.add(digest);
    warning_ = reply.at("warning").get<std::string>();
  }

  PressFile path_;
  std::optional<std::string> entry_;
  Json text_;
  ScriptParameters parameters_;
  bool is_class_ = false;
  std::vector<std::string> literal_files_;
  std::string warning_;
};

const RegisterPress<ScriptPress> kScriptPress{
    {.name = "script",
     .summary = "Runs your own method in Python, or a press that was written for kvpress. The "
                "method's further arguments become parameters.",
     .source = "docs/scripts.md",
     .example = "script(path=examples/snapkv.py)"}};

}  // namespace

ScriptGuard::ScriptGuard(std::function<bool(const std::filesystem::path&)> allows) {
  guard() = std::move(allows);
}

ScriptGuard::~ScriptGuard() { guard() = nullptr; }

ScriptCode find_script(const std::filesystem::path& path) {
  const Json found = ask_about_script(
      path, {{"op", "find"}, {"path", path.string()}, {"text", text_of_script(path)}});
  return {found.at("file").get<std::string>(), found.at("imports").get<std::string>()};
}

}  // namespace kvbench::presses
