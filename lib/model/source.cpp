#include "model/source.h"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <memory>
#include <optional>
#include <string_view>
#include <system_error>
#include <vector>

#include "base/errors.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/io/files.h"
#include "base/io/output.h"
#include "base/io/paths.h"
#include "base/json.h"
#include "base/json_input.h"
#include "model/bundle.h"
#include "model/checksums.h"
#include "model/source_exporter.h"

namespace kvbench::model {
namespace {

namespace fs = std::filesystem;

bool is_name_character(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
}

bool could_be_hub_name(std::string_view name) {
  const auto slashes = std::ranges::count(name, '/');
  return slashes <= 1 &&
         std::ranges::count_if(name, is_name_character) + slashes == std::ssize(name) &&
         name.find_first_of("./-") != 0 && !name.ends_with('/') && !name.ends_with(".pt");
}

// Hashes the name, size and time of every file that the exporter could read.
void add_files(Hasher& hasher, const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path ending = entry.path().extension();
    const bool matters =
        ending == ".json" || ending == ".safetensors" || ending == ".model" || ending == ".jinja";
    if (matters && entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  for (const fs::path& file : files) {
    hasher.add(file.filename().native()).add(fs::file_size(file));
    hasher.add(static_cast<uint64_t>(fs::last_write_time(file).time_since_epoch().count()));
  }
}

// An adapter's bundle also holds its base model, which the exporter looks for in these folders.
void add_base_files(Hasher& hasher, const fs::path& folder) {
  const fs::path config = folder / "adapter_config.json";
  if (!fs::is_regular_file(config)) return;
  const Json settings = read_json(config);
  const auto name = settings.find("base_model_name_or_path");
  if (name == settings.end() || !name->is_string()) return;
  const fs::path base = name->get<std::string>();
  for (const fs::path& place : {folder / base, base}) {
    std::error_code absent;
    if (!fs::is_directory(place, absent)) continue;
    add_files(hasher.add(fs::canonical(place).native()), place);
    return;
  }
}

// A model's files in the cache are STEM.lock, STEM.partial/ and STEM.VERSION.EXPORTER.pt.
struct CacheEntry {
  fs::path folder = cache_folder() / "models";
  std::string stem;
  std::string version;  // of a folder's files
  std::string exporter = exporter_version();

  [[nodiscard]] fs::path file(std::string_view ending) const {
    return folder / fmt::format("{}.{}", stem, ending);
  }
  [[nodiscard]] fs::path bundle() const { return file(fmt::format("{}.{}.pt", version, exporter)); }
};

CacheEntry cache_entry(const ModelSource& source) {
  constexpr size_t kLongestLabel = 64;
  Hasher identity;
  Hasher version;
  // Every release hashes this number first, and so finds the bundles that earlier ones exported.
  version.add(uint64_t{1});
  fs::path name = source.name;
  if (fs::is_directory(name)) {
    name = fs::canonical(name);
    add_files(version, name);
    add_base_files(version, name);
  } else {
    identity.add(source.revision == "main" ? "" : source.revision);
  }
  identity.add(name.native());
  std::string label = name.filename().string().substr(0, kLongestLabel);
  std::ranges::replace_if(label, [](char letter) { return !is_name_character(letter); }, '_');
  return {.stem = fmt::format("{}-{}", label, identity.hex()), .version = version.hex()};
}

// Removes older exports of the model.
void remove_others(const CacheEntry& entry) {
  std::error_code ignored;
  for (const fs::directory_entry& file : fs::directory_iterator(entry.folder)) {
    const fs::path& path = file.path();
    if (!path.filename().native().starts_with(entry.stem + ".")) continue;
    if (path != entry.bundle() && path != entry.file("lock")) fs::remove_all(path, ignored);
  }
}

// Only opening a bundle shows whether its tokenizer is supported.
void check_export(const ModelSource& source, const fs::path& path) {
  try {
    const Bundle bundle(path);
  } catch (const InputError& error) {
    const std::string_view message = error.what();  // starts with the path
    throw InputError("{}{}", source.name, message.substr(path.native().size()));
  }
}

FileLock lock_entry(const ModelSource& source, const CacheEntry& entry) {
  if (auto lock = FileLock::try_acquire(entry.file("lock"))) return std::move(*lock);
  fmt::print(stderr, "Waiting for another export of {:?}\n", source.name);
  return FileLock::acquire(entry.file("lock"));
}

// Finds a bundle that another version of the exporter made from the same model files.
std::optional<Bundle> earlier_export(const CacheEntry& entry) {
  for (const fs::directory_entry& file : fs::directory_iterator(entry.folder)) {
    if (!file.path().native().starts_with(entry.file(entry.version + ".").native())) continue;
    try {
      return Bundle(file.path());
    } catch (const InputError&) {
      continue;  // a damaged bundle is ignored
    }
  }
  return std::nullopt;
}

void export_into(const CacheEntry& entry, const ModelSource& source, bool again) {
  const fs::path folder = entry.file("partial");
  std::error_code ignored;
  fs::remove_all(folder, ignored);  // a killed export may have left it
  make_folders(folder);
  try {
    run_exporter(source, folder / "bundle.pt", again);
    check_export(source, folder / "bundle.pt");
    fs::rename(folder / "bundle.pt", entry.bundle());
  } catch (...) {
    fs::remove_all(folder, ignored);
    throw;
  }
  remove_others(entry);
}

// A hub model is exported at the commit of its earlier bundle, even if its branch has moved. That
// bundle is used if the exporter cannot run, but not if the exporter now refuses the model.
fs::path export_again(const CacheEntry& entry, const ModelSource& source, const Bundle& earlier) {
  fmt::print(stderr, "Exporting {:?} again, since the exporter has changed\n", source.name);
  try {
    export_into(entry, {source.name, earlier.manifest().revision}, /*again=*/true);
    return entry.bundle();
  } catch (const RunError& error) {
    fmt::print(stderr,
               "warning: {}\nwarning: using {}, which may lack the exporter's latest corrections\n",
               error.what(), earlier.path().string());
    return earlier.path();
  }
}

fs::path cached_bundle(const ModelSource& source) {
  const CacheEntry entry = cache_entry(source);
  if (has_valid_checksums(entry.bundle())) return entry.bundle();
  const FileLock lock = lock_entry(source, entry);
  if (has_valid_checksums(entry.bundle())) return entry.bundle();

  if (fs::remove(entry.bundle())) {
    fmt::print(stderr, "Exporting {:?} again, since its bundle was damaged\n", source.name);
  } else if (const std::optional<Bundle> earlier = earlier_export(entry)) {
    return export_again(entry, source, *earlier);
  } else {
    fmt::print(stderr, "Exporting {:?} for its first use\n", source.name);
  }
  remove_others(entry);
  export_into(entry, source, /*again=*/false);
  return entry.bundle();
}

void copy_into(const fs::path& path, AtomicFile& output) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  std::string buffer(4 * kMiB, '\0');
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    check_interrupt();
    output.write({buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get())});
  }
  if (!file || std::ferror(file.get()) != 0) throw RunError("{}: cannot read", path.string());
}

// A bundle, even a truncated one, starts with the zip header of one of its extra files.
bool starts_as_bundle(const fs::path& path) {
  constexpr size_t kNameOffset = 30;
  constexpr std::string_view kName = "bundle/extra/";
  const std::string start = start_of_file(path, kNameOffset + kName.size());
  return start.starts_with("PK") && start.ends_with(kName);
}

}  // namespace

fs::path resolve_bundle(const ModelSource& source) {
  if (source.name.empty()) throw InputError("the model's name is empty");
  try {
    if (fs::is_directory(source.name)) return cached_bundle(source);
    if (fs::exists(source.name)) return source.name;
    if (could_be_hub_name(source.name)) return cached_bundle(source);
  } catch (const fs::filesystem_error& error) {
    throw InputError("{}: {}", error.path1().string(), error.code().message());
  }
  throw InputError("{}: no such bundle or model folder", source.name);
}

Bundle export_bundle(const ModelSource& source, const fs::path& output, bool force) {
  // The output is only tested here, so a bad path fails early and a killed export leaves no file.
  if (!force) check_replaceable(output, {"a bundle", starts_as_bundle});
  std::error_code ignored;
  if (!fs::is_fifo(output, ignored)) {
    const AtomicFile trial(output);
  }
  Bundle bundle(resolve_bundle(source));
  AtomicFile file(output);
  copy_into(bundle.path(), file);
  file.commit();
  return bundle;
}

}  // namespace kvbench::model
