#include "presses/dense.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvbench::presses {

double dot(const Vector& left, const Vector& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

double sum(const Vector& numbers) { return std::accumulate(numbers.begin(), numbers.end(), 0.0); }

double mean(const Vector& numbers) { return sum(numbers) / static_cast<double>(numbers.size()); }

double norm(const Vector& vector) { return std::sqrt(dot(vector, vector)); }

double cosine(const Vector& left, const Vector& right) {
  return dot(left, right) / norm(left) / norm(right);
}

Vector added(Vector left, const Vector& right, double factor) {
  for (size_t i = 0; i < left.size(); ++i) left[i] += factor * right[i];
  return left;
}

Vector softmax(Vector logits) {
  const double largest = std::ranges::max(logits);
  for (double& logit : logits) logit = std::exp(logit - largest);
  const double total = sum(logits);
  for (double& weight : logits) weight /= total;
  return logits;
}

Vector rotated(const Stream& stream, Vector vector, int position) {
  const model::RopeSpec& rope = stream.spec.rope;
  const size_t pairs = rope.frequencies.size();
  for (size_t c = 0; c < pairs; ++c) {
    const double angle = position * double{rope.frequencies[c]};
    const double low = vector[c] * rope.amplitude;
    const double high = vector[c + pairs] * rope.amplitude;
    vector[c] = low * std::cos(angle) - high * std::sin(angle);
    vector[c + pairs] = high * std::cos(angle) + low * std::sin(angle);
  }
  return vector;
}

Vector key_at(const Stream& stream, int head, int position) {
  return rotated(stream, stream.keys[head][position], position);
}

namespace {

// `turn` gives the position at which RoPE sees a token.
Vector weights_of(const Stream& stream, int query_head, int query, const Positions& positions,
                  const std::function<int(int)>& turn) {
  const Matrix& keys = stream.keys[query_head * stream.heads() / stream.query_heads()];
  const Vector vector = rotated(stream, stream.queries[query_head][query], turn(query));
  const int64_t window = stream.spec.sliding_window;
  Vector logits;
  for (const int at : positions) {
    const bool is_visible = at <= query && (window == 0 || at > query - window);
    const double product = dot(vector, rotated(stream, keys[at], turn(at)));
    logits.push_back(is_visible ? product * stream.spec.attention_scale : -INFINITY);
  }
  return softmax(logits);
}

}  // namespace

Vector attention_row(const Stream& stream, int query_head, int query, const Positions& positions) {
  return weights_of(stream, query_head, query, positions, std::identity());
}

Positions best(const Vector& scores, int count) {
  Positions order = range(0, static_cast<int>(scores.size()));
  std::ranges::stable_sort(order,
                           [&](int left, int right) { return scores[left] > scores[right]; });
  order.resize(std::min<size_t>(count, order.size()));
  std::ranges::sort(order);
  return order;
}

Vector lag_measure(const Matrix& rows, int first, int lag) {
  Vector deviations;
  for (const int token : range(first, first + lag)) {
    Vector scaled;
    for (size_t c = 0; c < rows[token].size(); ++c) {
      Vector next;
      for (const int other : range(first + lag, first + 2 * lag)) next.push_back(rows[other][c]);
      const auto [low, high] = std::ranges::minmax(next);
      scaled.push_back(high > low ? (rows[token][c] - low) / (high - low) : 0);
    }
    const double centre = mean(scaled);
    for (double& value : scaled) value -= centre;
    deviations.push_back(norm(scaled) / std::sqrt(scaled.size() - 1));
  }
  return softmax(deviations);
}

DenseCache::DenseCache(const Stream& stream, int head_count)
    : stream(stream), heads(head_count > 0 ? head_count : stream.heads()) {}

Vector DenseCache::pass(int count) {
  const int group = stream.query_heads() / static_cast<int>(heads.size());
  const Positions tokens = range(seen, seen + count);
  seen += count;
  for (const int token : tokens) {
    for (int head = 0; head < std::ssize(heads); ++head) {
      const Entry entry{.position = token, .sums = Vector(group)};
      admit ? admit(head, entry) : heads[head].push_back(entry);
    }
  }
  Vector outputs;
  for (const int token : tokens) {
    for (const int query_head : range(0, stream.query_heads())) {
      Head& head = heads[query_head / group];
      const Positions positions = positions_of(head);
      const Vector weights = weights_of(stream, query_head, token, positions, [&](int at) {
        return renumbers ? static_cast<int>(std::ranges::find(positions, at) - positions.begin())
                         : at;
      });
      const Matrix& values = stream.values[query_head * stream.heads() / stream.query_heads()];
      Vector output(stream.width());
      for (size_t i = 0; i < head.size(); ++i) {
        head[i].sums[query_head % group] += weights[i];
        head[i].last = (query_head % group > 0 ? head[i].last : 0) + weights[i] / group;
        for (size_t c = 0; c < output.size(); ++c)
          output[c] += weights[i] * values[positions[i]][c];
      }
      outputs.insert(outputs.end(), output.begin(), output.end());
    }
  }
  if (evict) evict(count);
  return outputs;
}

void DenseCache::keep(Head& head, const Positions& indices) {
  Head survivors;
  for (const int index : indices) survivors.push_back(head[index]);
  head = survivors;
}

Positions DenseCache::positions_of(const Head& head) {
  Positions positions;
  for (const Entry& entry : head) positions.push_back(entry.position);
  return positions;
}

Kept DenseCache::kept() const {
  Kept kept;
  for (const Head& head : heads) std::ranges::sort(kept.emplace_back(positions_of(head)));
  return kept;
}

void compare_steps(Pressed& pressed, DenseCache& dense, int context, int question) {
  REQUIRE(pressed.seen() == dense.seen);
  REQUIRE(pressed.kept() == dense.kept());
  while (dense.seen < dense.stream.length()) {
    const int position = dense.seen;
    CAPTURE(position);
    const int waiting = (position < context ? context : context + question) - position;
    const int count = waiting > 0 ? pressed.next_pass(waiting) : 1;
    const Vector output = pressed.pass(count, /*generated=*/waiting <= 0);
    const Vector expected = dense.pass(count);
    REQUIRE(pressed.kept() == dense.kept());
    REQUIRE(is_near(output, expected));
  }
}

}  // namespace kvbench::presses
