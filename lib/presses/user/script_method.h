#pragma once

#include <map>

#include "base/errors.h"
#include "presses/core/parts.h"
#include "presses/user/python_link.h"

namespace kvbench::presses {

// One call of a script's part, such as score or evict.
struct PartCall {
  std::string part;
  int64_t layer = 0;
  int64_t layers = 1;
  std::vector<int64_t> shape;  // [heads, tokens], or for select_layers [layers, heads, tokens]
  uint64_t seed = 0;
  PythonInputs inputs;
};

// A method that Python has loaded. docs/scripts.md lists its parts and their inputs.
class ScriptMethod {
 public:
  // `loaded` is Python's reply to the request "load". `name` is what messages call the script.
  ScriptMethod(std::string name, const Json& loaded);

  [[nodiscard]] int64_t id() const { return id_; }
  [[nodiscard]] bool has(const std::string& part) const { return parts_.contains(part); }
  // The inputs that the part names. One that the method lacks has none.
  [[nodiscard]] std::vector<std::string> inputs_of(const std::string& part) const;
  [[nodiscard]] bool takes(const std::string& part, const std::string& input) const;
  [[nodiscard]] bool any_part_takes(const std::string& input) const;

  // The tensors that the part returns, which Python has checked. Throws as ask_python does.
  [[nodiscard]] std::vector<Tensor> call(const PartCall& call) const;
  // A fault of what the part has returned, placed at its `return`.
  [[nodiscard]] RunError in_result(const std::string& part, std::string_view cause) const;

 private:
  struct Part {
    std::vector<std::string> inputs;
    std::string place;
  };

  std::string name_;
  int64_t id_;
  std::map<std::string, Part> parts_;
};

// The inputs `budget` and `ratio` for a context of that many tokens.
Json budget_input(const std::string& name, const Budget& budget, int64_t tokens);

// A call whose inputs come from the layer. The view and the budget must outlive it.
PartCall call_on_layer(std::string part, LayerView& layer, WatchedBudget budget, uint64_t seed);

}  // namespace kvbench::presses
