// fuzz_parsers PARSER ROUNDS SEED [TOKENIZER_MODEL]: gives a parser mutations of a few valid
// inputs. It may accept one or throw InputError. Anything else ends the program, and leaves the
// input in a file.
#include <algorithm>
#include <cctype>
#include <fstream>
#include <functional>
#include <set>

#include "base/json.h"
#include "base/json_input.h"
#include "base/random.h"
#include "base/table/literal.h"
#include "base/table/table_file.h"
#include "base/utf8.h"
#include "presses/registry/call_parser.h"
#include "support/scratch.h"
#include "text/tokenizer_files.h"

namespace kvbench {
namespace {

using Texts = std::vector<std::string>;

struct Target {
  Texts inputs;
  std::function<void(const std::string&)> parse;
};

constexpr const char* kByteLevelTokenizer = R"x({
  "added_tokens": [{"id": 6, "content": "<s>", "special": true, "lstrip": true, "rstrip": false}],
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": "\\p{L}+|\\s+(?!\\S)"}, "behavior": "Isolated",
     "invert": false},
    {"type": "Digits", "individual_digits": true},
    {"type": "ByteLevel", "add_prefix_space": true, "use_regex": false}]},
  "model": {"type": "BPE", "ignore_merges": true, "merges": ["a b", ["Ġ", "ab"]],
            "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "1": 5}},
  "decoder": {"type": "ByteLevel"}})x";

constexpr const char* kFallbackTokenizer = R"({
  "added_tokens": [{"id": 7, "content": "<s>", "normalized": true, "rstrip": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
  "model": {"type": "BPE", "unk_token": "?", "fuse_unk": true, "byte_fallback": true,
            "vocab": {"?": 0, "a": 1, "b": 2, "▁": 3, "▁a": 4, "<0xC3>": 5, "<0xA9>": 6},
            "merges": ["▁ a"]},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})";

// Pieces that mean something to one of the parsers.
const Texts kPieces = Json::parse(R"x(["\"", "'", "\\", "\\u", "\\ud83d", "\\x", "\\U", ",", ";",
    "\t", "\n", "\r", " ", "(", ")", "[", "]", "{", "}", ":", "=", "...", "-", "1e999", "nan", "é",
    "\ufeff", "\u0000", "9999999999999999999", "\"\"", "[[[[[[[["])x");

// File systems flush a file that is overwritten, which would take longer than the parsing.
void write_anew(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::remove(path);
  std::ofstream(path) << text;
}

const auto& pick(const auto& items, Random& random) {
  return items[random.below(std::ssize(items))];
}

std::string with_other_bytes(std::string text, Random& random) {
  const auto place = [&] { return random.below(std::ssize(text) + 1); };
  const int64_t at = place();
  const int64_t count = 1 + random.below(8);
  switch (random.below(5)) {
    case 0:
      return text.erase(at, count);
    case 1:
      return text.insert(at, text.substr(place(), 4 * count));
    case 2:
      return text.replace(at, 1, 1, static_cast<char>(random.below(256)));
    case 3:
      return random.below(4) == 0 ? text.erase(at) : text.replace(at, 1, pick(kPieces, random));
    default:
      return text.insert(at, pick(kPieces, random));
  }
}

// Other bytes rarely leave JSON valid, so they would not reach what reads it.
std::string with_other_value(Json root, Random& random) {
  static const Json kValues = Json::parse(
      R"x([null, true, false, 0, 1, -1, 7, 0.5, 1e300, 4194304, 9223372036854775807, "", " ", "<0x>",
      "(", "a*", "\\K", "(?=a\\K)", "\\C", "(a|a)+$", "Removed", "MergedWithPrevious", "never", [], {}])x");
  std::vector<Json*> nodes{&root};
  for (size_t next = 0; next < nodes.size(); ++next) {
    if (!nodes[next]->is_structured()) continue;
    for (Json& child : *nodes[next]) nodes.push_back(&child);
  }
  Json value = random.below(2) == 0 ? pick(kValues, random) : *pick(nodes, random);
  Json& node = *pick(nodes, random);
  if (node.is_array() && random.below(2) == 0) {
    node.push_back(std::move(value));
  } else if (node.is_string() && random.below(3) == 0) {
    node = with_other_bytes(node.get<std::string>(), random);
  } else {
    node = std::move(value);
  }
  return dump_json(root);
}

std::string mutated(std::string text, Random& random) {
  for (int64_t left = 1 + random.below(3); left > 0; --left) {
    const bool by_value = text.starts_with('{') && random.below(8) > 0 && Json::accept(text);
    text = by_value ? with_other_value(Json::parse(text), random) : with_other_bytes(text, random);
  }
  return text;
}

void use(const text::Tokenizer& tokenizer) {
  for (const char* text : {"", " ab a<s> é 12\n中e\u0301  ", "<s>aaaa"}) {
    Tokens tokens = tokenizer.encode(text);
    tokens.insert(tokens.end(), {5, -1, 4, 6, 7, 1 << 22});
    if (find_invalid_utf8(tokenizer.decode(tokens))) throw RunError("decoded text is not UTF-8");
    for (const Token token : tokens) static_cast<void>(tokenizer.piece(token));
  }
}

void read_table(const std::filesystem::path& path, const std::string& text, bool lenient) {
  write_anew(path, text);
  const TableFile table(path, {.columns = {"a", "b"}, .allow_stray_bytes = lenient});
  table.scan([&](const Row& row, const RowPlace& place) {
    const Texts first = row.texts("a");
    table.revisit(place, [&](const Row& again) {
      if (again.texts("a") != first) throw RunError("a row reads differently the second time");
    });
    return !row.has("b") || !row.value("b").is_discarded();
  });
}

void read_literal(const std::string& text) {
  parse_list_cell(text);
  const std::string once = dump_json(parse_literal(text));
  if (!Json::accept(once)) throw RunError("{} is not JSON", once);
}

Target make_target(const std::string& name, const Scratch& scratch, const char* model_file) {
  const auto table = [&](const char* file) {
    return [path = scratch.path() / file](const std::string& text) {
      read_table(path, text, /*lenient=*/text.size() % 2 == 0);
    };
  };
  if (name == "press") {
    return {{"adakv(snapkv(window_size=32), alpha=-2e-1)",
             "composed([a, b('x y', c=None)], p=~/f.py,)"},
            [](const std::string& text) { dump_json(presses::parse_call(text)); }};
  }
  if (name == "list") {
    return {{R"(['a' "b's" '\xe9\ud83d\ude00'])", "[[1 2.5] [-3]]", "{'m': (True, None), 2: 'x'}"},
            read_literal};
  }
  if (name == "csv") {
    return {{"a,b\n\"['x' 'y']\",1\n\"p\"\"\nq\",\n", "Title\r\nA; B\r\n[1 2]; TRUE\r\n",
             "b\ta\n2\t\"x\" y"},
            table("table.csv")};
  }
  if (name == "json") {
    return {
        {R"([{"a": ["],\""], "b": "[1]"}, {"A": 2.5}])", "{\"a\": \"\\u00e9\"}\n\n{\"a\": [{}]}\n"},
        table("table.json")};
  }
  if (name == "tokenizer") {
    return {{kByteLevelTokenizer, kFallbackTokenizer},
            [](const std::string& text) { use(*text::parse_tokenizer_json(text)); }};
  }
  if (name == "sentencepiece" && model_file != nullptr) {
    const std::string model = read_bytes(model_file);
    const std::string settings =
        R"({"added_tokens": [{"id": 1, "content": "<s>", "lstrip": true}]})";
    return {{model, settings}, [=](const std::string& text) {
              const bool is_model = text.size() > model.size() / 2;
              use(*text::parse_sentencepiece(is_model ? text : model, is_model ? settings : text));
            }};
  }
  throw InputError(
      "the parsers are press, list, csv, json, tokenizer, and sentencepiece with a model");
}

// The letters of a message, up to what it quotes.
std::string kind_of(std::string message) {
  message = message.substr(message.rfind(": ") + 1);
  message = message.substr(0, message.find_first_of("\"'"));
  std::erase_if(message, [](unsigned char byte) { return std::isalpha(byte) == 0; });
  return message.substr(0, 24);
}

// Inputs that are accepted, or refused in a new way, are mutated further.
void fuzz(Target target, int64_t rounds, Random random, const std::string& kept_file) {
  constexpr size_t kMostInputs = 2000;
  const Texts valid = target.inputs;
  std::ranges::for_each(valid, target.parse);
  std::set<std::string> refusals;
  int64_t accepted = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    const std::string input =
        mutated(pick(random.below(4) == 0 ? valid : target.inputs, random), random);
    write_anew(kept_file, input);
    bool is_new = true;
    try {
      target.parse(input);
      ++accepted;
    } catch (const InputError& error) {
      is_new = refusals.insert(kind_of(error.what())).second;
    }
    if (is_new && target.inputs.size() < kMostInputs) target.inputs.push_back(input);
  }
  std::filesystem::remove(kept_file);
  fmt::print("{} inputs: {} accepted, the rest refused in {} ways\n", rounds, accepted,
             refusals.size());
}

}  // namespace
}  // namespace kvbench

int main(int argc, char** argv) {
  if (argc < 4) {
    fmt::print(stderr, "usage: fuzz_parsers PARSER ROUNDS SEED [TOKENIZER_MODEL]\n");
    return 2;
  }
  const kvbench::Scratch scratch;
  kvbench::fuzz(kvbench::make_target(argv[1], scratch, argv[4]), std::stoll(argv[2]),
                kvbench::Random(std::stoull(argv[3])), fmt::format("fuzz-{}.input", argv[1]));
}
