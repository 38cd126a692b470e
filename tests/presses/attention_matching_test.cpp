#include <algorithm>
#include <cmath>

#include "presses/dense.h"
#include "presses/every_press.h"

namespace kvbench::presses {
namespace {

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix[0].size());
  for (const Vector& row : matrix) {
    for (size_t column = 0; column < row.size(); ++column) result[column].push_back(row[column]);
  }
  return result;
}

Vector applied(const Matrix& matrix, const Vector& vector) {
  Vector result;
  for (const Vector& row : matrix) result.push_back(dot(row, vector));
  return result;
}

// Least squares by Gauss-Jordan elimination of the normal equations.
Vector least_squares(const Matrix& matrix, const Vector& target) {
  const Matrix columns = transposed(matrix);
  Matrix system;
  for (size_t i = 0; i < columns.size(); ++i) {
    system.push_back(applied(columns, columns[i]));
    if (matrix.size() < columns.size()) system[i][i] += 1e-6;
    system[i].push_back(dot(columns[i], target));
  }
  for (size_t i = 0; i < system.size(); ++i) {
    system[i] = added(Vector(system[i].size()), system[i], 1 / system[i][i]);
    for (size_t other = 0; other < system.size(); ++other) {
      if (other != i) system[other] = added(system[other], system[i], -system[other][i]);
    }
  }
  return transposed(system).back();
}

struct MatchedEntry {
  int position;
  double weight;  // exp(bias)
  Vector value;
};

std::vector<MatchedEntry> match_densely(const Stream& stream, int head, const Matrix& queries,
                                        const Positions& stretch, int count) {
  Matrix terms;
  Vector masses;
  Matrix outputs;
  Vector importance(stretch.size());
  for (const Vector& query : queries) {
    Vector logits;
    for (const int j : stretch) {
      logits.push_back(stream.spec.attention_scale * dot(query, key_at(stream, head, j)));
    }
    const Vector weights = softmax(logits);
    masses.push_back(1 / std::ranges::max(weights));
    terms.push_back(added(Vector(weights.size()), weights, masses.back()));
    Vector& output = outputs.emplace_back(stream.width());
    for (size_t j = 0; j < stretch.size(); ++j) {
      importance[j] += weights[j] * weights[j];
      output = added(output, stream.values[head][stretch[j]], weights[j]);
    }
  }
  const Positions kept = best(importance, count);
  Matrix columns;
  for (const int j : kept) columns.push_back(transposed(terms)[j]);
  Matrix rows = transposed(columns);

  Vector direction(count, 1);
  for (int round = 0; round < 3; ++round) {
    direction = applied(columns, applied(rows, direction));
    direction = added(Vector(count), direction, 1 / norm(direction));
  }
  const double largest = std::pow(norm(applied(rows, direction)), 2);
  Vector weights = least_squares(rows, masses);
  for (int step = 0; step <= 2; ++step) {
    const Vector gradient = applied(columns, added(applied(rows, weights), masses, -1));
    if (step > 0) weights = added(weights, gradient, -1 / largest);
    for (double& weight : weights) weight = std::clamp(weight, std::exp(-3.0), std::exp(3.0));
  }

  for (Vector& row : rows) {
    const double total = dot(row, weights);
    for (int j = 0; j < count; ++j) row[j] *= weights[j] / total;
  }
  Matrix channels;
  for (const Vector& target : transposed(outputs)) channels.push_back(least_squares(rows, target));
  std::vector<MatchedEntry> entries;
  entries.reserve(count);
  for (int j = 0; j < count; ++j) {
    entries.push_back({stretch[kept[j]], weights[j], transposed(channels)[j]});
  }
  return entries;
}

struct MatchSetting {
  int context;
  int kept;
  int sinks;
  int stretches;
  int queries;  // of each query head
  const char* call;
};

std::vector<MatchedEntry> match_head(const Stream& stream, int head, const MatchSetting& setting) {
  const auto [context, kept, sinks, stretches, rows, call] = setting;
  Matrix queries;
  for (int member = 0; member < 3; ++member) {
    for (int i = 0; i < rows; ++i) {
      const int position = i * context / rows;
      queries.push_back(rotated(stream, stream.queries[3 * head + member][position], position));
    }
  }
  std::vector<MatchedEntry> entries;
  const auto leave_alone = [&](const Positions& positions) {
    for (const int j : positions) entries.push_back({j, 1, stream.values[head][j]});
  };
  leave_alone(range(0, sinks));
  const int rest = context - sinks;
  for (int i = 0; i < stretches; ++i) {
    const int first = i * rest / stretches;
    const int end = (i + 1) * rest / stretches;
    const int count = (kept - sinks) * end / rest - (kept - sinks) * first / rest;
    const Positions stretch = range(sinks + first, sinks + end);
    if (count == end - first) {
      leave_alone(stretch);
    } else if (count > 0) {
      std::ranges::copy(match_densely(stream, head, queries, stretch, count),
                        std::back_inserter(entries));
    }
  }
  leave_alone(range(context, stream.length()));
  return entries;
}

Vector matched_output(const Stream& stream, int query_head, int position,
                      const std::vector<MatchedEntry>& entries) {
  Positions positions;
  for (const MatchedEntry& entry : entries) positions.push_back(entry.position);
  Vector weights = attention_row(stream, query_head, position, positions);
  for (size_t j = 0; j < entries.size(); ++j) weights[j] *= entries[j].weight;
  Vector output(stream.width());
  for (size_t j = 0; j < entries.size(); ++j) {
    output = added(output, entries[j].value, weights[j] / sum(weights));
  }
  return output;
}

}  // namespace

TEST_CASE("attention_matching gives the kept key the mass and the output of its stretch") {
  Stream stream = stream_of({{0}, {0}, {1}, {0}}, {{0}, {2}, {4}, {0}});
  // Two of three queries are taken, those at the positions 0 and 1.
  stream.queries = {{{0}, {std::log(4)}, {9}, {0}}};
  Pressed pressed("attention_matching(context, 0, max_queries=2)", stream, {{.tokens = 1}, 3});
  CHECK(pressed.kept() == Kept{{2}});
  // A key, a value, a position and a bias, and the head's span.
  CHECK(pressed.bytes() == 16 + 16);
  // The fitted weight 2.25 and value 2.5 meet the new entry's weight 1 and value 0.
  CHECK_NEAR(pressed.pass(1, true), 2.25 * 2.5 / 3.25);
  CHECK(pressed.read_bytes() == 12 + 8);
}

TEST_CASE("attention_matching agrees with a plain solution of its fits") {
  for (const MatchSetting& setting : std::vector<MatchSetting>{
           {100, 20, 4, 1, 100, "attention_matching(context)"},
           {60, 25, 2, 4, 13, "attention_matching(context, 2, 15, 40)"},
           {60, 6, 0, 12, 60, "attention_matching(context, 0, 5)"},     // Some keep nothing.
           {60, 55, 0, 12, 60, "attention_matching(context, 0, 5)"},    // Some lose nothing.
           {40, 12, 1, 1, 2, "attention_matching(context, 1, 64, 6)"},  // The rows are too few.
           {60, 20, 4, 1, 60, "prefill_decoding(attention_matching(context), decoding(knorm))"}}) {
    INFO(setting.call, " keeping ", setting.kept);
    const Stream stream = random_stream(72, setting.context + 15);
    const std::vector heads{match_head(stream, 0, setting), match_head(stream, 1, setting)};
    Pressed pressed(setting.call, stream, {{.tokens = setting.kept}, setting.context});
    for (const int count : {1, 13, 1}) {
      Vector expected;
      for (const int position : range(pressed.seen(), pressed.seen() + count)) {
        for (int head = 0; head < 6; ++head) {
          const Vector output = matched_output(stream, head, position, heads[head / 3]);
          expected.insert(expected.end(), output.begin(), output.end());
        }
      }
      CHECK(norm(added(pressed.pass(count), expected, -1)) < 1e-4 * norm(expected));
    }
  }
}

TEST_CASE("attention_matching needs a budget above its sinks, and the whole context") {
  CHECK(refusal("attention_matching", {.tokens = 4}) ==
        "attention_matching: the token budget of 4 must be above its n_sink of 4");
  CHECK(error_of([] {
          kept_by("attention_matching(context)", random_stream(1, 9), {.ratio = 0.6});
        }) == "attention_matching: needs more tokens than its n_sink of 4, and the budget keeps 3");
  CHECK(refusal("composed([knorm, attention_matching(context)])").ends_with("it must be first"));
  CHECK(refusal("protect(attention_matching)").ends_with("none can be added or left as it is"));
}

}  // namespace kvbench::presses
