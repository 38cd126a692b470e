#pragma once

#include "presses/core/press.h"

namespace kvbench {

// A press that gives each entry a score and keeps each head's best. Wrappers take the score alone.
class Scorer : public Press {
 public:
  [[nodiscard]] virtual Scores score(LayerView& layer) const = 0;
  // While decoding, queries are buffered only for a scorer that reads them.
  [[nodiscard]] virtual bool reads_queries() const { return false; }

  [[nodiscard]] Selection select(LayerView& layer, const Budget& budget) const override;

 protected:
  // Throws unless the layer has more tokens than a parameter's value.
  void require_more_than(const LayerView& layer, int64_t value, std::string_view parameter) const;
};

using ScorerPtr = std::shared_ptr<const Scorer>;

}  // namespace kvbench
