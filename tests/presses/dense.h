#pragma once

#include <functional>
#include <string_view>

#include "presses/pressed.h"

// Slow, plain references in double precision. They share no code with the library.
namespace kvbench::presses {

double dot(const Vector& left, const Vector& right);
double sum(const Vector& numbers);
double mean(const Vector& numbers);
double norm(const Vector& vector);
double cosine(const Vector& left, const Vector& right);
Vector softmax(Vector logits);
// left + factor * right
Vector added(Vector left, const Vector& right, double factor = 1);
Vector rotated(const Stream& stream, Vector vector, int position);
// After RoPE.
Vector key_at(const Stream& stream, int head, int position);
// The weights of one query on the keys at `positions`; 0 for those that it cannot see.
Vector attention_row(const Stream& stream, int query_head, int query, const Positions& positions);
// The indices of the `count` highest scores, ascending. Ties keep the lower index.
Positions best(const Vector& scores, int count);
// LagKV's softmax over the rows [first, first + lag), measured against the next `lag` rows.
Vector lag_measure(const Matrix& rows, int first, int lag);

// A cache of lists, which a test turns into a policy by setting `admit` and `evict`.
struct DenseCache {
  struct Entry {
    int position = 0;
    Vector sums{};     // the weights from each query head of the group, over all passes
    double last = 0;   // the last query's weight, averaged over the group
    Vector history{};  // for the policy
  };
  using Head = std::vector<Entry>;

  // With more heads than the stream has KV heads, each is held in copies.
  explicit DenseCache(const Stream& stream, int head_count = 0);

  // Admits the tokens, attends and evicts. Returns the output by token, query head and channel.
  Vector pass(int count);
  // Keeps the entries at these indices.
  static void keep(Head& head, const Positions& indices);
  static Positions positions_of(const Head& head);
  [[nodiscard]] Kept kept() const;

  const Stream& stream;
  std::vector<Head> heads;
  int seen = 0;
  bool renumbers = false;                                     // RoPE turns by slot
  std::function<void(int head, const Entry& entry)> admit{};  // by default appends
  std::function<void(int count)> evict{};
};

// Both have seen the same tokens. Takes them through the rest of a context of `context` tokens, a
// question and the remainder of the stream, comparing outputs and kept sets after every pass.
void compare_steps(Pressed& pressed, DenseCache& dense, int context, int question);

}  // namespace kvbench::presses
