#include "results/folder/record_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "results/folder/own_files.h"

namespace kvbench::results {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLockFile = ".lock";
constexpr std::string_view kTornLinesFile = "torn-lines.txt";
// A killed process loses nothing that it wrote. This bounds what a power cut can lose.
constexpr std::chrono::seconds kSyncInterval{5};

FileLock lock_folder(const fs::path& folder, bool fresh) {
  if (!fresh) check_results_folder(folder);
  make_folders(folder);
  std::optional<FileLock> lock = FileLock::try_acquire(folder / kLockFile);
  if (!lock) {
    throw InputError("{}: another run is writing to this folder; wait, or choose another --output",
                     folder.string());
  }
  return std::move(*lock);
}

}  // namespace

RecordWriter::RecordWriter(fs::path folder, bool fresh) : lock_(lock_folder(folder, fresh)) {
  folder_ = std::move(folder);
  // results.json is moved first, so that after a kill the rest merely reads as an unfinished run.
  if (fresh)
    move_aside({kResultsFile, kTornLinesFile, kPredictionsFile}, "the earlier results are");
  index_and_repair();
  const fs::path summary = folder_ / kResultsFile;
  if (!holds_data(summary)) return;
  if (!is_own_summary(summary)) {
    move_aside({kResultsFile}, "a results.json that is not kvbench's is");
  } else if (samples_counted_in(summary) > answer_count()) {
    move_aside({kResultsFile},
               "a results.json that counts more answers than predictions.jsonl holds is");
  }
}

RecordWriter::~RecordWriter() { ::fsync(file_.get()); }

void RecordWriter::append(const Record& record) {
  const std::string line = to_json_line(record);
  if (line.size() >= kLongestLine) {
    throw RunError("{}: the line of sample {} would be longer than {} MiB", file_.path().string(),
                   record.sample_id, kLongestLine / kMiB);
  }
  const LinePlace place{.offset = file_.size(), .size = static_cast<int64_t>(line.size())};
  append_bytes(line + '\n');
  note(record, place);
}

void RecordWriter::move_aside(const std::vector<std::string_view>& names, std::string_view what) {
  const auto is_there = [&](std::string_view name) { return fs::exists(folder_ / name); };
  if (std::ranges::none_of(names, is_there)) return;
  int number = 1;
  while (is_there(fmt::format("previous-{}", number))) ++number;
  const fs::path aside = folder_ / fmt::format("previous-{}", number);
  make_folders(aside);
  for (const std::string_view name : names) {
    std::error_code fault;
    if (is_there(name)) fs::rename(folder_ / name, aside / name, fault);
    if (fault) throw InputError("{}: cannot move: {}", (folder_ / name).string(), fault.message());
  }
  notices_.push_back(fmt::format("{} now in {}", what, aside.string()));
}

void RecordWriter::index_and_repair() {
  if (const std::optional<TornLine> torn = open(O_RDWR | O_CREAT | O_APPEND)) {
    set_aside(torn->place);
    notices_.push_back(fmt::format("{}:{}: the last line was torn, and has been moved to {}",
                                   file_.path().string(), torn->number, kTornLinesFile));
  }
  const int64_t size = file_.size();
  if (size > 0 && file_.read({.offset = size - 1, .size = 1}) != "\n") append_bytes("\n");
}

void RecordWriter::set_aside(LinePlace torn) {
  const Descriptor scraps(folder_ / kTornLinesFile, O_WRONLY | O_CREAT | O_APPEND);
  if (!scraps.write(file_.read(torn) + '\n') || ::ftruncate(file_.get(), torn.offset) != 0) {
    throw RunError("{}: cannot repair the last line: {}", file_.path().string(),
                   last_system_error());
  }
}

void RecordWriter::append_bytes(std::string_view bytes) {
  const int64_t size = file_.size();
  const auto now = std::chrono::steady_clock::now();
  const bool sync = now - last_sync_ >= kSyncInterval;
  if (sync) last_sync_ = now;
  // Some file systems cannot sync, and say so with EINVAL.
  if (file_.write(bytes) && (!sync || ::fsync(file_.get()) == 0 || errno == EINVAL)) return;
  const std::string cause = last_system_error();
  // Should this fail too, the next run finds a torn line.
  [[maybe_unused]] const int undone = ::ftruncate(file_.get(), size);
  throw RunError("{}: cannot write: {}. The lines so far are kept, and the same command resumes",
                 file_.path().string(), cause);
}

}  // namespace kvbench::results
