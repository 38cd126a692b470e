#pragma once

#include <string_view>
#include <vector>

#include "run/plan/input.h"

namespace kvbench::run {

// Gives the inputs that ask all turns of a sample, under the config's `history`. That is one input,
// except that under "none" each turn with a gold answer has its own. Throws InputError.
std::vector<SampleInput> ask_sample(const text::FramedContext& context, tasks::Sample sample,
                                    std::string_view history, text::PromptOptions options,
                                    int64_t context_limit);

}  // namespace kvbench::run
