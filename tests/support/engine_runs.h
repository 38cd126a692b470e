#pragma once

#include <numeric>

#include "engine/engine.h"
#include "support/dense_model.h"

namespace kvbench {

// Free of the first ids, which are special. None repeats, or the norms of two keys would tie.
inline Tokens random_tokens(uint64_t seed, int64_t count) {
  Random random(seed);
  Tokens tokens(900);
  std::iota(tokens.begin(), tokens.end(), 20);
  random.shuffle(tokens);
  tokens.resize(count);
  return tokens;
}

inline Tokens joined(std::initializer_list<Tokens> parts) {
  Tokens all;
  for (const Tokens& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

inline engine::Cell cell_of(std::string_view press, double ratio) {
  presses::ConfiguredPress configured = presses::parse_press(press);
  const presses::Budget budget =
      configured.takes_budget ? presses::Budget{.ratio = ratio} : presses::Budget{};
  return {std::move(configured), budget};
}

// Submits a job whose outcomes will appear in `outcomes`, by cell.
inline void submit(engine::Engine& engine, const Tokens& context, const engine::Request& request,
                   std::vector<engine::Outcome>& outcomes, int64_t question_tokens = 3) {
  outcomes.assign(request.cells.size(), {.error = "never delivered"});
  engine.submit({context,
                 {request},
                 [&outcomes](size_t, size_t cell, engine::Outcome outcome) {
                   outcomes[cell] = std::move(outcome);
                 },
                 question_tokens});
}

inline std::vector<engine::Outcome> answers(const Tokens& context, const engine::Request& request,
                                            engine::EngineOptions options = {},
                                            const model::Model& model = tiny_model(),
                                            int64_t question_tokens = 3) {
  options.details = true;
  std::vector<engine::Outcome> outcomes;
  engine::Engine engine(model, options);
  submit(engine, context, request, outcomes, question_tokens);
  engine.flush();
  return outcomes;
}

inline std::vector<engine::Cell> prefill_cells(const std::vector<double>& ratios) {
  std::vector<engine::Cell> cells{cell_of("none", 0)};
  for (const char* press :
       {"random", "streaming_llm", "knorm", "keydiff", "snapkv(window_size=8)", "tova",
        "lagkv(lag_size=16)", "observed_attention", "expected_attention",
        "adakv(snapkv(window_size=8))", "cold_prompt(heavy_hitter)", "entropy_budget",
        "layer_budget(knorm, shape=[5,4])", "entropy_adaptive", "cold_prompt(random)",
        "layer_presses([knorm, tova])"}) {
    for (const double ratio : ratios) cells.push_back(cell_of(press, ratio));
  }
  return cells;
}

inline std::vector<engine::Cell> decode_cells() {
  std::vector<engine::Cell> cells;
  for (const char* press :
       {"h2o", "h2o(group=repeat)", "h2o(positions=slot)", "cold_cache(heavy_hitter)",
        "cold_cache(random)", "cold_cache(l2, prompt=feed)", "fastgen(min_recovery=0.5)",
        "lagkv_stream(n_sink=4, lag_size=8)", "lagkv_stream(n_sink=4, lag_size=8, prefill=chunked)",
        "simlayerkv(lazy_threshold=0.2, n_recent=24)", "lighttransfer(n_recent=16, n_last=8)",
        "simlayerkv(lazy_threshold=0.2, n_recent=24, form=decode)", "quantize(knorm, bits=8)",
        "quantize(h2o, bits=8, scheme=kivi, group_size=8, residual=8)",
        "decoding(knorm, compression_interval=4)",
        "prefill_decoding(adakv(keydiff), decoding(adakv(tova), compression_interval=2))",
        "ratio_decoding(expected_attention, compression_interval=2)"}) {
    cells.push_back(cell_of(press, 0.6));
  }
  return cells;
}

inline engine::Request every_kind_of_cell(const std::vector<double>& ratios) {
  engine::Request request{.question = random_tokens(2, 7),
                          .cells = prefill_cells(ratios),
                          .decoding = {.max_new_tokens = 10}};
  for (const engine::Cell& cell : decode_cells()) request.cells.push_back(cell);
  request.decoding.ignore_eos = true;
  return request;
}

inline void check_equal(const engine::Request& request, const std::vector<engine::Outcome>& actual,
                        const std::vector<engine::Outcome>& expected) {
  for (size_t cell = 0; cell < request.cells.size(); ++cell) {
    const presses::ConfiguredPress& press = request.cells[cell].press;
    CAPTURE(press.spec);
    const engine::Outcome& left = actual[cell];
    const engine::Outcome& right = expected[cell];
    REQUIRE(left.error + right.error == "");
    CHECK(left.tokens == right.tokens);
    CHECK(left.kept == right.kept);
    CHECK(left.final_kept == right.final_kept);
    CHECK(left.kept_hash == right.kept_hash);
    CHECK(left.measured_ratio == right.measured_ratio);
    CHECK(left.bytes.compressed == right.bytes.compressed);
    CHECK(left.bytes.peak == right.bytes.peak);
    CHECK(left.bytes.final == right.bytes.final);
    CHECK(left.bytes.read == right.bytes.read);
    CHECK(left.bytes.summed == right.bytes.summed);
    // Rounding can move a number into the next code.
    const double tolerance = press.spec.starts_with("quantize") ? 2e-2 : 1e-4;
    CHECK(std::abs(left.last_logits.at(0).second - right.last_logits.at(0).second) < tolerance);
  }
}

inline double logit_error(const engine::TopLogits& top, const Tensor& expected) {
  std::vector<int64_t> ids;
  std::vector<float> logits;
  for (const auto& [id, logit] : top) {
    ids.push_back(id);
    logits.push_back(logit);
  }
  if (top.empty()) return kInfinity;
  return kernels::largest_difference(to_tensor(logits), expected.index_select(0, to_tensor(ids)));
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
inline LayerMask hiding_evicted(const engine::KeptPositions& kept, int64_t context,
                                int64_t tokens) {
  return [=](int64_t layer) {
    const Tensor in_context = at::arange(tokens).lt(context);
    return marks_of(kept[layer], tokens)
        .logical_or(in_context.logical_not())
        .unsqueeze(1)
        .logical_or(in_context.unsqueeze(1));
  };
}

}  // namespace kvbench
