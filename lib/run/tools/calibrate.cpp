#include "run/tools/calibrate.h"

#include <algorithm>

#include "base/errors.h"
#include "base/io/files.h"
#include "engine/prefill/calibration.h"
#include "model/bundle.h"
#include "run/sweep/progress.h"
#include "tasks/synthetic/prose.h"

namespace kvbench::run {
namespace {

Tokens read_tokens(std::vector<std::string> files, const text::Tokenizer& tokenizer) {
  if (files.empty()) {
    for (const char* name : tasks::kProseNames) files.push_back(tasks::prose_path(name).string());
  }
  Tokens all;
  for (const std::string& file : files) {
    const Tokens tokens = tokenizer.encode(read_text(file));
    all.insert(all.end(), tokens.begin(), tokens.end());
  }
  return all;
}

// The samples are spread evenly over the text.
std::vector<Tokens> cut_samples(const CalibrateOptions& options, const model::Bundle& bundle) {
  const Tokens head = bundle.tokenizer().encode(bundle.framing(options.chat_template, false).head);
  if (const int64_t room = bundle.manifest().context_limit - std::ssize(head);
      options.tokens > room) {
    throw InputError("--tokens is {}, and the model has room for {}", options.tokens, room);
  }
  const Tokens text = read_tokens(options.files, bundle.tokenizer());
  const int64_t count = std::min(options.samples, std::ssize(text) / options.tokens);
  if (count == 0) {
    throw InputError("the text has {} tokens, and --tokens is {}", text.size(), options.tokens);
  }
  std::vector<Tokens> samples(count, head);
  for (int64_t index = 0; index < count; ++index) {
    const auto start = text.begin() + index * (std::ssize(text) / count);
    samples[index].insert(samples[index].end(), start, start + options.tokens);
  }
  return samples;
}

// The output must not be a model's folder, which has files of the same names.
void check_output(const std::filesystem::path& folder) {
  if (folder.empty()) throw InputError("--output must not be empty");
  for (const char* name :
       {"config.json", "model.safetensors", "full_attention_heads.tsv", "stats.pt"}) {
    if (std::error_code ignored; !std::filesystem::exists(folder / name, ignored)) continue;
    throw InputError("{}: it holds a {} already; choose another folder", folder.string(), name);
  }
  const AtomicFile must_be_writable(folder / "config.json");
}

}  // namespace

std::string calibrate(const CalibrateOptions& options) {
  const model::ModelOptions machine = model::resolve_options(options.machine);
  const model::Bundle bundle(model::resolve_bundle(options.model));
  const std::vector<Tokens> samples = cut_samples(options, bundle);
  check_output(options.output);
  for (const std::string& warning : bundle.warnings(options.tokens, /*is_greedy=*/false)) {
    fmt::print(stderr, "warning: {}\n", warning);
  }
  const std::shared_ptr<const model::Model> model = model::load_model(bundle, machine);
  Progress progress(std::ssize(samples), "samples");
  return engine::fit_artefact(*model, options.press, samples, options.output,
                              [&] { progress.advance(); });
}

}  // namespace kvbench::run
