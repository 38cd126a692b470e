#include "model/bundle.h"

#include <c10/util/Exception.h>
#include <caffe2/serialize/inline_container.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/io/output.h"
#include "base/json.h"
#include "base/json_input.h"
#include "model/checksums.h"
#include "text/tokenizer_files.h"

namespace kvbench::model {
namespace {

namespace fs = std::filesystem;

// The extra files of a TorchScript archive.
class ExtraFiles {
 public:
  explicit ExtraFiles(const fs::path& path) : reader_(path.string()) {}

  bool has(const std::string& name) { return reader_.hasRecord("extra/" + name); }

  std::string read(const std::string& name) {
    if (!has(name)) throw InputError("it is not a kvbench bundle: it has no {}", name);
    const size_t size = reader_.getRecordSize("extra/" + name);
    if (size > kLargestFile) throw InputError("{} is over {} MiB", name, kLargestFile / kMiB);
    std::string bytes(size, '\0');
    reader_.getRecord("extra/" + name, bytes.data(), size);
    return bytes;
  }

  // Parses a JSON file and passes it to `convert`, whose JSON errors become InputError.
  template <typename Convert>
  auto read_as(const std::string& name, const Convert& convert) {
    const Json document = parse_json(read(name), name);
    try {
      return convert(document);
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();  // "[json.exception.KIND] cause"
      throw InputError("{}: {}", name, message.substr(message.find(' ') + 1));
    }
  }

 private:
  caffe2::serialize::PyTorchStreamReader reader_;
};

int64_t count_in(const Json& object, const char* key, int64_t least = 1) {
  const Json& value = object.at(key);
  if (!value.is_number_integer() || value < least || value > INT32_MAX) {
    throw InputError("manifest.json: {} must be an integer from {} to {}, got {}", key, least,
                     INT32_MAX, excerpt(value));
  }
  return value.get<int64_t>();
}

LayerSpec read_layer(const Json& json, int64_t head_dim) {
  const Json& rope = json.at("rope");
  LayerSpec layer{
      .rope = {rope.at("frequencies").get<std::vector<float>>(), rope.at("amplitude").get<float>()},
      .attention_scale = json.at("attention_scale").get<float>(),
      .sliding_window = count_in(json, "sliding_window", 0),
      .pressed = json.value("pressed", true),
      .sink_logits = json.value("sink_logits", std::vector<float>{})};
  if (rope.contains("long_frequencies")) {
    rope.at("long_frequencies").get_to(layer.rope.long_frequencies);
    layer.rope.switch_length = count_in(rope, "switch_length");
    if (layer.rope.long_frequencies.size() != layer.rope.frequencies.size()) {
      throw InputError("manifest.json: long_frequencies and frequencies differ in length");
    }
  }
  if (2 * std::ssize(layer.rope.frequencies) > head_dim) {
    throw InputError("manifest.json: {} RoPE frequencies are too many for a head_dim of {}",
                     layer.rope.frequencies.size(), head_dim);
  }
  return layer;
}

// Reads the recurrent layers, and numbers those that come before each attention layer.
void read_recurrent(const Json& json, Manifest& manifest) {
  const Json& sizes = json.at("recurrent");
  RecurrentSpec& spec = manifest.recurrent = {.key_heads = count_in(sizes, "key_heads"),
                                              .value_heads = count_in(sizes, "value_heads"),
                                              .key_dim = count_in(sizes, "key_dim"),
                                              .value_dim = count_in(sizes, "value_dim"),
                                              .filter_width = count_in(sizes, "filter_width")};
  constexpr int64_t kMostRecurrentLayers = 4096;
  for (size_t layer = 0; layer < manifest.layers.size(); ++layer) {
    const int64_t end = spec.layers + count_in(json.at("layers").at(layer), "recurrent_before", 0);
    if (end > kMostRecurrentLayers) {
      throw InputError("manifest.json: there are over {} recurrent layers", kMostRecurrentLayers);
    }
    while (spec.layers < end) manifest.layers[layer].recurrent_before.push_back(spec.layers++);
  }
}

Manifest read_manifest(const Json& json) {
  if (const Json& version = json.at("format_version"); version != 1 && version != 2) {
    throw InputError(
        "the bundle has format version {}, and this build reads 1 and 2; export it again",
        excerpt(version));
  }
  Manifest manifest{.source = json.at("source").get<std::string>(),
                    .revision = json.at("revision").get<std::string>(),
                    .digest = json.at("digest").get<std::string>(),
                    .architecture = json.at("architecture").get<std::string>(),
                    .hidden_size = count_in(json, "hidden_size"),
                    .query_heads = count_in(json, "query_heads"),
                    .kv_heads = count_in(json, "kv_heads"),
                    .head_dim = count_in(json, "head_dim"),
                    .vocab_size = count_in(json, "vocab_size"),
                    .context_limit = count_in(json, "context_limit"),
                    .stop_ids = json.at("stop_ids").get<Tokens>()};
  for (const Token id : json.value("turn_end_ids", Tokens{})) manifest.stop_ids.push_back(id);
  if (manifest.query_heads % manifest.kv_heads != 0) {
    throw InputError("manifest.json: query_heads is not a multiple of kv_heads");
  }
  for (const Json& layer : json.at("layers")) {
    manifest.layers.push_back(read_layer(layer, manifest.head_dim));
    const int64_t sinks = std::ssize(manifest.layers.back().sink_logits);
    if (sinks != 0 && sinks != manifest.query_heads) {
      throw InputError("manifest.json: {} sink_logits do not fit {} query heads", sinks,
                       manifest.query_heads);
    }
  }
  if (json.contains("recurrent")) read_recurrent(json, manifest);
  if (json.contains("capturable_rows"))
    manifest.capturable_rows = count_in(json, "capturable_rows", 0);
  if (std::ranges::none_of(manifest.layers, &LayerSpec::pressed)) {
    throw InputError("manifest.json: there are no layers to press");
  }
  return manifest;
}

std::vector<ModelWarning> read_warnings(const Json& manifest) {
  std::vector<ModelWarning> warnings;
  for (const Json& warning : manifest.value("warnings", Json::array())) {
    warnings.push_back({.text = warning.at("text").get<std::string>(),
                        .beyond_positions = warning.value("beyond_positions", int64_t{0}),
                        .greedy_only = warning.value("greedy_only", false)});
  }
  return warnings;
}

std::unique_ptr<text::Tokenizer> read_tokenizer(ExtraFiles& files) {
  if (!files.has("tokenizer.model"))
    return text::parse_tokenizer_json(files.read("tokenizer.json"));
  return text::parse_sentencepiece(files.read("tokenizer.model"), files.read("sentencepiece.json"));
}

void check_tokenizer(const text::Tokenizer& tokenizer, const Json& probes) {
  for (const Json& probe : probes) {
    const Json& text = probe.at("text");
    if (tokenizer.encode(text.get<std::string>()) != probe.at("ids").get<Tokens>()) {
      throw InputError("the tokenizer does not give the model's own ids for {}", excerpt(text));
    }
  }
}

LogitsProbe read_logits_probe(const Json& json, int64_t vocab_size) {
  LogitsProbe probe{json.at("prompt").get<Tokens>(), json.at("ids").get<Tokens>(),
                    json.at("logits").get<std::vector<float>>()};
  const auto fits = [&](const Tokens& ids) {
    return !ids.empty() &&
           std::ranges::all_of(ids, [&](Token id) { return id >= 0 && id < vocab_size; });
  };
  if (!fits(probe.prompt) || !fits(probe.ids) || probe.ids.size() != probe.logits.size()) {
    throw InputError("probes.json: the logits probe does not fit the model");
  }
  return probe;
}

void check_readable(const fs::path& path) {
  if (access(path.c_str(), R_OK) != 0) throw InputError("cannot read: {}", std::strerror(errno));
  if (!fs::is_regular_file(path)) throw InputError("it is not a regular file");
}

// Describes a file that is not a TorchScript archive, and tells the user what to do instead.
std::string_view what_it_is(const fs::path& path) {
  const std::string start = start_of_file(path, 64);
  if (start.starts_with("version https://git-lfs.")) {
    return "a Git LFS pointer, not the bundle; fetch that with `git lfs pull`";
  }
  if (start.starts_with("GGUF")) {
    return "a GGUF model, which kvbench does not read; name the Hugging Face model that it was "
           "made from";
  }
  if (path.extension() == ".safetensors" || path.filename() == "config.json") {
    return "one file of a Hugging Face model; name its folder";
  }
  return "truncated, or is not a kvbench bundle";
}

}  // namespace

Bundle::Bundle(fs::path path) : path_(std::move(path)) {
  try {
    check_readable(path_);
    ExtraFiles files(path_);
    if (!has_valid_checksums(path_)) {
      throw InputError("it is damaged: a checksum does not match; copy or export it again");
    }
    manifest_ = files.read_as("manifest.json", read_manifest);
    warnings_ = files.read_as("manifest.json", read_warnings);
    chat_format_ = files.read_as("framing.json", text::read_chat_format);
    tokenizer_ = read_tokenizer(files);
    logits_probe_ = files.read_as("probes.json", [this](const Json& probes) {
      check_tokenizer(*tokenizer_, probes.at("tokenizer"));
      return read_logits_probe(probes.at("logits"), manifest_.vocab_size);
    });
  } catch (const InputError& error) {
    throw InputError("{}: {}", path_.string(), error.what());
  } catch (const c10::Error&) {
    throw InputError("{}: it is {}", path_.string(), what_it_is(path_));
  }
}

std::vector<std::string> Bundle::warnings(int64_t positions, bool is_greedy) const {
  std::vector<std::string> texts;
  for (const ModelWarning& warning : warnings_) {
    if (positions > warning.beyond_positions && (is_greedy || !warning.greedy_only)) {
      texts.push_back(warning.text);
    }
  }
  return texts;
}

}  // namespace kvbench::model
