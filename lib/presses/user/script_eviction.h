#pragma once

#include "presses/user/script_method.h"

namespace kvbench::presses {

// Has a script's function `evict` decide after each pass what a layer keeps.
class ScriptEviction : public CopiedPolicy<ScriptEviction> {
 public:
  // `state_shape` is that of one entry's state, so it is empty for a single number.
  ScriptEviction(const ScriptMethod& method, const LayerView& context, const Budget& budget,
                 std::vector<int64_t> state_shape, uint64_t seed);

  [[nodiscard]] Needs needs() const override;
  void update(cache::RaggedCache& cache, const Pass& pass) override;

 private:
  // Calls the script on heads of equal length, and marks what it keeps in bool [slots].
  void decide(cache::RaggedCache& cache, const Pass& pass, int64_t first_head, int64_t heads,
              const Tensor& kept) const;

  const ScriptMethod* method_;
  const model::LayerSpec* spec_;
  int64_t layer_;
  int64_t layers_;
  int64_t capacity_;
  double ratio_;
  std::vector<int64_t> state_shape_;
  uint64_t seed_;
};

}  // namespace kvbench::presses
