#pragma once

#include "presses/core/scorer.h"

namespace kvbench::presses {

// A press that needs nothing of a layer but one scorer's ranking. Such a press can also run on a
// cache while decoding.
class Allocator : public Press {
 public:
  ScorerPtr press;
};

}  // namespace kvbench::presses
