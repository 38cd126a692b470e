#include "kernels/rows.h"
#include "presses/readers/reader_press.h"

namespace kvbench::presses {
namespace {

// With x written as (x, -x), the maximum of a page's keys is (hi, -lo). That is its summary, and
// the bound, the sum of max(q * hi, q * lo), is the summary's product with relu(q, -q).
Tensor with_negation(const Tensor& vectors) { return at::cat({vectors, vectors.neg()}, -1); }

// [heads, pages, entries of a page, head_dim] -> [heads, pages, 2 * head_dim]
Tensor summarize_pages(const Tensor& keys) {
  return at::cat({keys.amax(2), keys.amin(2).neg()}, 2);
}

class PageReader final : public Reader {
 public:
  PageReader(int64_t budget, int64_t page_size, Tensor shared, Tensor own)
      : Reader(budget), page_size_(page_size), shared_(std::move(shared)), own_(std::move(own)) {}

  [[nodiscard]] std::unique_ptr<Reader> clone() const override {
    return std::make_unique<PageReader>(budget(), page_size_, shared_, own_.clone());
  }

  void admit(const Pass& pass) override {
    const cache::NewEntries& entries = pass.entries;
    for (int64_t done = 0; done < entries.count;) {
      const int64_t filled = (entries.first_position + done) % page_size_;
      const int64_t count = std::min(page_size_ - filled, entries.count - done);
      const Tensor summary =
          with_negation(entries.keys.narrow(0, entries.first_row + done, count)).amax(0);
      if (filled == 0) {
        own_ = at::cat({own_, summary.unsqueeze(1)}, 1);
      } else {
        own_.select(1, -1).clamp_min_(summary);
      }
      done += count;
    }
  }

  [[nodiscard]] Choice choose(const Candidates& candidates) const override {
    constexpr int64_t kLeastPages = 3;
    const int64_t pages = (candidates.end() - 1) / page_size_ + 1;
    const Tensor queries = with_negation(candidates.queries).relu_();
    const auto bounds_of = [&](const Tensor& summaries) {
      return queries.flatten(1, 2).bmm(summaries.to(at::kFloat).mT());
    };
    const Tensor bounds =
        at::cat({bounds_of(shared_), bounds_of(own_.slice(1, 0, pages - shared_.size(1)))}, 2)
            .unflatten(1, {-1, candidates.rows()});
    // A summary may cover keys that a query does not see: later ones of its own pass, and those
    // that have left its sliding window.
    const EntryRun& newest = candidates.runs.back();
    if (candidates.first_position + 1 < newest.first_position + newest.cache->longest_head()) {
      bound_seen_part(candidates, queries, 0, bounds);
    }
    if (candidates.last_row_start() > 0) {
      bound_seen_part(candidates, queries, candidates.spec.sliding_window - 1, bounds);
    }
    candidates.hide_unseen(bounds, page_size_);

    const int64_t seen_pages = pages - candidates.last_row_start() / page_size_;
    return {{kernels::mark_best(bounds, std::max(kLeastPages, budget() / page_size_)), page_size_},
            static_cast<double>(seen_pages * own_.size(0) * own_.size(2) * own_.element_size())};
  }

  [[nodiscard]] int64_t bytes() const override {
    return allocated_bytes(shared_) + allocated_bytes(own_);
  }

 private:
  // For each row, bounds again the page that lies `distance` positions before it, this time over
  // only the keys that the row sees.
  void bound_seen_part(const Candidates& candidates, const Tensor& queries, int64_t distance,
                       const Tensor& bounds) const {
    std::vector<int64_t> pages;
    std::vector<int64_t> positions;
    for (int64_t own = candidates.first_position; own < candidates.end(); ++own) {
      const int64_t page = pages.emplace_back(std::max<int64_t>(0, own - distance) / page_size_);
      // A key that is not seen gives way to the nearest that is, which changes no maximum.
      for (int64_t position = page * page_size_; position < (page + 1) * page_size_; ++position) {
        positions.push_back(std::clamp(position, candidates.spec.expired_before(own), own));
      }
    }
    const Tensor keys =
        candidates.keys(positions.front(), positions.back() + 1)
            .index_select(1, to_tensor(positions, bounds.device()).sub(positions.front()));
    const Tensor summaries = summarize_pages(keys.unflatten(1, {-1, page_size_}));
    const Tensor seen = queries.mul(summaries.unsqueeze(1)).sum(3, /*keepdim=*/true);
    bounds.scatter_(3, to_tensor(pages, bounds.device()).unsqueeze(1).expand_as(seen), seen);
  }

  int64_t page_size_;
  Tensor shared_;  // the summaries of the context's whole pages, which never change
  Tensor own_;     // those of all later pages
};

struct Quest : ReaderPress {
  int64_t page_size = 16;

  Quest() { dense_layers = 2; }

  void declare(PressParams& params) override {
    params.add("page_size", page_size, between(1, 4096),
               "The number of consecutive entries that are read or skipped together.");
    declare_dense_layers(params);
  }

  std::shared_ptr<const Reader> make_reader(LayerView& layer, int64_t budget) const override {
    const Tensor& keys = layer.stored_keys();
    const int64_t pages = layer.tokens() / page_size;
    const Tensor shared = layer.remembered(fmt::format("pages of {}", page_size), [&] {
      return summarize_pages(keys.slice(1, 0, pages * page_size).unflatten(1, {pages, page_size}));
    });
    const Tensor rest = keys.slice(1, pages * page_size).unsqueeze(1);
    return std::make_shared<PageReader>(
        budget, page_size, shared,
        rest.size(2) > 0 ? summarize_pages(rest) : at::empty_like(shared.slice(1, 0, 0)));
  }
};

const RegisterPress<Quest> kQuest{
    {.name = "quest",
     .summary =
         "Evicts nothing. Each query head reads the pages whose keys may give it the largest "
         "logits. Compare it by read_bytes.",
     .source = "arXiv 2406.10774; mit-han-lab/Quest, evaluation/quest_attention.py",
     .departures = {
         "The dense layers are the model's first, whatever its depth. The original counts "
         "them down from layer 31.",
         "If the budget covers the whole cache, all of it is read. The original usually "
         "loses a page."}}};

}  // namespace
}  // namespace kvbench::presses
