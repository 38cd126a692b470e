// Draws a token without sorting. One pass sums the weights in narrow buckets of logits, and only
// the bucket in which a running sum reaches its bar is looked into.
#include "kernels/cpu/draw_row.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

namespace kvbench::kernels::cpu {
namespace {

// A token's weight is exp(-depth), where its depth is (largest logit - logit) / temperature. Beyond
// a depth of 40 it is too small to change a float64 sum, which includes the best token's 1.
constexpr int kBucketsPerDepth = 256;
constexpr int kBuckets = 40 * kBucketsPerDepth;

// The weight at the middle of each bucket.
const std::array<double, kBuckets>& middle_weights() {
  static const auto kWeights = [] {
    std::array<double, kBuckets> weights{};
    for (int i = 0; i < kBuckets; ++i) weights[i] = std::exp(-1.0 * i / kBucketsPerDepth);
    return weights;
  }();
  return kWeights;
}

// exp(offset / 256) for offsets of at most a half, where these Taylor terms err by under 1e-15.
double weight_beside_middle(double offset) {
  const double x = offset * (1.0 / kBucketsPerDepth);
  return 1 + x * (1 + x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24))));
}

// Of some tokens.
struct Amount {
  double count = 0;
  double weight = 0;

  Amount operator+(const Amount& other) const {
    return {count + other.count, weight + other.weight};
  }
};

class BucketedRow {
 public:
  struct Found {
    int64_t id;
    double reached;  // the weight of this token and of all that rank before it
  };

  BucketedRow(std::span<const float> logits, double largest, double temperature)
      : logits_(logits),
        largest_(largest),
        scale_(std::min(kBucketsPerDepth / temperature, std::numeric_limits<double>::max())),
        bucket_of_(logits.size()),
        buckets_(kBuckets + kDiscards) {
    for (size_t first = 0; first < logits.size(); first += kBlock) {
      add_block(first, static_cast<int32_t>(std::min(kBlock, logits.size() - first)));
    }
    buckets_.resize(kBuckets);
    while (buckets_.back().count == 0) buckets_.pop_back();
    const std::array<double, kBuckets>& middles = middle_weights();
    for (size_t i = 0; i < buckets_.size(); ++i) total_ += buckets_[i].weight *= middles[i];
  }

  [[nodiscard]] double total() const { return total_; }

  // The first token at which the running count or weight reaches `bar`, or else the last token
  // that has any weight.
  [[nodiscard]] Found find(double Amount::* measure, double bar) const {
    Amount before;
    size_t bucket = 0;
    while (bucket + 1 < buckets_.size() && (before + buckets_[bucket]).*measure < bar) {
      before = before + buckets_[bucket++];
    }
    std::vector<Member> members = members_of(static_cast<int16_t>(bucket));
    std::span<Member> left(members);
    while (left.size() > 1) {
      const std::span<Member> half = left.first(left.size() / 2);
      std::ranges::nth_element(left, half.end(), [](const Member& a, const Member& b) {
        return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
      });
      Amount after = before;
      for (const Member& member : half) after = after + Amount{1, member.weight};
      if (after.*measure >= bar) {
        left = half;
      } else {
        before = after;
        left = left.subspan(half.size());
      }
    }
    return {left[0].id, before.weight + left[0].weight};
  }

 private:
  static constexpr size_t kBlock = 512;
  static constexpr int32_t kDiscards = 16;  // buckets for the tokens without weight

  struct Member {
    float logit;
    int32_t id;
    double weight;
  };

  // The depth in units of buckets. All tokens without weight share the place after the last bucket.
  [[nodiscard]] double place_of(float logit) const {
    const double place = (largest_ - logit) * scale_;
    return place < kBuckets ? place : kBuckets;
  }

  // The steps have loops of their own, since all but the last can then be vectorised.
  void add_block(size_t first, int32_t count) {
    std::array<double, kBlock> numbers;
    int16_t* const buckets = bucket_of_.data() + first;
    for (int32_t i = 0; i < count; ++i) numbers[i] = place_of(logits_[first + i]);
    for (int32_t i = 0; i < count; ++i) {
      const auto nearest = static_cast<int32_t>(2 * numbers[i] + 1) >> 1;
      // Most tokens may lack weight, and additions to a single bucket would wait for each other.
      const int32_t spread = nearest == kBuckets ? i & (kDiscards - 1) : 0;
      buckets[i] = static_cast<int16_t>(nearest + spread);
      numbers[i] = weight_beside_middle(nearest - numbers[i]);
    }
    for (int32_t i = 0; i < count; ++i) {
      Amount& amount = buckets_[buckets[i]];
      amount = amount + Amount{1, numbers[i]};
    }
  }

  [[nodiscard]] std::vector<Member> members_of(int16_t bucket) const {
    const double middle = middle_weights()[bucket];
    std::vector<Member> members;
    auto next = bucket_of_.begin();
    while (static_cast<double>(members.size()) < buckets_[bucket].count) {
      next = std::find(next, bucket_of_.end(), bucket);
      const auto id = static_cast<int32_t>(next++ - bucket_of_.begin());
      members.push_back(
          {logits_[id], id, middle * weight_beside_middle(bucket - place_of(logits_[id]))});
    }
    return members;
  }

  std::span<const float> logits_;
  double largest_;
  double scale_;
  std::vector<int16_t> bucket_of_;
  std::vector<Amount> buckets_;
  double total_ = 0;
};

}  // namespace

int64_t draw_from_row(std::span<const float> logits, int64_t best, const Draw& draw) {
  if (!std::isfinite(logits[best])) return best;
  const BucketedRow row(logits, logits[best], draw.temperature);
  double kept = draw.top_k < std::ssize(logits)
                    ? row.find(&Amount::count, static_cast<double>(draw.top_k)).reached
                    : row.total();
  if (draw.top_p < 1) kept = row.find(&Amount::weight, draw.top_p * kept).reached;
  return row.find(&Amount::weight, draw.uniform * kept).id;
}

}  // namespace kvbench::kernels::cpu
