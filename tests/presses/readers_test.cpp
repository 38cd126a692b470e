// The readers against worked examples, and against their formulas for one query at a time.
#include <algorithm>
#include <cmath>
#include <set>

#include "presses/dense.h"
#include "presses/every_press.h"

namespace kvbench::presses {
namespace {

// What the query heads of one group read at one position.
struct GroupReading {
  std::vector<Positions> entries;  // by member of the group
  double numbers = 0;              // those read in order to choose
  Vector shares{};                 // SparQ's alpha, by member, if it mixes in the mean value
};

// The queries of one group at one position, and the entries that they see.
struct GroupView {
  const Stream& stream;
  int head;
  int position;
  Positions seen;

  [[nodiscard]] Vector query(int member) const {
    return rotated(stream, stream.queries[3 * head + member][position], position);
  }
  [[nodiscard]] Positions best_seen(const Vector& scores, int count) const {
    Positions chosen = best(scores, count);
    for (int& index : chosen) index = seen[index];
    return chosen;
  }
};

using DenseReader = std::function<GroupReading(const GroupView&, int budget)>;

DenseReader dense_quest(int page_size) {
  return [=](const GroupView& view, int budget) {
    std::vector<Positions> pages;
    for (const int position : view.seen) {
      if (pages.empty() || position % page_size == 0) pages.emplace_back();
      pages.back().push_back(position);
    }
    GroupReading reading{{}, 2.0 * view.stream.width() * std::ssize(pages)};
    for (int member = 0; member < 3; ++member) {
      const Vector query = view.query(member);
      Vector bounds;
      for (const Positions& page : pages) {
        Vector terms(query.size(), -1e300);
        for (const int position : page) {
          const Vector key = key_at(view.stream, view.head, position);
          for (size_t c = 0; c < key.size(); ++c) terms[c] = std::max(terms[c], query[c] * key[c]);
        }
        bounds.push_back(sum(terms));
      }
      Positions& read = reading.entries.emplace_back();
      const int count = std::min<int>(std::max(3, budget / page_size), pages.size());
      for (const int page : best(bounds, count)) read = joined(read, pages[page]);
    }
    return reading;
  };
}

DenseReader dense_oracle(bool sums_group) {
  return [=](const GroupView& view, int budget) {
    GroupReading reading;
    Vector total(view.seen.size());
    for (int member = 0; member < 3; ++member) {
      const Vector row =
          attention_row(view.stream, 3 * view.head + member, view.position, view.seen);
      reading.entries.push_back(view.best_seen(row, budget));
      total = added(total, row);
    }
    if (sums_group) reading.entries.assign(3, view.best_seen(total, budget));
    return reading;
  };
}

DenseReader dense_sparq(int rank, double recent_share, bool mean_value) {
  return [=](const GroupView& view, int budget) {
    const int width = view.stream.width();
    Matrix sizes;
    Vector total_sizes(width);
    for (int member = 0; member < 3; ++member) {
      for (double& size : sizes.emplace_back(view.query(member))) size = std::abs(size);
      total_sizes = added(total_sizes, sizes.back());
    }
    Matrix estimates(3);
    Vector scores(view.seen.size());
    for (int member = 0; member < 3; ++member) {
      Vector few(width);
      double rho = 0;
      for (const int c : best(total_sizes, rank)) {
        few[c] = view.query(member)[c];
        rho += sizes[member][c] / sum(sizes[member]);
      }
      for (const int position : view.seen) {
        const Vector key = key_at(view.stream, view.head, position);
        estimates[member].push_back(dot(few, key) / std::sqrt(width * rho));
      }
      scores = added(scores, estimates[member]);
    }
    std::fill_n(scores.rbegin(), 1 + std::min<int>(budget - 1, recent_share * budget), 1e300);
    GroupReading reading{std::vector(3, view.best_seen(scores, budget)),
                         1.0 * rank * std::ssize(view.seen) + (mean_value ? width : 0)};
    for (int member = 0; mean_value && member < 3; ++member) {
      const Vector weights = softmax(estimates[member]);
      double& share = reading.shares.emplace_back(0);
      for (const int index : best(scores, budget)) share += weights[index];
    }
    return reading;
  };
}

// Appends the output of one token to `output`, and returns the bytes that it reads.
double read_densely(const Stream& stream, const DenseReader& reader, int budget, int position,
                    Vector& output) {
  const auto window = static_cast<int>(stream.spec.sliding_window);
  const Positions seen = range(window > 0 ? std::max(0, position + 1 - window) : 0, position + 1);
  double numbers = 0;
  for (int head = 0; head < stream.heads(); ++head) {
    const GroupReading reading = std::ssize(seen) > budget
                                     ? reader({stream, head, position, seen}, budget)
                                     : GroupReading{std::vector(3, seen)};
    std::set<int> read_by_any;
    for (int member = 0; member < 3; ++member) {
      const Positions& read = reading.entries[member];
      read_by_any.insert(read.begin(), read.end());
      const Vector weights = attention_row(stream, 3 * head + member, position, read);
      const double share = reading.shares.empty() ? 1 : reading.shares[member];
      Vector mixed(stream.width());
      for (size_t i = 0; i < read.size(); ++i) {
        mixed = added(mixed, stream.values[head][read[i]], share * weights[i]);
      }
      for (const int entry : seen) {
        mixed = added(mixed, stream.values[head][entry], (1 - share) / std::ssize(seen));
      }
      output.insert(output.end(), mixed.begin(), mixed.end());
    }
    numbers += reading.numbers + 2.0 * stream.width() * std::ssize(read_by_any);
  }
  return 4 * numbers;
}

// Each token's value is 1 in the channel of its position, so an output shows the weights.
Matrix unit_values(int tokens) {
  Matrix values(tokens, Vector(tokens));
  for (int token = 0; token < tokens; ++token) values[token][token] = 1;
  return values;
}

}  // namespace

TEST_CASE("quest reads the pages with the largest bounds, and may miss the best entry") {
  Matrix keys{{1, 0}, {0, 2}, {3, 3}, {2, 1}, {-1, -2}, {0, 0}, {2, 4}, {0, -1}};
  for (Vector& key : keys) key.resize(8);
  Stream stream = stream_of(keys, unit_values(8));
  stream.queries[0][7] = {1, -1, 0, 0, 0, 0, 0, 0};
  stream.spec.attention_scale = std::sqrt(0.5F);
  Pressed pressed("quest(2, 0)", stream, {{.tokens = 6}, 7});
  CHECK_NEAR(pressed.pass(1, true), 0, 0, 0.1201, 0.2435, 0.2435, 0.1201, 0.0292, 0.2435);
  // Four summaries and six entries, each of 16 floats.
  CHECK(pressed.read_bytes() == 10 * 64);
  CHECK(pressed.kept() == Kept{range(0, 8)});
}

TEST_CASE("oracle_topk reads the entries with the most weight, of the group or of each head") {
  Stream stream = weighted_stream({{8, 1, 2, 5}, {1, 6, 2, 1}});
  stream.values = {unit_values(4)};
  Pressed summed("oracle_topk", stream, {{.tokens = 2}, 3});
  CHECK_NEAR(summed.pass(1, true), 0.8889, 0.1111, 0, 0, 0.1429, 0.8571, 0, 0);
  CHECK(summed.read_bytes() == 2 * 32);
  Pressed each("oracle_topk(group=each)", stream, {{.tokens = 2}, 3});
  CHECK_NEAR(each.pass(1, true), 8.0 / 13, 0, 0, 5.0 / 13, 0, 0.75, 0.25, 0);
  CHECK(each.read_bytes() == 4 * 32);
}

TEST_CASE("sparq ranks the entries by a few channels, and can mix in the mean value") {
  Stream stream = stream_of({{1, 0}, {0, 4}, {2, 0}, {-1, 0}}, {{0, 0}, {1, 0}, {2, 0}, {3, 0}});
  stream.queries[0][3] = {3, 1};
  stream.spec.attention_scale = std::sqrt(0.5F);
  CHECK_NEAR(Pressed("sparq(1, 0)", stream, {{.tokens = 3}, 3}).pass(1), 1.7878, 0);
  CHECK_NEAR(Pressed("sparq(1, 0, true)", stream, {{.tokens = 3}, 3}).pass(1), 1.7858, 0);
  // A query of zeros has equal estimates. It reads {0, 1, 3}, which have 3/4 of the weight.
  stream.queries[0][3] = {0, 0};
  CHECK_NEAR(Pressed("sparq(9, 0, true)", stream, {{.tokens = 3}, 3}).pass(1), 1 + 1.5 / 4, 0);
}

TEST_CASE("in passes of any size, a reader gives each query what it would choose alone") {
  struct Setting {
    int context;
    int budget;
    int window;
  };
  const std::vector<std::pair<std::string, DenseReader>> readers{
      {"quest(5, 0)", dense_quest(5)},           {"quest(1, 0)", dense_quest(1)},
      {"oracle_topk", dense_oracle(true)},       {"oracle_topk(group=each)", dense_oracle(false)},
      {"sparq(4)", dense_sparq(4, 0.25, false)}, {"sparq(3, 1, true)", dense_sparq(3, 1, true)}};
  for (const auto& [call, reader] : readers) {
    for (const Setting setting :
         {Setting{40, 12, 0}, {3, 21, 0}, {43, 16, 27}, {11, 1, 33}, {9, 2, 4}, {30, 9, 9}}) {
      INFO(call, " on ", setting.context, " tokens with a window of ", setting.window);
      Stream stream = random_stream(70, setting.context + 80);
      stream.spec.sliding_window = setting.window;
      Pressed pressed(call, stream, {{.tokens = setting.budget}, setting.context});
      for (const int count : {1, 67, 1, 1, 1, 7, 1, 1}) {
        Vector expected;
        double bytes = 0;
        for (const int position : range(pressed.seen(), pressed.seen() + count)) {
          bytes = read_densely(stream, reader, setting.budget, position, expected);
        }
        CHECK(is_near(pressed.pass(count, /*generated=*/count == 1), expected));
        if (count == 1) CHECK(pressed.read_bytes() == bytes);
      }
    }
  }
}

TEST_CASE("what a reader stores counts, and its dense layers store nothing") {
  const std::vector<Stream> layers = two_layers(50);
  const auto more_than_none = [&](const char* call) {
    Pressed reading(call, layers, {{.ratio = 0.5}, 42});
    Pressed full("none", layers, {{}, 42});
    const int64_t at_first = reading.bytes() - full.bytes();
    reading.generate_until(49);
    full.generate_until(49);
    return std::vector{at_first, reading.bytes() - full.bytes()};
  };
  // Two heads of width 16. There are 6 pages at first, and 7 at the end.
  CHECK(more_than_none("quest(8, 1)") == std::vector<int64_t>{6 * 2 * 128, 7 * 2 * 128});
  CHECK(more_than_none("sparq(mean_value=true)") == std::vector<int64_t>(2, 2 * 2 * 64));
  CHECK(more_than_none("oracle_topk") == std::vector<int64_t>(2));
}

TEST_CASE("under quantize, a reader attends to the coded entries that it chose") {
  const Stream stream = random_stream(71, 41);
  Pressed pressed("quantize(oracle_topk, bits=2)", stream, {{.tokens = 7}, 40});
  // The reference gets the context as it is stored, and the new entry exact.
  Stream coded = stream;
  for (int head = 0; head < 2; ++head) {
    for (const int position : range(0, 40)) {
      coded.keys[head][position] =
          rotated(stream, pressed.stored_keys()[head][position], -position);
      coded.values[head][position] = pressed.stored_values()[head][position];
    }
  }
  Vector expected;
  const double exact_bytes = read_densely(coded, dense_oracle(true), 7, 40, expected);
  CHECK(is_near(pressed.pass(1, true), expected));
  CHECK(pressed.read_bytes() >= exact_bytes / 16);
  CHECK(pressed.read_bytes() < exact_bytes / 2);
}

TEST_CASE("a reader is refused under a budget in bytes, and in a wrapper that would evict") {
  for (const char* call : {"quest", "quantize(sparq)", "layer_presses([knorm, oracle_topk])"}) {
    CHECK(refusal(call, {.ratio = 0.5}) == "");
    CHECK(refusal(call, {.byte_share = 0.5}).find("frees no memory") != std::string::npos);
    CHECK(refusal(call, {.bytes = 4096}).find("frees no memory") != std::string::npos);
  }
  for (const char* call :
       {"composed([knorm, quest])", "composed([layer_budget(quest)])",
        "prefill_decoding(quest, decoding(knorm))", "decoding(sparq)", "protect(quest)"}) {
    CHECK(refusal(call).ends_with("only in quantize, layer_presses, layer_budget or per_layer"));
  }
  CHECK(refusal("adakv(quest)").ends_with("quest gives none"));
}

}  // namespace kvbench::presses
