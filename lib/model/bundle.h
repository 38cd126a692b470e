#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "model/manifest.h"
#include "text/chat.h"
#include "text/tokenizer.h"

namespace kvbench {

constexpr int64_t kBundleFormatVersion = 1;

// Everything in a model's .pt file but the weights, so it opens quickly. Copies share a tokenizer.
class Bundle {
 public:
  // Checks the tokenizer against the bundle's probes. Throws InputError if the file is missing,
  // truncated, foreign or of another format version.
  explicit Bundle(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return *tokenizer_; }
  [[nodiscard]] const Framing& framing(bool chat_template, bool thinking) const {
    return chat_format_.select(chat_template, thinking);
  }
  [[nodiscard]] bool has_chat_template() const { return chat_format_.chat.has_value(); }
  [[nodiscard]] const LogitsProbe& logits_probe() const { return logits_probe_; }

 private:
  std::filesystem::path path_;
  Manifest manifest_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  ChatFormat chat_format_;
  LogitsProbe logits_probe_;
};

}  // namespace kvbench
