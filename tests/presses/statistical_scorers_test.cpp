// cap, cur, leverage, non_causal_attention and compactor.
#include <algorithm>
#include <cmath>

#include "presses/dense.h"

namespace kvbench::presses {
namespace {

constexpr int kGroup = 3;

// y' M^-1 y, by eliminating one variable after another.
double inverse_form(Matrix matrix, Vector y) {
  double form = 0;
  for (size_t i = 0; i < y.size(); ++i) {
    form += y[i] * y[i] / matrix[i][i];
    for (size_t row = i + 1; row < y.size(); ++row) {
      const double factor = -matrix[row][i] / matrix[i][i];
      matrix[row] = added(matrix[row], matrix[i], factor);
      y[row] += factor * y[i];
    }
  }
  return form;
}

// ridge I + sum of w y y'
Matrix gram(const Matrix& rows, const Vector& weights, double ridge) {
  Matrix matrix(rows[0].size(), Vector(rows[0].size()));
  for (size_t c = 0; c < matrix.size(); ++c) {
    matrix[c][c] = ridge;
    for (size_t j = 0; j < rows.size(); ++j) {
      matrix[c] = added(matrix[c], rows[j], weights[j] * rows[j][c]);
    }
  }
  return matrix;
}

Matrix standardized(Matrix scores) {
  Vector all;
  for (const Vector& head : scores) all.insert(all.end(), head.begin(), head.end());
  const double centre = mean(all);
  const double deviation =
      norm(added(all, Vector(all.size(), -centre))) / std::sqrt(all.size() - 1);
  for (Vector& head : scores) {
    for (double& score : head) score = (score - centre) / deviation;
  }
  return scores;
}

// Of the tokens after the sinks.
Vector cap(const Stream& stream, int head, int sinks, int future, double tau, double epsilon) {
  const Positions open = range(sinks, stream.length());
  const Matrix values(stream.values[head].begin() + sinks, stream.values[head].end());
  Vector scores(open.size());
  for (const int query_head : range(head * kGroup, (head + 1) * kGroup)) {
    Vector anchor(stream.width());
    for (const int token : open) {
      for (const int at : range(stream.length(), stream.length() + future)) {
        anchor = added(anchor, rotated(stream, stream.queries[query_head][token], at));
      }
    }
    Vector weights;
    for (const int at : open) weights.push_back(cosine(anchor, key_at(stream, head, at)));
    const double nearest = std::ranges::max(weights);
    for (double& weight : weights) weight = std::exp(tau * (weight - nearest));
    const Matrix capacity = gram(values, added(weights, Vector(open.size(), epsilon)), 1);
    for (size_t j = 0; j < open.size(); ++j) {
      scores[j] += weights[j] * inverse_form(capacity, values[j]) / kGroup;
    }
  }
  return scores;
}

// Exact leverage. A sketch wider than the keys gives the same, whatever its draws, once the keys
// are long enough for the ridge not to count.
Matrix leverage(const Stream& stream, int first, int end) {
  Matrix scores;
  for (const Matrix& keys : stream.keys) {
    Matrix centred(keys.begin() + first, keys.begin() + end);
    for (Vector& key : centred) {
      for (const int at : range(first, end)) key = added(key, keys[at], -1.0 / (end - first));
    }
    const Matrix spread = gram(centred, Vector(centred.size(), 1), 0);
    Vector& own = scores.emplace_back();
    for (const Vector& key : centred) own.push_back(inverse_form(spread, key));
  }
  return standardized(scores);
}

// The weights that a chunk's keys get from its queries. What it lacks of `size` is padded with
// zeros, as queries and as keys.
Vector chunk_votes(const Stream& stream, int head, const Positions& chunk, int size) {
  Vector votes(size);
  for (const int query_head : range(head * kGroup, (head + 1) * kGroup)) {
    for (const int row : range(0, size)) {
      Vector logits(size);
      for (int j = 0; row < std::ssize(chunk) && j < std::ssize(chunk); ++j) {
        logits[j] = dot(rotated(stream, stream.queries[query_head][chunk[row]], chunk[row]),
                        key_at(stream, head, chunk[j]));
      }
      votes = added(votes, softmax(logits), 1.0 / kGroup);
    }
  }
  return votes;
}

Matrix non_causal_attention(const Stream& stream, int first, int end, int size) {
  Matrix scores;
  for (const int head : {0, 1}) {
    Vector padded{0};
    for (int start = first; start < end; start += size) {
      const Positions chunk = range(start, std::min(end, start + size));
      const Vector votes = chunk_votes(stream, head, chunk, size);
      for (const int at : chunk)
        padded.push_back(votes[at - start] * norm(stream.values[head][at]));
    }
    padded.push_back(0);
    Vector& own = scores.emplace_back();
    for (const int j : range(0, end - first)) {
      own.push_back((padded[j] + padded[j + 1] + padded[j + 2]) / 3);
    }
  }
  return standardized(scores);
}

// Long keys, and queries that are as much shorter.
Stream with_long_keys(Stream stream) {
  for (const auto& [heads, factor] : {std::pair{&stream.keys, 64.0}, {&stream.queries, 1 / 64.0}}) {
    for (Matrix& head : *heads) {
      for (Vector& vector : head) vector = added(Vector(vector.size()), vector, factor);
    }
  }
  return stream;
}

}  // namespace

TEST_CASE("cap gives the scores of its reference, and keeps its sinks") {
  const Stream stream = random_stream(70, 37);
  const char* call = "cap(tau=3, n_future_positions=5, n_sink=2, epsilon=0.01)";
  const Matrix scores = scores_by(call, stream);
  for (const int head : {0, 1}) {
    CHECK_NEAR(Vector(scores[head].begin() + 2, scores[head].end()),
               cap(stream, head, 2, 5, 3, 0.01));
  }
  CHECK(kept_by(call, stream, {.tokens = 2}) == Kept(2, {0, 1}));
}

TEST_CASE("cur: the worked example") {
  // The keys' squared norms are 1, 4, 9, 1, 4 and the values' 4, 1, 1, 9, 1. As shares of windows
  // of two: .2, .8, .9, .1, 1 and .8, .2, .1, .9, 1.
  const Stream stream = stream_of({{1}, {2}, {3}, {1}, {2}}, {{2}, {1}, {1}, {3}, {1}});
  const auto scores = [&](const char* arguments) {
    return scores_by(fmt::format("cur({})", arguments), stream)[0];
  };
  CHECK_NEAR(scores("0, local_window_size=2"), .16 / 1.5, .16 / 1.5, .06, .06, 1 / 1.5);
  CHECK_NEAR(scores("1, key, local_window_size=2"), 1, .8 / 3, .3, .1 / 3, 1. / 3);
  CHECK_NEAR(scores("0, value, use_local_approximation=false"), .25, .0625, .0625, .5625, .0625);
  CHECK_NEAR(scores("0, kv_avg, use_local_approximation=false"), 1. / 7, 1. / 7, 2. / 7, 2. / 7,
             1. / 7);
  // A projection scales all vectors of one channel alike.
  CHECK_NEAR(scores("0, use_random_leverage=true"), scores("0"));
}

TEST_CASE(
    "leverage with a wide sketch is exact leverage, and with a narrow one follows its draws") {
  const Stream stream = with_long_keys(random_stream(71, 45));
  const Matrix scores = scores_by("leverage(64)", stream);
  const Matrix expected = leverage(stream, 0, 45);
  for (const int head : {0, 1}) CHECK_NEAR(scores[head], expected[head]);

  const auto kept_with = [&](uint64_t seed) {
    return Pressed("leverage(3)", stream, {.budget = {.ratio = 0.5}, .seed = seed}).kept();
  };
  CHECK(kept_with(1) == kept_with(1));
  CHECK(kept_with(1) != kept_with(2));
}

TEST_CASE("non_causal_attention gives the scores of its reference, also with a short last chunk") {
  const Stream stream = random_stream(72, 30, 0.5);
  for (const int size : {10, 8, 64}) {
    CAPTURE(size);
    const Matrix scores = scores_by(fmt::format("non_causal_attention({})", size), stream);
    const Matrix expected = non_causal_attention(stream, 0, 30, size);
    for (const int head : {0, 1}) CHECK_NEAR(scores[head], expected[head]);
  }
}

TEST_CASE("compactor blends its two terms between the tokens set aside, by default by the ratio") {
  const Stream stream = with_long_keys(random_stream(73, 60, 0.5));
  const Matrix outliers = leverage(stream, 3, 58);
  const Matrix attended = non_causal_attention(stream, 3, 58, 16);
  for (const auto& [blending, weight] : {std::pair{"None", 0.75}, {"0", 0.0}, {"3", 3.0}}) {
    Kept expected;
    for (const int head : {0, 1}) {
      Vector scores = added(attended[head], outliers[head], weight);
      scores.insert(scores.begin(), 3, INFINITY);
      scores.insert(scores.end(), 2, INFINITY);
      expected.push_back(best(scores, 15));
    }
    const std::string call = fmt::format("compactor(3, 2, 16, 64, {})", blending);
    CHECK(kept_by(call, stream, {.ratio = 0.75}) == expected);
  }
}

}  // namespace kvbench::presses
