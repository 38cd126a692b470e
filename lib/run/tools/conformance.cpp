#include "run/tools/conformance.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/json.h"
#include "engine/engine.h"
#include "model/model.h"
#include "presses/core/press.h"
#include "run/plan/input.h"
#include "tasks/synthetic/prose.h"

namespace kvbench::run {
namespace {

constexpr size_t kContextTokens = 300;
constexpr size_t kQuestionTokens = 8;
constexpr size_t kAnswerTokens = 24;
constexpr size_t kAllTokens = kContextTokens + kQuestionTokens + kAnswerTokens;

using Outcomes = std::vector<engine::Outcome>;

// Takes each distinct token of some prose once. Equal tokens tie under many scores, and rounding
// would then decide what is kept.
Tokens distinct_tokens(const text::Tokenizer& tokenizer) {
  LineReader prose(tasks::prose_path(tasks::kProseNames[0]));
  Tokens tokens;
  std::set<Token> seen;
  for (std::string line; tokens.size() < kAllTokens && prose.next(line);) {
    for (const Token token : tokenizer.encode(line)) {
      if (seen.insert(token).second) tokens.push_back(token);
    }
  }
  // A vocabulary of bytes has too few.
  for (size_t i = 0; tokens.size() < kAllTokens; ++i) tokens.push_back(tokens.at(i));
  tokens.resize(kAllTokens);
  return tokens;
}

std::vector<engine::Cell> cells_of(const presses::ConfiguredPress& press) {
  if (!press.takes_budget) return {{press, {}}};
  return {{press, {.ratio = 0.5}}, {press, {.ratio = 0.7}}, {press, {.tokens = 120}}};
}

// The first difference between two runs of a cell, beyond rounding.
std::string difference(const engine::Outcome& one, const engine::Outcome& other) {
  constexpr double kTolerance = 0.05;  // a rounding can move a quantised number by a whole step
  if (one.error != other.error) return "one run failed: " + one.error + other.error;
  if (one.kept != other.kept || one.final_kept != other.final_kept) {
    return "the kept entries differ";
  }
  const auto bytes = [](const engine::CacheBytes& of) {
    return std::tie(of.compressed, of.peak, of.final, of.summed);
  };
  if (bytes(one.bytes) != bytes(other.bytes)) return "the bytes differ";
  // Rounding can make a reader choose another page.
  if (100 * std::abs(one.bytes.read - other.bytes.read) > one.bytes.read) {
    return "the bytes that a step reads differ";
  }
  const double gap = std::abs(one.last_logits.at(0).second - other.last_logits.at(0).second);
  return gap > kTolerance ? fmt::format("the logits differ by {:.2g}", gap) : "";
}

// A press's own refusal starts with its name, and a script's is an assert or a raise.
bool is_refusal(const std::string& error) {
  const auto is_named = [&](const Json& press) {
    return error.starts_with(press["name"].get<std::string>() + ": ");
  };
  return error.find("Error:") != std::string::npos ||
         error.find("Exception:") != std::string::npos ||
         std::ranges::any_of(presses::describe_presses(), is_named);
}

class Suite {
 public:
  Suite(const model::Model& model, const presses::ConfiguredPress& press)
      : model_(model),
        manifest_(model.manifest()),
        press_(press),
        tokens_(distinct_tokens(model.tokenizer())) {
    for (const engine::Cell& cell : cells_of(press))
      presses::check_press(press, manifest_, cell.budget);
  }

  [[nodiscard]] std::vector<CheckedCell> run_cells() const {
    const std::vector<engine::Cell> cells = cells_of(press_);
    std::vector<CheckedCell> checked;
    for (engine::Outcome& outcome : answer(kContextTokens, cells)) {
      checked.push_back({cells[checked.size()].budget, std::move(outcome)});
    }
    return checked;
  }

  Conformance run() {
    std::vector<engine::Cell> cells = cells_of(press_);
    const size_t own = cells.size();
    // This cell comes last, and so shows whether the press changes the tensors that cells share.
    cells.push_back({presses::parse_press("keydiff"), {.ratio = 0.5}});
    const Outcomes shared = answer(kContextTokens, cells);
    for (size_t i = 0; i < own; ++i) {
      // The engine ends a cell whose logits are not finite.
      const std::string& error = shared[i].error;
      if (error.starts_with("the logits")) breach(presses::Rule::kFiniteLogits, error);
      if (!error.empty()) return {.error = error, .breaches = breaches_};
      check_entries(shared[i], cells[i].budget);
      check_bytes(shared[i]);
    }
    const Outcomes alone = answer(kContextTokens, cells, /*share=*/false);
    check_short_contexts();
    Outcomes reversed = answer(kContextTokens, {cells.rbegin(), cells.rend()});
    std::ranges::reverse(reversed);
    for (size_t i = 0; i < cells.size(); ++i) {
      breach(presses::Rule::kSharedEqualsAlone, difference(shared[i], alone[i]));
      breach(presses::Rule::kOrderIndependence, difference(shared[i], reversed[i]));
    }
    presses::Waivers waived = press_.waived;
    // A reason to keep fewer is no excuse for keeping more.
    if (!breaches_.contains(presses::Rule::kBudgetHeld) && !press_.keeps_fewer.empty()) {
      waived.emplace(presses::Rule::kBudgetHeld, press_.keeps_fewer);
    }
    breach(presses::Rule::kBudgetHeld, shortfall_);
    return {.breaches = breaches_, .waived = waived};
  }

 private:
  void breach(presses::Rule rule, const std::string& how) {
    if (!how.empty()) breaches_.emplace(rule, how);
  }

  // The answer is forced, so that every run sees the same tokens.
  [[nodiscard]] Outcomes answer(size_t context_tokens, std::vector<engine::Cell> cells,
                                bool share = true) const {
    const auto question = tokens_.begin() + kContextTokens;
    engine::Request request{.question = {question, question + kQuestionTokens},
                            .cells = std::move(cells)};
    request.decoding.continuation = {question + kQuestionTokens, tokens_.end()};
    const int64_t visible =
        press_.reads_question ? std::min<int64_t>(kQuestionTokens, context_tokens) : 0;
    return answer_job(model_, {.share = share, .details = true},
                      {.context = {tokens_.begin(), tokens_.begin() + context_tokens},
                       .requests = {request},
                       .question_tokens = visible});
  }

  // Counts what is left of the context when the answer ends, so that late eviction counts too.
  void check_entries(const engine::Outcome& outcome, const presses::Budget& budget) {
    int64_t entries = 0;
    int64_t with_answer = 0;
    int64_t heads = 0;
    int64_t empty_heads = 0;  // which break a rule of their own
    for (size_t layer = 0; layer < outcome.kept.size(); ++layer) {
      if (!manifest_.layers[layer].pressed) continue;
      for (size_t head = 0; head < outcome.kept[layer].size(); ++head, ++heads) {
        const std::vector<int32_t>& held = outcome.final_kept[layer][head];
        entries += std::ranges::lower_bound(held, int32_t{kContextTokens}) - held.begin();
        with_answer += std::ssize(held);
        if (!outcome.kept[layer][head].empty()) continue;
        ++empty_heads;
        breach(presses::Rule::kNoEmptyHead,
               fmt::format("head {} of layer {} keeps nothing", head, layer));
      }
    }
    // A reader's budget does not limit what it keeps.
    if (!press_.takes_budget || press_.press->parts().reader) return;
    if (press_.press->parts().low_rank) {
      check_factors(outcome, budget);
      return;
    }
    // Some presses round, or take their share of all tokens seen.
    const int64_t asked = budget.capacity(kContextTokens);
    const int64_t most = (press_.evicts_while_decoding ? budget.capacity(kAllTokens) : asked) + 1;
    const int64_t spent = press_.evicts_while_decoding ? with_answer : entries;
    const auto finding = [&](int64_t count) {
      return fmt::format("a head keeps {} entries on average, and its budget is {}", count / heads,
                         asked);
    };
    if (entries > most * heads) breach(presses::Rule::kBudgetHeld, finding(entries));
    if (spent < (asked - 1) * (heads - empty_heads)) shortfall_ = finding(spent);
  }

  // A press that stores factors evicts nothing, so it is held to the bytes of the budget's entries.
  void check_factors(const engine::Outcome& outcome, const presses::Budget& budget) {
    engine::KeptPositions allowed = outcome.kept;
    for (size_t layer = 0; layer < allowed.size(); ++layer) {
      if (!manifest_.layers[layer].pressed) continue;
      for (std::vector<int32_t>& head : allowed[layer]) {
        head.erase(head.begin(), head.end() - budget.kept(std::ssize(head)));
      }
    }
    // The positions of all the context's entries are held once.
    const int64_t most = count_bytes(allowed, kContextTokens, number_bits(), 1) +
                         manifest_.kv_heads * int64_t{kContextTokens * sizeof(int32_t)};
    const std::string finding =
        fmt::format("it holds {} bytes, and its budget is {}", outcome.bytes.compressed, most);
    if (outcome.bytes.compressed > most) breach(presses::Rule::kBudgetHeld, finding);
    if (2 * outcome.bytes.compressed < most) shortfall_ = finding;
  }

  // Counts the bytes of the entries within the sliding windows. In pressed layers, a number has
  // `bits` bits and a key keeps the share `key_channels` of its channels. The count uses only the
  // model's shape, so it is independent of the cache's own.
  [[nodiscard]] int64_t count_bytes(const engine::KeptPositions& kept, int64_t next_position,
                                    int64_t bits, double key_channels) const {
    constexpr int64_t kPositionBytes = 4;
    constexpr int64_t kHeadBytes = 16;
    const int64_t width = manifest_.head_dim;
    int64_t bytes = 0;
    for (size_t index = 0; index < kept.size(); ++index) {
      const model::LayerSpec& layer = manifest_.layers[index];
      const int64_t entry = layer.pressed
                                ? (width + presses::share_of(width, key_channels)) * bits / 8
                                : 2 * width * number_bits() / 8;
      for (const std::vector<int32_t>& head : kept[index]) {
        const auto first = std::ranges::lower_bound(head, layer.expired_before(next_position));
        bytes += kHeadBytes + (head.end() - first) * (entry + kPositionBytes);
      }
    }
    return bytes;
  }

  [[nodiscard]] int64_t number_bits() const {
    return 8 * static_cast<int64_t>(model_.options().dtype().itemsize());
  }

  // The bytes must follow from the kept entries. A decode policy may add state and spare slots, and
  // like a quantised store it holds the entries that have left a sliding window. A reader's
  // summaries and an edit's bias add to the entries too.
  void check_bytes(const engine::Outcome& outcome) {
    const presses::Parts parts = press_.press->parts();
    const auto least = [&](const engine::KeptPositions& kept, int64_t next_position) {
      if (parts.low_rank) return int64_t{1};
      return count_bytes(kept, next_position, parts.store_bits.value_or(number_bits()),
                         parts.key_channels);
    };
    const bool owns_entries = parts.policy || parts.store_bits || parts.reader;
    const int64_t most =
        (parts.policy || parts.reader || parts.bias ? 2 : 1) *
        count_bytes(outcome.kept, owns_entries ? 0 : kContextTokens, number_bits(), 1);
    const auto report = [&](std::string_view when, int64_t bytes, std::string_view side,
                            int64_t bound) {
      breach(presses::Rule::kBytesAsReported,
             fmt::format("it reports {} bytes {}, and its entries take {} {}", bytes, when, side,
                         bound));
    };
    const engine::CacheBytes& bytes = outcome.bytes;
    if (bytes.compressed > most) report("for the context", bytes.compressed, "at most", most);
    if (const int64_t bound = least(outcome.kept, kContextTokens); bytes.compressed < bound) {
      report("for the context", bytes.compressed, "at least", bound);
    }
    if (const int64_t bound = least(outcome.final_kept, kAllTokens); bytes.final < bound) {
      report("at the end", bytes.final, "at least", bound);
    }
    if (bytes.peak < std::max(bytes.compressed, bytes.final)) {
      breach(presses::Rule::kBytesAsReported, "its peak is below what it held at another time");
    }
  }

  // A press may refuse a short context, but only with a message of its own.
  void check_short_contexts() {
    for (const size_t tokens : {1, 2, 5, 17}) {
      const std::string error = answer(tokens, {cells_of(press_)[0]})[0].error;
      if (error.empty() || is_refusal(error)) continue;
      breach(presses::Rule::kShortContexts, fmt::format("on a context of {}: {}", tokens, error));
    }
  }

  const model::Model& model_;
  const model::Manifest& manifest_;
  const presses::ConfiguredPress& press_;
  Tokens tokens_;
  std::map<presses::Rule, std::string> breaches_;
  std::string shortfall_;  // how the press stayed below a budget, if it did
};

}  // namespace

bool Conformance::passed() const {
  const auto is_waived = [&](const auto& breach) { return waived.contains(breach.first); };
  return error.empty() && std::ranges::all_of(breaches, is_waived);
}

std::string Conformance::text() const {
  if (!error.empty()) {
    const bool overflowed = breaches.contains(presses::Rule::kFiniteLogits);
    return fmt::format("  FAILED  {}: {}\n",
                       overflowed ? presses::name_of(presses::Rule::kFiniteLogits) : "to run",
                       error);
  }
  std::string text;
  for (size_t index = 0; index < presses::kRuleNames.size(); ++index) {
    const auto rule = static_cast<presses::Rule>(index);
    if (!breaches.contains(rule)) {
      text += fmt::format("  ok      {}\n", presses::name_of(rule));
    } else if (waived.contains(rule)) {
      text += fmt::format("  waived  {}: {}\n", presses::name_of(rule), waived.at(rule));
    } else {
      text += fmt::format("  FAILED  {}: {}\n", presses::name_of(rule), breaches.at(rule));
    }
  }
  return text;
}

Conformance check_conformance(const model::Model& model, const presses::ConfiguredPress& press) {
  return Suite(model, press).run();
}

std::vector<CheckedCell> run_checked_cells(const model::Model& model,
                                           const presses::ConfiguredPress& press) {
  return Suite(model, press).run_cells();
}

}  // namespace kvbench::run
