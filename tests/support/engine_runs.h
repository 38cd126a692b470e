#pragma once

#include "engine/engine.h"
#include "support/dense_model.h"

namespace kvbench {

// Free of the first ids, which are special.
inline Tokens random_tokens(uint64_t seed, int64_t count) {
  Random random(seed);
  Tokens tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(20 + random.below(280));
  return tokens;
}

inline Tokens joined(std::initializer_list<Tokens> parts) {
  Tokens all;
  for (const Tokens& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

inline Cell cell_of(std::string_view press, double ratio) {
  ConfiguredPress configured = parse_press(press);
  const Budget budget = configured.takes_budget ? Budget{.ratio = ratio} : Budget{};
  return {std::move(configured), budget};
}

// Submits a job whose outcomes will appear in `outcomes`, by cell.
inline void submit(Engine& engine, const Tokens& context, const Query& query,
                   std::vector<Outcome>& outcomes) {
  outcomes.assign(query.cells.size(), {.error = "never delivered"});
  engine.submit({context, {query}, [&outcomes](size_t, size_t cell, Outcome outcome) {
                   outcomes[cell] = std::move(outcome);
                 }});
}

inline std::vector<Outcome> answers(const Tokens& context, const Query& query,
                                    EngineOptions options = {}, const Model& model = tiny_model()) {
  options.details = true;
  std::vector<Outcome> outcomes;
  Engine engine(model, options);
  submit(engine, context, query, outcomes);
  engine.flush();
  return outcomes;
}

inline double logit_error(const TopLogits& top, const Tensor& expected) {
  std::vector<int64_t> ids;
  std::vector<float> logits;
  for (const auto& [id, logit] : top) {
    ids.push_back(id);
    logits.push_back(logit);
  }
  if (top.empty()) return kInfinity;
  return largest_difference(to_tensor(logits), expected.index_select(0, to_tensor(ids)));
}

// bool [heads, tokens]
inline Tensor marks_of(const std::vector<std::vector<int32_t>>& heads, int64_t tokens) {
  Tensor marks = at::zeros({std::ssize(heads), tokens}, at::kBool);
  for (int64_t head = 0; head < std::ssize(heads); ++head) {
    marks[head].index_fill_(0, to_tensor(heads[head]).to(at::kLong), true);
  }
  return marks;
}

// What follows the context sees only its kept entries.
inline LayerMask hiding_evicted(const KeptPositions& kept, int64_t context, int64_t tokens) {
  return [=](int64_t layer) {
    const Tensor in_context = at::arange(tokens).lt(context);
    return marks_of(kept[layer], tokens)
        .logical_or(in_context.logical_not())
        .unsqueeze(1)
        .logical_or(in_context.unsqueeze(1));
  };
}

}  // namespace kvbench
