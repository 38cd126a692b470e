#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "model/manifest.h"
#include "text/framing.h"
#include "text/tokenizer.h"

namespace kvbench::model {

// A warning that the model's files ask for something that kvbench does not do.
struct ModelWarning {
  std::string text;
  int64_t beyond_positions = 0;  // it concerns only sequences that are longer than this
  bool greedy_only = false;      // it does not concern a run that has chosen its own sampling
};

// Everything in a model's .pt file but the weights, so it opens quickly. Copies share a tokenizer.
class Bundle {
 public:
  // Checks the tokenizer against the bundle's probes. Throws InputError if the file is missing,
  // truncated, damaged, foreign or of an unknown format version.
  explicit Bundle(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] const text::Tokenizer& tokenizer() const { return *tokenizer_; }
  [[nodiscard]] const text::Framing& framing(bool chat_template, bool thinking) const {
    return chat_format_.select(chat_template, thinking);
  }
  [[nodiscard]] bool has_chat_template() const { return chat_format_.chat.has_value(); }
  [[nodiscard]] const LogitsProbe& logits_probe() const { return logits_probe_; }
  // The warnings that apply to a run whose longest sequence has this many positions.
  [[nodiscard]] std::vector<std::string> warnings(int64_t positions, bool is_greedy = true) const;

 private:
  std::filesystem::path path_;
  Manifest manifest_;
  std::shared_ptr<const text::Tokenizer> tokenizer_;
  text::ChatFormat chat_format_;
  LogitsProbe logits_probe_;
  std::vector<ModelWarning> warnings_;
};

}  // namespace kvbench::model
