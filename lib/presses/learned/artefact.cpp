#include "presses/learned/artefact.h"

#include <fmt/ranges.h>

#include "base/hash.h"
#include "base/io/files.h"
#include "base/io/paths.h"
#include "model/source_exporter.h"

namespace kvbench::presses {
namespace {

namespace fs = std::filesystem;

uint64_t hash_of(const fs::path& file) {
  Hasher hasher;
  hasher.add(read_bytes(file, model::kLargestTensorFile));
  // DuoAttention keeps the sizes of its window in this file, beside its table.
  if (file.extension() == ".tsv") hasher.add(read_bytes(file.parent_path() / "config.json"));
  return hasher.value();
}

bool could_be_remote(const std::string& location) {
  if (location.starts_with("https://") || location.starts_with("http://")) return true;
  const fs::path ending = fs::path(location).extension();
  const bool is_file =
      ending == ".safetensors" || ending == ".pt" || ending == ".npy" || ending == ".tsv";
  return std::ranges::count(location, '/') == 1 && location.find_first_of("./~") != 0 &&
         !location.ends_with('/') && !is_file;
}

// Converts the source to safetensors. The cache knows a download by its name, and a file by its
// content.
fs::path converted(const PressFile& source, const std::string& member) {
  const std::string key = Hasher().add(source.location).add(source.hash).add(member).hex();
  fs::path path = cache_folder() / "artefacts" / (key + ".safetensors");
  if (fs::exists(path)) return path;
  const FileLock lock = FileLock::acquire(fs::path(path).replace_extension(".lock"));
  if (fs::exists(path)) return path;
  if (!source.exists()) fmt::print(stderr, "Fetching {:?} for its first use\n", source.location);
  model::convert_artefact(source.location, member, path);
  return path;
}

}  // namespace

fs::path Artefact::local_file(const fs::path& path) const {
  if (!fs::is_directory(path)) return path;
  if (member_.empty()) throw InputError("must name a file, and {} is a folder", path.string());
  return path / member_;
}

void Artefact::declare(PressParams& params, std::string_view name, std::string_view help) {
  parameter_ = name;
  params.add_file(
      name, given_, [this](const fs::path& path) { return hash_of(local_file(path)); }, help);
}

void Artefact::load(const Press& press, const model::Manifest& model, const std::string& published,
                    const std::string& member) const {
  const bool is_from_hub = model.source.find('/') != std::string::npos;
  if (!is_given() && (published.empty() || !is_from_hub)) {
    throw InputError("{}: nothing published is known for {}, so give {}; see `kvbench presses {}`",
                     press.name(), model.source, parameter_, press.name());
  }
  PressFile source = is_given() ? given_ : PressFile{.location = published};
  if (source.exists()) source.location = local_file(source.location).string();
  const std::string label = fmt::format("{}: {}", press.name(), source.location);
  if (label == loaded_) return;
  try {
    if (!source.exists() && !could_be_remote(source.location)) {
      throw InputError("{}: no such file or folder", source.location);
    }
    const bool is_plain = source.exists() && source.location.ends_with(".safetensors");
    on_gpus_.clear();
    tensors_ =
        model::read_safetensors(is_plain ? fs::path(source.location)
                                         : converted(source, member.empty() ? member_ : member));
    for (const auto& [name, tensor] : tensors_) {
      if (tensor.isfinite().all().item<bool>()) continue;
      throw InputError("{}: {} holds a number that is not finite", source.location, name);
    }
  } catch (const InputError& error) {
    throw InputError("{}: {}", press.name(), error.what());
  }
  loaded_ = label;
}

void Artefact::refuse(std::string_view cause) const { throw InputError("{}: {}", loaded_, cause); }

at::IntArrayRef Artefact::require(const std::string& name, at::IntArrayRef shape) const {
  if (!has(name)) refuse(fmt::format("it has no tensor {}, so it is not for this press", name));
  const at::IntArrayRef found = tensors_.at(name).sizes();
  const auto fits = [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; };
  if (std::ranges::equal(found, shape, fits)) return found;
  std::vector<std::string> wanted;
  for (const int64_t size : shape) wanted.push_back(size < 0 ? "any" : std::to_string(size));
  refuse(fmt::format("it is for another model: {} has shape [{}], where this one needs [{}]", name,
                     fmt::join(found, ", "), fmt::join(wanted, ", ")));
}

void Artefact::require_layers(int64_t layers) const {
  const auto has_layer = [&](int64_t layer) {
    const auto next = tensors_.lower_bound(in_layer(layer, ""));
    return next != tensors_.end() && next->first.starts_with(in_layer(layer, ""));
  };
  int64_t found = 0;
  while (has_layer(found)) ++found;
  if (found == 0) refuse("it has no layers, so it is not for this press");
  if (found == layers) return;
  refuse(fmt::format("it is for another model: it has {} layers, and this one {}", found, layers));
}

const Tensor& Artefact::get(const std::string& name, at::Device device) const {
  if (!has(name)) throw RunError("{} is not loaded; check the press against the model first", name);
  if (device.is_cpu()) return tensors_.at(name);
  Tensor& tensor = on_gpus_[{name, device.index()}];
  if (!tensor.defined()) tensor = tensors_.at(name).to(device);
  return tensor;
}

}  // namespace kvbench::presses
