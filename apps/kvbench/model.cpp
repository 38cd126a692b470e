// The commands that need a model but not its weights.
#include <fmt/ranges.h>

#include "base/io/files.h"
#include "base/utf8.h"
#include "command.h"
#include "model/bundle.h"
#include "model_options.h"

namespace kvbench::cli {
namespace {

struct Export {
  model::ModelSource model;
  std::string output;
  bool force = false;

  void declare(Options& options) {
    declare_model(options, "MODEL", model);
    options.add("--output", output, "The bundle to write.");
    options.require();
    options.add("--force", force, "Replaces a file that is not a bundle.");
  }

  [[nodiscard]] int run() const {
    const model::Bundle bundle = model::export_bundle(model, output, force);
    for (const std::string& warning : bundle.warnings(bundle.manifest().context_limit)) {
      print_warning(warning);
    }
    return kDone;
  }
};

// A carriage return is tokenized too, so a UTF-8 file keeps its line ends and loses only its
// byte-order mark.
std::string read_with_line_ends(const std::string& file) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  const std::string bytes = read_bytes(file);
  if (find_invalid_utf8(bytes) && std::filesystem::is_regular_file(file)) return read_text(file);
  check_utf8(bytes, file);
  return bytes.substr(bytes.starts_with(kMark) ? kMark.size() : 0);
}

struct Tokenize {
  model::ModelSource model;
  std::string file;

  void declare(Options& options) {
    declare_model(options, "--model", model);
    options.add("--file", file, "The text.");
    options.require();
  }

  [[nodiscard]] int run() const {
    const std::string text = read_with_line_ends(file);
    const model::Bundle bundle(model::resolve_bundle(model));
    print_data(fmt::format("[{}]\n", fmt::join(bundle.tokenizer().encode(text), ", ")));
    return kDone;
  }
};

const RegisterCommand<Export> kExport{
    "export", "Writes a model as one TorchScript bundle.",
    "kvbench export HuggingFaceTB/SmolLM2-135M-Instruct --output smol.pt"};
const RegisterCommand<Tokenize> kTokenize{
    "tokenize", "Prints a text's token ids, with no special token added.",
    "kvbench tokenize --model HuggingFaceTB/SmolLM2-135M-Instruct --file README.md"};

}  // namespace
}  // namespace kvbench::cli
