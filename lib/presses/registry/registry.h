#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>

#include "base/params.h"
#include "presses/core/scorer.h"
#include "presses/registry/rules.h"

namespace kvbench::presses {

// Parameters that may themselves be presses.
class PressParams : public Params {
 public:
  PressParams() = default;
  // For the press `name` with these arguments, whose paths start at `folder`.
  PressParams(std::string name, const Json& arguments, std::filesystem::path folder)
      : name_(std::move(name)), arguments_(&arguments), folder_(std::move(folder)) {}

  // A field that is null when added must be given, unless it is `optional`.
  void add_press(std::string_view name, PressPtr& field, std::string_view help,
                 bool optional = false);
  void add_scorer(std::string_view name, ScorerPtr& field, std::string_view help);
  void add_presses(std::string_view name, std::vector<PressPtr>& field, std::string_view help);
  // The value is either one of `words` or a scorer. By default it is neither.
  void add_word_or_scorer(std::string_view name, std::string& word, const Choices& words,
                          ScorerPtr& scorer, std::string_view help);
  // Either one of `words`, or a list. A word is stored as a list of one.
  using WordOrList = std::vector<std::variant<std::string, double>>;
  void add_word_or_list(std::string_view name, WordOrList& field, const Choices& words,
                        std::string_view items, std::string_view help);

  // If the file exists, `read` gives a hash of its content, or throws InputError. It is called at
  // once, so that the file can decide which other parameters there are.
  void add_file(std::string_view name, PressFile& field,
                const std::function<uint64_t(const std::filesystem::path&)>& read,
                std::string_view help);
  // The argument, named or positional, for the parameter that is added next. It is null if none is
  // given.
  [[nodiscard]] Json next_argument(std::string_view name) const;
  // What is given under that name, or else null.
  [[nodiscard]] Json named_argument(std::string_view name) const;
  // Accepts all remaining arguments, for a press that does not know its own parameters.
  void add_any_others();

  // Sets the parameters of `press`, which declared them, and names it.
  void configure(Press& press);

 private:
  std::string name_;
  const Json* arguments_ = nullptr;
  std::filesystem::path folder_;
  std::vector<const PressFile*> files_;
  std::map<std::string, std::function<std::vector<const Press*>()>> inner_;  // by parameter
};

struct PressInfo {
  std::string name;
  std::string summary;
  std::string source;
  std::vector<std::string> departures{};  // how it differs from kvpress, or else from its source
  std::string warning{};                  // shown whenever the press is used
  int64_t revision = 1;                   // raise it when a correction changes results
  // A call, if the bare name is not valid or would evict nothing from 300 tokens.
  std::string example{};
  Waivers waives{};
  std::string keeps_fewer{};  // why it may stay well below its budget, if it may
  // Raise it when a correction changes results only on models that have unpressed layers.
  int64_t revision_on_unpressed = 1;
  std::function<std::unique_ptr<Press>()> create{};
};

std::map<std::string, PressInfo>& press_registry();

// Builds a press from a call, such as "snapkv(window_size=32)", or an object with "name".
// Paths start at `folder`.
PressPtr make_press(const Json& spec, const std::filesystem::path& folder = {});
PressPtr make_press_from_call(std::string_view call);
ScorerPtr make_scorer_from_call(std::string_view call);

// A press's file ends with a constant of this type.
template <typename T>
struct RegisterPress {
  explicit RegisterPress(PressInfo info) {
    info.create = [] { return std::make_unique<T>(); };
    const std::string name = info.name;
    press_registry().emplace(name, std::move(info));
  }
};

}  // namespace kvbench::presses
