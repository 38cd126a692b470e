#include <cmath>
#include <utility>

#include "base/hash.h"
#include "base/io/files.h"
#include "base/json.h"
#include "base/table/table_file.h"
#include "base/table/unused_columns.h"
#include "base/utf8.h"
#include "tasks/options.h"
#include "tasks/series.h"
#include "tasks/synthetic/prose.h"

namespace kvbench::tasks {
namespace {

// Evenly spaced windows with one context length. All values are in tokens of the text.
struct Windows {
  int64_t context_length;
  int64_t text_before;  // the context's tokens, not counting BOS
  int64_t offset;       // where the first continuation starts
  int64_t stride;
  int64_t continuation;
  int64_t count = 0;
};

class PerplexitySamples : public Samples {
 public:
  PerplexitySamples(std::string name, Tokens text, std::optional<Token> bos,
                    std::vector<Windows> series, std::vector<std::string> warnings)
      : name_(std::move(name)),
        text_(std::move(text)),
        bos_(bos),
        series_(std::move(series)),
        warnings_(std::move(warnings)) {}

  std::vector<std::string> warnings() const override { return warnings_; }

  int64_t size() const override { return count_samples(series_); }

  SampleKey key(int64_t index) const override {
    const auto [windows, number] = locate_sample(series_, index);
    return numbered_key(name_, windows.context_length, number);
  }

  Sample at(int64_t index) const override {
    const auto [windows, number] = locate_sample(series_, index);
    const auto start = text_.begin() + windows.offset + number * windows.stride;
    Sample sample{.key = key(index), .max_new_tokens = windows.continuation, .ignore_eos = true};
    if (bos_) sample.context_tokens.push_back(*bos_);
    sample.context_tokens.insert(sample.context_tokens.end(), start - windows.text_before, start);
    sample.continuation.assign(start, start + windows.continuation);
    return sample;
  }

  PartHashes varying_parts() const override { return {{"context", Hasher().add(text_).value()}}; }

 private:
  std::string name_;
  Tokens text_;
  std::optional<Token> bos_;
  std::vector<Windows> series_;
  std::vector<std::string> warnings_;
};

bool starts_with_json_row(std::string_view text) {
  text = trim(text);
  return text.starts_with('{') && Json::accept(text.substr(0, text.find('\n')));
}

// Rows are joined by a blank line, as is usual for the perplexity of WikiText.
std::string text_of_rows(const std::filesystem::path& path, UnusedColumns& unused) {
  std::string text;
  std::string_view separator;
  TableFile(path, {.columns = {"text"}}).scan([&](const Row& row, const RowPlace& /*place*/) {
    if (!row.has_column("text")) {
      throw InputError("the file is a table, not plain text, and {}", row.describe_lack("text"));
    }
    text.append(std::exchange(separator, "\n\n")).append(row.text("text"));
    if (text.size() > kLargestFile) {
      throw InputError("the text is longer than the limit of {} MiB", kLargestFile / kMiB);
    }
    unused.add(row);
    return true;
  });
  return text;
}

class Perplexity : public Task {
 public:
  void declare(Params& params) override {
    params.add("text", name_, Choices(kProseNames.begin(), kProseNames.end()),
               "A bundled book. The first is the default, unless a path is given.");
    params.add("path", path_, Choices{}, "A text file of your own, or a table with a column text.");
    params.add("context_lengths", context_lengths_, between(1, kMostTokens),
               "The tokens that are prefilled and compressed, BOS included.");
    params.add("continuation", continuation_, between(2, kMostTokens),
               "The tokens that follow the context. All but the first are scored.");
    params.add(
        "samples", samples_, at_least(1),
        "The number of windows for each context length. By default all that the text holds.");
    params.add("offset", offset_, at_least(0),
               "The token of the text at which the first continuation starts; its context lies "
               "just before. By default the first window starts with the text.");
    params.add("stride", stride_, at_least(1),
               "Tokens from one continuation's start to the next. By default each window starts "
               "where the last one ends.");
  }

  void prepare(const std::filesystem::path& folder) override {
    check_distinct("context_lengths", context_lengths_);
    if (name_ && path_) throw InputError("give either text or path, not both");
    if (path_) path_ = resolve_path(folder, *path_);
    if (!path_ && !name_) name_ = kProseNames.front();
    const bool is_table = has_table_ending(file());
    if (!is_table) text_ = read_text(file());
    if (is_table || starts_with_json_row(text_)) text_ = text_of_rows(file(), unused_);
    if (trim(text_).empty()) throw InputError("{}: the file has no text", file().string());
  }

  TaskTraits traits() const override {
    return {.variant = "official",
            .metric = "perplexity",
            .higher_is_better = false,
            .chat_template = false,
            .scorer_revision = 1};
  }

  std::unique_ptr<Samples> samples(const TaskSetting& setting) const override {
    // Only contexts are checked. A continuation may pass the model's limit, which is a fair test
    // for a press that renumbers positions.
    check_within_limit("perplexity", context_lengths_, setting);
    Tokens text = setting.tokenizer->encode(text_);
    std::vector<Windows> series;
    series.reserve(context_lengths_.size());
    for (const int64_t length : context_lengths_) {
      series.push_back(lay_out(length, setting.bos ? length - 1 : length, std::ssize(text)));
    }
    return std::make_unique<PerplexitySamples>(without_gz(file()).stem(), std::move(text),
                                               setting.bos, std::move(series),
                                               unused_.warnings("the task's data"));
  }

  double score_answer(const Sample& sample, const Prediction& prediction) const override {
    const auto scored = static_cast<double>(sample.continuation.size() - 1);
    return std::exp(prediction.negative_log_likelihood / scored);
  }

 private:
  std::filesystem::path file() const {
    return path_ ? std::filesystem::path(*path_) : prose_path(*name_);
  }

  Windows lay_out(int64_t context_length, int64_t text_before, int64_t text_size) const {
    Windows windows{context_length, text_before, offset_.value_or(text_before),
                    stride_.value_or(text_before + continuation_), continuation_};
    if (windows.offset < text_before) {
      throw InputError("perplexity: offset is {}, but context length {} needs {} tokens before it",
                       windows.offset, context_length, text_before);
    }
    const int64_t first_end = windows.offset + continuation_;
    if (first_end > text_size) {
      throw InputError("perplexity: {} has {} tokens, but a window of context length {} needs {}",
                       file().string(), text_size, context_length, first_end);
    }
    const int64_t held = 1 + (text_size - first_end) / windows.stride;
    if (samples_ > held) {
      throw InputError("perplexity: samples is {}, but {} holds only {} at context length {}",
                       *samples_, file().string(), held, context_length);
    }
    windows.count = samples_.value_or(held);
    return windows;
  }

  std::optional<std::string> name_;
  std::optional<std::string> path_;
  std::vector<int64_t> context_lengths_{1024};
  int64_t continuation_ = 256;
  std::optional<int64_t> samples_;
  std::optional<int64_t> offset_;
  std::optional<int64_t> stride_;
  std::string text_;
  UnusedColumns unused_;
};

const RegisterTask<Perplexity> kPerplexity{
    "perplexity", "How well the model predicts a text that follows a compressed context."};

}  // namespace
}  // namespace kvbench::tasks
