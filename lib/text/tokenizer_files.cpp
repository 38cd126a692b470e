#include "text/tokenizer_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/utf8.h"
#include "text/bpe_tokenizer.h"
#include "text/nfc.h"
#include "text/sentencepiece.h"

namespace kvbench::text {
namespace {

// Our usual Json keeps its keys in a list, which would take quadratic time over a vocabulary.
using Node = nlohmann::json;

constexpr int64_t kMostIds = 1 << 22;
constexpr size_t kMostSteps = 16;
constexpr size_t kMostGrowth = 64;
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The member, or null.
const Node& member(const Node& node, std::string_view key) {
  static const Node absent;
  const auto found = node.find(key);
  return found == node.end() ? absent : *found;
}

const std::string& text(const Node& node, std::string_view key) {
  const Node& value = member(node, key);
  if (!value.is_string()) throw InputError("\"{}\" must be a string", key);
  return value.get_ref<const std::string&>();
}

const std::string& nonempty_text(const Node& node, std::string_view key) {
  if (text(node, key).empty()) throw InputError("\"{}\" must not be empty", key);
  return text(node, key);
}

bool flag(const Node& node, std::string_view key, bool fallback = false) {
  const Node& value = member(node, key);
  return value.is_null() ? fallback : value.get<bool>();
}

Token token_id(const Node& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() >= kMostIds) {
    throw InputError("a token's id must be an integer from 0 to {}", kMostIds - 1);
  }
  return value.get<Token>();
}

[[noreturn]] void refuse(std::string_view kind, std::string_view name) {
  throw InputError("the {} \"{}\" is not supported", kind, name);
}

// A step, or the steps of a Sequence and of those within it.
std::vector<const Node*> steps_of(const Node& root, std::string_view list_key) {
  std::vector<const Node*> steps;
  for (std::vector<const Node*> pending{&root}; !pending.empty();) {
    const Node* step = pending.back();
    pending.pop_back();
    if (step->is_null()) continue;
    if (text(*step, "type") != "Sequence") {
      steps.push_back(step);
      continue;
    }
    const Node& list = step->at(list_key);
    for (size_t index = list.size(); index > 0; --index) pending.push_back(&list.at(index - 1));
  }
  if (steps.size() > kMostSteps) throw InputError("there are over {} {}", kMostSteps, list_key);
  return steps;
}

const std::string& replaced_text(const Node& step) {
  if (member(step, "pattern").contains("Regex")) refuse("pattern of Replace", "Regex");
  return nonempty_text(member(step, "pattern"), "String");
}

Prepend prepend_scheme(const Node& step) {
  if (!flag(step, "add_prefix_space", true)) return Prepend::kNever;
  if (!step.contains("prepend_scheme")) return Prepend::kAlways;
  const std::string& scheme = text(step, "prepend_scheme");
  if (scheme == "always") return Prepend::kAlways;
  if (scheme == "first") return Prepend::kFirst;
  if (scheme == "never") return Prepend::kNever;
  refuse("prepend_scheme", scheme);
}

std::vector<AddedToken> read_added_tokens(const Node& root) {
  std::vector<AddedToken> tokens;
  for (const Node& token : member(root, "added_tokens")) {
    if (flag(token, "single_word")) refuse("added-token option", "single_word");
    tokens.push_back({.id = token_id(member(token, "id")),
                      .content = text(token, "content"),
                      .special = flag(token, "special"),
                      .normalized = flag(token, "normalized"),
                      .strips_left = flag(token, "lstrip"),
                      .strips_right = flag(token, "rstrip")});
  }
  return tokens;
}

std::vector<Normalizer> read_normalizers(const std::vector<const Node*>& steps) {
  std::vector<Normalizer> normalizers;
  size_t growth = 1;  // the most that one character can grow by
  for (const Node* step : steps) {
    const std::string& type = text(*step, "type");
    if (type == "NFC") {
      normalizers.emplace_back(to_nfc);
    } else if (type == "Prepend") {
      normalizers.push_back(prepend_normalizer(text(*step, "prepend")));
      growth += text(*step, "prepend").size();
    } else if (type == "Replace") {
      normalizers.push_back(replace_normalizer(replaced_text(*step), text(*step, "content")));
      growth *= std::max<size_t>(1, text(*step, "content").size());
    } else {
      refuse("normalizer", type);
    }
    if (growth > kMostGrowth) {
      throw InputError("the normalizers can make text over {} times as long", kMostGrowth);
    }
  }
  return normalizers;
}

Words split_behavior(const Node& step) {
  const std::string& behavior = text(step, "behavior");
  const bool inverts = flag(step, "invert");
  if (behavior == "Isolated") return Words::kGapsAndMatches;
  if (behavior == "Removed") return inverts ? Words::kMatches : Words::kGaps;
  if (behavior == "MergedWithPrevious" && !inverts) return Words::kGapsWithMatch;
  refuse(inverts ? "inverted Split behavior" : "Split behavior", behavior);
}

Splitter read_split(const Node& step) {
  const Words words = split_behavior(step);
  const Node& pattern = member(step, "pattern");
  return pattern_splitter(pattern.contains("String")
                              ? Pattern::literal(nonempty_text(pattern, "String"))
                              : Pattern::regex(text(pattern, "Regex")),
                          words);
}

const std::string& metaspace_marker(const Node& step) {
  std::string_view rest = nonempty_text(step, "replacement");
  pop_code_point(rest);
  if (!rest.empty()) throw InputError(R"("replacement" must be one character)");
  return text(step, "replacement");
}

void add_pre_tokenizer(const Node& step, PipelineSpec& spec) {
  const std::string& type = text(step, "type");
  if (spec.model.byte_level) refuse("pre-tokenizer", type + " after ByteLevel");
  if (type == "Split") {
    spec.splitters.push_back(read_split(step));
  } else if (type == "Digits") {
    const bool individual = flag(step, "individual_digits");
    spec.splitters.push_back(pattern_splitter(Pattern::regex(individual ? "\\p{N}" : "\\p{N}+")));
  } else if (type == "Metaspace") {
    spec.splitters.push_back(metaspace_splitter(metaspace_marker(step), prepend_scheme(step),
                                                flag(step, "split", true)));
  } else if (type == "ByteLevel") {
    if (flag(step, "add_prefix_space")) spec.splitters.push_back(prefix_space_splitter());
    if (flag(step, "use_regex", true)) {
      spec.splitters.push_back(pattern_splitter(Pattern::regex(kGpt2Words)));
    }
    spec.model.byte_level = true;
  } else {
    refuse("pre-tokenizer", type);
  }
}

std::pair<std::string, std::string> read_merge(const Node& merge) {
  if (!merge.is_string()) return {merge.at(0).get<std::string>(), merge.at(1).get<std::string>()};
  const auto& pair = merge.get_ref<const std::string&>();
  const size_t space = pair.find(' ');
  if (space == std::string::npos) throw InputError("the merge \"{}\" is not a pair", pair);
  return {pair.substr(0, space), pair.substr(space + 1)};
}

void read_model(const Node& model, BpeSpec& spec) {
  if (text(model, "type") != "BPE") refuse("model", text(model, "type"));
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Node& value = member(model, option);
    if (!value.is_null() && value != 0 && value != Node("")) refuse("BPE option", option);
  }
  if (!member(model, "unk_token").is_null()) spec.unknown = text(model, "unk_token");
  spec.byte_fallback = flag(model, "byte_fallback");
  if (spec.byte_fallback && spec.byte_level) refuse("BPE option", "byte_fallback after ByteLevel");
  spec.fuse_unknown = flag(model, "fuse_unk");
  spec.ignore_merges = flag(model, "ignore_merges");
  for (const auto& [entry, id] : model.at("vocab").get_ref<const Node::object_t&>()) {
    spec.vocabulary.emplace_back(entry, token_id(id));
  }
  for (const Node& merge : model.at("merges")) spec.merges.push_back(read_merge(merge));
}

DecoderSpec read_decoder(const std::vector<const Node*>& steps) {
  if (steps.empty()) throw InputError("a tokenizer without a decoder is not supported");
  const Node& first = *steps.front();
  if (steps.size() == 1 && text(first, "type") == "ByteLevel") return {.byte_level = true};
  if (steps.size() == 1 && text(first, "type") == "Metaspace") {
    return {.marker = metaspace_marker(first),
            .unmarked = " ",
            .drops_first_markers = prepend_scheme(first) != Prepend::kNever};
  }
  // Otherwise it is Llama 2's sequence, or a part of it.
  auto next = steps.begin();
  const auto take = [&](std::string_view type) {
    return next != steps.end() && text(**next, "type") == type ? *next++ : nullptr;
  };
  DecoderSpec decoder;
  if (const Node* replace = take("Replace")) {
    decoder.marker = replaced_text(*replace);
    decoder.unmarked = text(*replace, "content");
  }
  decoder.byte_fallback = take("ByteFallback") != nullptr;
  if (const Node* strip = take("Fuse") != nullptr ? take("Strip") : nullptr) {
    if (strip->at("stop") != 0) refuse("Strip option", "stop");
    decoder.stripped = nonempty_text(*strip, "content");
    if (!strip->at("start").is_number_unsigned()) throw InputError(R"("start" must be a count)");
    decoder.strip_count = strip->at("start").get<int64_t>();
  }
  if (next != steps.end()) refuse("decoder step", text(**next, "type"));
  return decoder;
}

PipelineSpec read_pipeline(const Node& root) {
  PipelineSpec spec{.added_tokens = read_added_tokens(root)};
  spec.normalizers = read_normalizers(steps_of(member(root, "normalizer"), "normalizers"));
  for (const Node* step : steps_of(member(root, "pre_tokenizer"), "pretokenizers")) {
    add_pre_tokenizer(*step, spec);
  }
  read_model(root.at("model"), spec.model);
  spec.decoder = read_decoder(steps_of(member(root, "decoder"), "decoders"));
  return spec;
}

template <typename Make>
std::unique_ptr<Tokenizer> from_file(std::string_view name, const Make& make) {
  try {
    return make();
  } catch (const InputError& error) {
    throw InputError("{}: {}", name, error.what());
  } catch (const Node::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.KIND] cause"
    throw InputError("{}: {}", name, message.substr(message.find(' ') + 1, 200));
  }
}

}  // namespace

std::unique_ptr<Tokenizer> parse_tokenizer_json(std::string_view json) {
  return from_file("tokenizer.json",
                   [&] { return make_bpe_tokenizer(read_pipeline(Node::parse(json))); });
}

std::unique_ptr<Tokenizer> parse_sentencepiece(std::string_view model, std::string_view settings) {
  return from_file("tokenizer.model", [&] {
    const Node root = Node::parse(settings);
    return make_sentencepiece_tokenizer(model, read_added_tokens(root),
                                        flag(root, "prefix_after_added_token"));
  });
}

}  // namespace kvbench::text
