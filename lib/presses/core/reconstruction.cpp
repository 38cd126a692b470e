#include "presses/core/reconstruction.h"

#include <cmath>

#include "model/bundle.h"
#include "presses/core/replay_columns.h"

namespace kvbench::presses {
namespace {

// The tokens of a text that other text follows. The last is left out, since it may have merged.
Tokens firm_tokens(const text::Tokenizer& tokenizer, const std::string& text) {
  Tokens tokens = tokenizer.encode(text);
  if (!tokens.empty() && !tokenizer.is_special(tokens.back())) tokens.pop_back();
  return tokens;
}

// The chat framing without thinking, if the context starts with it or with a system turn. A context
// that does not is repeated with no framing but a newline.
text::Framing framing_of(const LayerView& layer) {
  const model::Bundle& bundle = *layer.place().bundle;
  const text::Framing& chat = bundle.framing(/*chat_template=*/true, /*thinking=*/false);
  const std::span<const Token> ids = layer.token_ids();
  const auto starts_with = [&](const Tokens& start) {
    return std::ranges::mismatch(start, ids).in1 == start.end();
  };
  if (!bundle.has_chat_template()) return {.head = "", .tail = "\n"};
  Tokens head = bundle.tokenizer().encode(chat.head);
  // The head's last token may have merged with the text after it.
  if (!head.empty()) head.pop_back();
  if (starts_with(head)) return chat;
  if (chat.system && starts_with(firm_tokens(bundle.tokenizer(), chat.system->head))) {
    const Tokens user_opening = firm_tokens(bundle.tokenizer(), chat.system->tail);
    if (!std::ranges::search(ids, user_opening).empty()) {
      return {.head = chat.system->head, .tail = chat.tail};
    }
  }
  return {.head = "", .tail = "\n"};
}

// The instruction to repeat the tokens from `first` to `end`, and those tokens as its answer.
Tokens repetition(const LayerView& layer, int64_t first, int64_t end, int64_t previous_chunk) {
  constexpr int64_t kCueTokens = 8;
  const text::Tokenizer& tokenizer = *layer.place().tokenizer;
  Tokens tokens = tokenizer.encode(
      previous_chunk == 0 ? "\n\nRepeat the previous context exactly."
                          : "\n\nRepeat the part of the previous context exactly, starting with");
  const auto append = [&](std::span<const Token> more) {
    tokens.insert(tokens.end(), more.begin(), more.end());
  };
  append(layer.token_ids().first(first).last(std::min(kCueTokens, previous_chunk)));
  append(tokenizer.encode(framing_of(layer).tail));
  append(layer.token_ids().subspan(first, end - first));
  return tokens;
}

// The length of each value v after each query head's output projection O: [heads, G, tokens]. It is
// the root of v'(O'O)v, which avoids the large tensor O v.
Tensor output_norms(LayerView& layer) {
  const Tensor projection = layer.output_projection();
  const Tensor values = layer.values().unsqueeze(1);
  return values.matmul(projection.mT().matmul(projection)).mul_(values).sum(-1).clamp_min(0).sqrt();
}

}  // namespace

int64_t template_tokens(const LayerView& layer) {
  const Tokens head = layer.place().tokenizer->encode(framing_of(layer).head);
  return std::min(std::ssize(head), layer.tokens());
}

Tensor Reconstruction::scores(LayerView& layer) const {
  const Tensor& keys = layer.keys();
  const Tensor norms = normalized ? output_norms(layer) : Tensor();
  Tensor scores = keys.new_zeros({layer.heads(), layer.tokens()});
  const int64_t start = template_tokens(layer);
  for (int64_t first = start; first < layer.tokens(); first += chunk_size) {
    const int64_t end = std::min(first + chunk_size, layer.tokens());
    const int64_t sinks = std::min(n_sink, first);
    const auto sinks_and_chunk = [&](const Tensor& entries, int64_t dimension) {
      return at::cat({entries.slice(dimension, 0, sinks), entries.slice(dimension, first, end)},
                     dimension);
    };
    const Replayed& replayed =
        layer.replay().run(repetition(layer, first, end, first == start ? 0 : chunk_size));
    ReplaySoftmax softmax{.spec = *layer.place().spec,
                          .keys = sinks_and_chunk(keys, 1),
                          .positions = sinks_and_chunk(layer.tensors().positions[0], 0),
                          .scale = 1 / std::sqrt(keys.size(2))};
    if (normalized) softmax.row_factors = replayed.hidden.to(at::kFloat).norm(2, -1).reciprocal();
    const Tensor peaks = replay_columns(replayed, softmax, OverRows::kMax).slice(2, sinks);
    if (normalized) peaks.mul_(norms.slice(2, first, end));
    scores.slice(1, first, end).copy_(peaks.amax(1));
  }
  return scores;
}

}  // namespace kvbench::presses
