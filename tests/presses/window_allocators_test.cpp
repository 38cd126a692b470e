// The allocators that read the attention of the last queries: cake and defensivekv.
#include <algorithm>
#include <cmath>

#include "presses/dense.h"
#include "presses/every_press.h"

namespace kvbench::presses {
namespace {

// Adds a KV head with one query head, whose last queries put these weights on the tokens before
// them. Each query puts the rest of its weight on the first token of that window.
void add_head(Stream& stream, const Matrix& rows) {
  const int older = static_cast<int>(rows[0].size());
  const int length = older + static_cast<int>(rows.size());
  Matrix keys(length, Vector(length));
  Matrix queries(length, Vector(length, -100));
  for (int token = 0; token < length; ++token) keys[token][token] = 1;
  for (size_t row = 0; row < rows.size(); ++row) {
    Vector& query = queries[older + row];
    std::ranges::transform(rows[row], query.begin(), [](double w) { return std::log(w + 1e-30); });
    query[older] = std::log(1 - sum(rows[row]));
  }
  stream.queries.push_back(queries);
  stream.keys.push_back(keys);
  stream.values.push_back(keys);
  stream.output_projection.push_back(keys);
  stream.tokens.assign(length, kWord);
}

Stream with_rows(const Matrix& rows) {
  Stream stream;
  add_head(stream, rows);
  return stream;
}

// One query head's weights on the tokens before the window, by query.
Matrix window_rows(const Stream& stream, int query_head, int window) {
  Matrix rows;
  for (const int query : range(stream.length() - window, stream.length())) {
    rows.push_back(attention_row(stream, query_head, query, range(0, stream.length())));
    rows.back().resize(stream.length() - window);
  }
  return rows;
}

Vector mean_of_five(const Vector& values) {
  const int count = static_cast<int>(values.size());
  Vector means(count);
  for (int i = 0; i < count; ++i) {
    for (const int j : range(std::max(0, i - 2), std::min(count, i + 3))) means[i] += values[j] / 5;
  }
  return means;
}

Vector column_of(const Matrix& rows, size_t index) {
  Vector column;
  for (const Vector& row : rows) column.push_back(row[index]);
  return column;
}

// DefensiveKV's scores by head. As in the original, the window has the layer's largest.
Matrix defensive_scores(const Stream& stream, int window, double kept_share) {
  const int older = stream.length() - window;
  Matrix scores(2, Vector(older));
  Matrix norms = scores;
  Matrix mass = scores;
  double set_aside = 0;
  for (const int query_head : range(0, 6)) {
    const int head = query_head / 3;
    for (const Vector& row : window_rows(stream, query_head, window)) {
      const Vector smoothed = mean_of_five(row);
      for (int j = 0; j < older; ++j) {
        scores[head][j] = std::max(scores[head][j], smoothed[j] * sum(row) / sum(smoothed));
      }
      mass[head] = added(mass[head], row);
      set_aside += sum(Vector(row.end() - window, row.end())) / 6 / window;
    }
    for (const Vector& channel : stream.output_projection[query_head]) {
      for (int j = 0; j < older; ++j)
        norms[head][j] += std::abs(dot(channel, stream.values[head][j]));
    }
  }
  double largest = 0;
  for (const int head : {0, 1}) {
    const double least = mean(scores[head]);
    for (int j = 0; j < older; ++j) {
      scores[head][j] =
          std::max(scores[head][j], least) * norms[head][j] / sum(column_of(norms, j));
      largest = std::max(largest, scores[head][j]);
    }
  }
  for (const int head : {0, 1}) {
    const auto share_of_best = [&](int count) {
      double total = 0;
      for (const int j : best(mass[head], count)) total += mass[head][j];
      return total / sum(mass[head]);
    };
    int count = 0;
    while (count + 1 <= older * kept_share - window && share_of_best(count + 1) < 0.9 - set_aside)
      ++count;
    for (const int j : best(mass[head], count)) scores[head][j] = largest;
    scores[head].resize(stream.length(), largest);
  }
  return scores;
}

// What each row keeps if all compete for `count` entries a row.
Kept joint_best(const Matrix& scores, int count) {
  Vector all;
  for (const Vector& row : scores) all.insert(all.end(), row.begin(), row.end());
  const int length = static_cast<int>(scores[0].size());
  Kept kept(scores.size());
  for (const int index : best(all, count * static_cast<int>(scores.size()))) {
    kept[index / length].push_back(index % length);
  }
  return kept;
}

// Layers whose preferences under tau1=1e9 are in the ratio of these numbers.
std::vector<int> cake_lengths(const Vector& preferences, int budget) {
  std::vector<Stream> layers;
  for (const double preference : preferences) {
    Matrix rows(2, Vector(12, 0.01));
    rows[0][0] += 0.05 * std::sqrt(preference);
    layers.push_back(with_rows(rows));
  }
  return Pressed("cake(2, tau1=1e9)", layers, {{.tokens = budget}}).lengths();
}

}  // namespace

TEST_CASE("cake: the worked examples") {
  const Pressed pressed("cake(2)", with_rows({{0.6, 0.2}, {0.2, 0.2}}), {{.tokens = 3}});
  CHECK_NEAR(pressed.metric("window_entropy"), 1.2722);
  CHECK_NEAR(pressed.metric("window_variance"), 0.08);
  CHECK(cake_lengths({7, 2, 1}, 10) == std::vector{2 + 12, 2 + 7, 2 + 5});
}

TEST_CASE("cake spends the whole budget, whatever the preferences") {
  // Of 33, the counts go from (21, 11, 0) to (12, 16, 4), (12, 16, 5) and (12, 12, 9).
  CHECK(cake_lengths({65, 34, 1}, 13) == std::vector{14, 14, 11});
  CHECK(cake_lengths({0, 0, 0}, 7) == std::vector{7, 7, 7});
  CHECK(cake_lengths({0, 1}, 7) == std::vector{2, 12});
  // The powers of these preferences would overflow.
  const std::vector<int> lengths =
      Pressed("cake(8, 0.001, 0.001)", two_layers(60), {{.tokens = 20}}).lengths();
  CHECK(lengths == std::vector{8, 32});
}

TEST_CASE("cake equals a dense implementation, at the model's own scale") {
  constexpr int kWindow = 8;
  std::vector<Stream> layers = two_layers(70);
  for (Stream& layer : layers) layer.spec.attention_scale = 0.15F;
  const Pressed pressed("cake(8, 1.6, 2, gamma=50)", layers, {{.tokens = 25}});
  Vector preferences;
  for (const int layer : {0, 1}) {
    double entropy = 0;
    double variance = 0;
    Matrix scores(2, Vector(70 - kWindow));
    for (const int query_head : range(0, 6)) {
      const Matrix rows = window_rows(layers[layer], query_head, kWindow);
      Vector own;
      for (size_t j = 0; j < rows[0].size(); ++j) {
        const Vector column = column_of(rows, j);
        const Vector centred = added(column, Vector(kWindow, mean(column)), -1);
        for (const double weight : column) entropy -= weight * std::log(weight + 1e-10);
        variance += dot(centred, centred) / (kWindow - 1);
        own.push_back(mean(column) + 50 * dot(centred, centred) / (kWindow - 1));
      }
      scores[query_head / 3] = added(scores[query_head / 3], mean_of_five(own));
    }
    preferences.push_back(std::pow(entropy, 1 / 1.6) * std::sqrt(variance));
    for (const int head : {0, 1}) {
      CHECK(pressed.kept(layer)[head] ==
            joined(best(scores[head], pressed.lengths()[layer] - kWindow), range(62, 70)));
    }
  }
  // Rounding down leaves one of the 34 entries over, which the first layer gets.
  const int second = static_cast<int>(34 * preferences[1] / sum(preferences));
  CHECK(second != 17);
  CHECK(pressed.lengths() == std::vector{kWindow + 34 - second, kWindow + second});
}

TEST_CASE("defensivekv: the worked example") {
  const Matrix rows{{0.5, 0.1, 0.1, 0}, {0.1, 0.1, 0.3, 0.1}};
  Stream stream = with_rows(rows);
  CHECK(kept_by("defensivekv(2, 1)", stream, {.tokens = 3}) == Kept{{0, 4, 5}});
  CHECK(kept_by("defensivekv(2, 1)", stream, {.tokens = 4}) == Kept{{0, 2, 4, 5}});

  // The first head's values now weigh little at tokens 0 and 2. Only token 0 is promoted, and only
  // at a budget of 5, where the limit is 1.
  add_head(stream, rows);
  stream.values[0][0][0] = stream.values[0][2][2] = 0.01;
  stream.values[0][1][1] = 0.9;
  stream.values[0][3][3] = 0.5;
  CHECK(kept_by("defensivekv(2, 1)", stream, {.tokens = 4}) == Kept{{4, 5}, range(0, 6)});
  CHECK(kept_by("defensivekv(2, 1)", stream, {.tokens = 5}) == Kept{{0, 1, 4, 5}, range(0, 6)});
}

TEST_CASE("defensivekv equals a dense implementation, in both scopes") {
  const std::vector<Stream> layers = two_layers(80);
  for (const auto& [budget, count] :
       {std::pair{Budget{.ratio = 0.75}, 20}, {Budget{.tokens = 55}, 55}}) {
    INFO("keeping ", count);
    const Pressed by_layer("defensivekv(6)", layers, {budget});
    const Pressed by_model("defensivekv(6, scope=model)", layers, {budget});
    Matrix all;
    Kept kept;
    for (const int layer : {0, 1}) {
      const Matrix scores = defensive_scores(layers[layer], 6, count / 80.0);
      CHECK(by_layer.kept(layer) == joint_best(scores, count));
      all.insert(all.end(), scores.begin(), scores.end());
      std::ranges::copy(by_model.kept(layer), std::back_inserter(kept));
    }
    CHECK(kept == joint_best(all, count));
  }
}

TEST_CASE("cake and defensivekv keep the newest if the budget is below the window") {
  for (const char* call : {"cake", "defensivekv", "defensivekv(scope=model)"}) {
    const Pressed pressed(call, two_layers(50), {{.tokens = 10}});
    for (const int layer : {0, 1}) CHECK(pressed.kept(layer) == Kept(2, range(40, 50)));
    CHECK(pressed.warns());
  }
  CHECK(refusal("cake(1)") == "cake: window_size must be at least 2, got 1");
}

}  // namespace kvbench::presses
