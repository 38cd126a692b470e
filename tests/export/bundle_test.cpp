#include "model/bundle.h"

#include <caffe2/serialize/inline_container.h>
#include <doctest/doctest.h>

#include <cmath>

#include "base/json.h"
#include "support/model_files.h"
#include "support/scratch.h"
#include "text/chat.h"

namespace kvbench::model {
namespace {

// Copies tiny.pt with `from` replaced by `to` in all names and members, and returns the load error.
std::string error_after(std::string_view from, std::string_view to) {
  const auto edited = [&](std::string text) {
    for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + 1)) {
      text.replace(at, from.size(), to);
    }
    return text;
  };
  const Scratch scratch;
  caffe2::serialize::PyTorchStreamReader original(test_model_file("tiny.pt").string());
  caffe2::serialize::PyTorchStreamWriter copy((scratch.path() / "m.pt").string());
  for (const std::string& name : original.getAllRecords()) {
    if (!name.starts_with("extra/")) continue;
    const auto [data, size] = original.getRecord(name);
    const std::string bytes = edited({static_cast<const char*>(data.get()), size});
    copy.writeRecord(edited(name), bytes.data(), bytes.size());
  }
  copy.writeEndOfFile();
  return scratch.error_in([&] { Bundle(scratch.path() / "m.pt"); });
}

}  // namespace

TEST_CASE("a bundle describes its model") {
  const Bundle bundle(test_model_file("tiny_llama3.pt"));
  const Manifest& manifest = bundle.manifest();
  CHECK(manifest.source == "tiny_llama3");
  CHECK(manifest.architecture == "llama");
  CHECK(manifest.hidden_size == 80);
  CHECK(manifest.query_heads == 8);
  CHECK(manifest.kv_heads == 2);
  CHECK(manifest.head_dim == 32);
  CHECK(manifest.context_limit == 4096);
  CHECK(manifest.stop_ids == Tokens{1, 4});
  REQUIRE(manifest.layers.size() == 3);
  const LayerSpec& layer = manifest.layers.back();
  CHECK(layer.attention_scale == doctest::Approx(1 / std::sqrt(32)));
  REQUIRE(layer.rope.frequencies.size() == 16);
  CHECK(layer.rope.frequencies.front() == 1);
  // Llama 3 divides the slowest frequencies by its factor of 8.
  CHECK(layer.rope.frequencies.back() * 8 * std::pow(500000, 15.0 / 16) == doctest::Approx(1));
}

TEST_CASE("prompts equal those that apply_chat_template gives") {
  for (const std::string name :
       {"tiny", "tiny_llama3", "tiny_mistral", "tiny_qwen3", "tiny_phi3", "tiny_gemma3"}) {
    const Bundle bundle(test_model_file(name + ".pt"));
    const Json cases = Json::parse(read_bytes(test_model_file(name + ".framing.json")));
    REQUIRE(cases.size() == 30);
    for (const Json& sample : cases) {
      INFO(name, " ", sample.dump());
      const text::FramedContext context(bundle.tokenizer(),
                                        bundle.framing(true, sample.at("thinking")),
                                        sample.at("context").get<std::string>());
      const text::Prompt prompt =
          context.ask({sample.at("question"), sample.at("answer_prefix")},
                      {text::parse_protocol(sample.at("protocol").get<std::string>())});
      CHECK(prompt.context == sample.at("context_ids").get<Tokens>());
      CHECK(prompt.question == sample.at("question_ids").get<Tokens>());
    }
  }
}

TEST_CASE("without a template the framing is the BOS text and a newline") {
  const Bundle bare(test_model_file("tiny_spm.pt"));
  CHECK_FALSE(bare.has_chat_template());
  CHECK(bare.framing(true, true).head == "<s>");
  CHECK(bare.framing(true, true).tail == "\n");
  CHECK(Bundle(test_model_file("tiny_llama3.pt")).framing(false, false).head == "<|begin|>");
}

TEST_CASE("a whole prompt without a template is the start token and then the text's own ids") {
  for (const char* name : {"tiny_mistral.pt", "tiny_spm.pt"}) {
    const Bundle bundle(test_model_file(name));
    const text::Tokenizer& tokenizer = bundle.tokenizer();
    const text::FramedContext context(tokenizer, bundle.framing(false, false),
                                      "When the light fails");
    const text::Prompt prompt = context.ask({" who goes?", ""}, {text::Protocol::kWholePrompt});
    Tokens expected = tokenizer.encode("When the light fails who goes?\n");
    const auto asked = expected.size() - tokenizer.encode("When the light fails").size();
    expected.insert(expected.begin(), tokenizer.encode("<s>").at(0));
    CHECK(tokenizer.piece(prompt.context.at(1)).starts_with(' '));
    CHECK(prompt.context == expected);
    CHECK(prompt.visible_question == asked);
  }
}

TEST_CASE("evidence is located under each kind of tokenizer") {
  for (const char* name : {"tiny.pt", "tiny_llama3.pt", "tiny_spm.pt", "tiny_qwen3.pt",
                           "tiny_phi3.pt", "tiny_gemma3.pt"}) {
    const Bundle bundle(test_model_file(name));
    const text::FramedContext context(bundle.tokenizer(), bundle.framing(true, false),
                                      "\u6771 The code is:4821\u00e9.");
    const text::Prompt prompt =
        context.ask({"Is it 4821?", "", {"4821\u00e9"}}, {text::Protocol::kWholePrompt});
    std::string found;
    for (const int32_t at : prompt.evidence) found += bundle.tokenizer().piece(prompt.context[at]);
    CHECK(found == "4821\u00e9");
  }
}

TEST_CASE("a missing, truncated or foreign file gets one plain message") {
  const Scratch scratch;
  const std::string whole = read_bytes(test_model_file("tiny.pt"));
  for (const std::string& bytes : {std::string(), std::string("{}"), whole.substr(0, 1000),
                                   whole.substr(0, whole.size() - 30), whole.substr(1000)}) {
    CHECK(scratch.error_in([&] { Bundle(scratch.write("m.pt", bytes)); }) ==
          "m.pt: it is truncated, or is not a kvbench bundle");
  }
  CHECK(scratch.error_in([&] { Bundle(scratch.path() / "none.pt"); }) ==
        "none.pt: cannot read: No such file or directory");
  CHECK(error_after("manifest.json", "whatever.json") ==
        "m.pt: it is not a kvbench bundle: it has no manifest.json");
}

TEST_CASE("one changed bit in any member is found") {
  const Scratch scratch;
  const std::string whole = read_bytes(test_model_file("tiny.pt"));
  caffe2::serialize::PyTorchStreamReader reader(test_model_file("tiny.pt").string());
  for (const char* member : {"extra/framing.json", "data/0", "data/9", "data.pkl"}) {
    std::string bytes = whole;
    bytes.at(reader.getRecordOffset(member) + 4) ^= 1;
    CHECK(scratch.error_in([&] { Bundle(scratch.write("m.pt", bytes)); }) ==
          "m.pt: it is damaged: a checksum does not match; copy or export it again");
  }
}

TEST_CASE("a bundle of another version, or at odds with itself, is refused") {
  CHECK(error_after(R"("format_version": 2)", R"("format_version": 7)") ==
        "m.pt: the bundle has format version 7, and this build reads 1 and 2; export it again");
  CHECK(error_after(R"("kv_heads": 2)", R"("kv_heads": 0)") ==
        "m.pt: manifest.json: kv_heads must be an integer from 1 to 2147483647, got 0");
  CHECK(error_after(R"("kv_heads": 2)", R"("kv_heads": 4)") ==
        "m.pt: manifest.json: query_heads is not a multiple of kv_heads");
  CHECK(error_after(R"("stop_ids")", R"("stop_idz")") ==
        "m.pt: manifest.json: key 'stop_ids' not found");
  CHECK(error_after(R"("vocab_size": 1000)", R"("vocab_size":   10)") ==
        "m.pt: probes.json: the logits probe does not fit the model");
  CHECK(error_after("The keeper's log", "The keeper's dog")
            .starts_with("m.pt: the tokenizer does not give the model's own ids for"));
}

}  // namespace kvbench::model
