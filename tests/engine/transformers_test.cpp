#include <fstream>

#include "base/json.h"
#include "support/engine_runs.h"

namespace kvbench {

TEST_CASE("exported models give transformers' logits, in prefill and while decoding") {
  for (const std::string name : {"tiny", "tiny_llama3", "tiny_spm"}) {
    CAPTURE(name);
    const Json recorded = Json::parse(std::ifstream(test_model_file(name + ".expected.json")));
    const auto tokens = recorded["tokens"].get<Tokens>();
    std::vector<Tensor> rows;
    for (const Json& row : recorded["logits"])
      rows.push_back(to_tensor(row.get<std::vector<float>>()));
    const Tensor expected = at::stack(rows);  // of the last 20 of 150 positions
    const auto part = [&](int64_t begin, int64_t end) {
      return Tokens(tokens.begin() + begin, tokens.begin() + end);
    };
    const Bundle bundle(test_model_file(name + ".pt"));

    for (const auto& [dtype, tolerance] : {std::pair{"float32", 1e-4}, {"bfloat16", 0.25}}) {
      CAPTURE(tolerance);
      const auto model = load_model(bundle, {.dtype = dtype, .threads = 2});
      CHECK(largest_difference(dense_pass(*model, tokens).logits.slice(0, 130), expected) <
            tolerance);
      for (const int64_t context : {100, 131}) {
        const Query query{.question = part(context, 131),
                          .cells = {cell_of("none", 0)},
                          .continuation = joined({part(131, 150), {0}})};
        const Outcome outcome = answers(part(0, context), query, {.prefill_chunk = 37}, *model)[0];
        CHECK(logit_error(outcome.first_logits, expected[0]) < tolerance);
        CHECK(logit_error(outcome.last_logits, expected[19]) < tolerance);
        const Tensor targets = to_tensor(query.continuation).to(at::kLong).unsqueeze(1);
        const auto likelihood = expected.log_softmax(1).gather(1, targets).sum().item<double>();
        CHECK(std::abs(outcome.negative_log_likelihood + likelihood) < 5 * tolerance);
      }
    }
  }
}

}  // namespace kvbench
