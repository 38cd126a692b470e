#pragma once

#include "base/hash.h"
#include "model/script.h"
#include "presses/registry/registry.h"

namespace kvbench::presses {

// A user's `score` function, bound to a layer's tensors and to parameters by its arguments' names.
// Faults of the script are RunErrors "file:line: cause".
class ScoreScript {
 public:
  ScoreScript(const std::string& file, const std::string& text);

  // Adds the content of the files whose names stand in the script's text.
  void hash_literal_files(Hasher& hasher);
  // Adds a parameter for each argument that is no input. A text that is not one word names a file.
  void declare(PressParams& params);
  // Throws InputError if a parameter has no value, or a file that is read is in no hash.
  void validate() const;

  [[nodiscard]] bool reads_hidden() const;
  [[nodiscard]] bool reads_queries() const;
  [[nodiscard]] Scores score(LayerView& layer, uint64_t seed) const;

 private:
  using Parameter = std::variant<std::optional<int64_t>, std::optional<double>, std::optional<bool>,
                                 std::optional<std::string>>;

  // False if the argument names no file.
  bool declare_file(const model::Script::Argument& argument, PressParams& params);

  std::filesystem::path folder_;
  model::Script script_;
  std::map<std::string, Parameter> parameters_;
  std::map<std::string, PressFile> files_;  // by parameter
  std::vector<std::string> hashed_files_;
};

}  // namespace kvbench::presses
