#include "support/tensors.h"

// After tensors.h, which settles whose CHECK it is.
#include "engine/memory/sequence_cache.h"
#include "model/rope.h"
#include "presses/pressed.h"
#include "presses/registry/registry.h"
#include "text/tokenizer.h"

namespace kvbench::presses {
namespace {

class TestTokenizer : public text::Tokenizer {
 public:
  [[nodiscard]] Tokens encode(std::string_view text) const override {
    return text == "[INST]" ? Tokens{kOpenBracket, kInst, kCloseBracket} : Tokens{kWord + 1};
  }
  [[nodiscard]] std::string decode(std::span<const Token> /*tokens*/) const override { return ""; }
  [[nodiscard]] std::string piece(Token token) const override {
    const std::vector<std::string> pieces{"<s>", ",", " \n", "[", "]", "INST"};
    return token < std::ssize(pieces) ? pieces[token] : " word.";
  }
  [[nodiscard]] bool is_special(Token token) const override { return token == kSpecial; }
};

const TestTokenizer kTokenizer;

// -> float32 [tokens, heads, channels]
Tensor by_token(const std::vector<Matrix>& heads) {
  Vector flat;
  for (const Matrix& head : heads) {
    for (const Vector& vector : head) flat.insert(flat.end(), vector.begin(), vector.end());
  }
  const Tensor numbers = to_tensor(flat).view({std::ssize(heads), std::ssize(heads[0]), -1});
  return numbers.to(at::kFloat).transpose(0, 1).contiguous();
}

Matrix to_matrix(const Tensor& rows) {
  Matrix matrix;
  for (const Tensor& row : rows.unbind()) matrix.push_back(to_vector<double>(row));
  return matrix;
}

// A stream as a model would project it.
struct Projected {
  explicit Projected(const Stream& stream)
      : spec(stream.spec),
        tokens(stream.tokens),
        positions(at::arange(stream.length(), at::kInt)),
        raw_queries(by_token(stream.queries)),
        raw_keys(by_token(stream.keys)),
        values(by_token(stream.values)),
        queries(model::Rotation(spec.rope, positions).apply(raw_queries)),
        keys(model::Rotation(spec.rope, positions).apply(raw_keys)) {
    if (stream.output_projection.empty()) return;
    output_projection = by_token(stream.output_projection).flatten(1);
  }

  [[nodiscard]] LayerTensors prefill(int64_t count) const {
    const auto by_head = [&](const Tensor& rows) {
      return rows.slice(0, 0, count).transpose(0, 1).clone(at::MemoryFormat::Contiguous);
    };
    return {.keys = by_head(keys),
            .values = by_head(values),
            .positions = positions.slice(0, 0, count).repeat({keys.size(1), 1}),
            .queries = queries.slice(0, 0, count),
            .raw_queries = raw_queries.slice(0, 0, count),
            .next_position = count,
            .observing = count,
            .token_ids = std::span(tokens).first(count)};
  }

  Tensor step(engine::LayerMemory& layer, int64_t first, int64_t count, bool generated) const {
    const auto rows = [&](const Tensor& all) { return all.narrow(0, first, count).clone(); };
    Pass pass{.tokens = std::span(tokens).subspan(first, count),
              .entries = {rows(keys), rows(values), rows(positions), 0, count, first},
              .generated = generated,
              .queries = rows(queries),
              .raw_queries = rows(raw_queries),
              .raw_keys = rows(raw_keys)};
    layer.admit(pass);
    const kernels::Queries all{pass.queries, rows(positions), spec.attention_scale,
                               spec.sliding_window};
    engine::BatchAttention reads(all);
    layer.attend(pass, reads);
    const kernels::Attention attention = reads.run();
    pass.log_sum_exp = attention.log_sum_exp;
    layer.update(pass);
    return attention.output;
  }

  model::LayerSpec spec;
  Tokens tokens;
  Tensor positions;
  Tensor raw_queries;
  Tensor raw_keys;
  Tensor values;
  Tensor queries;
  Tensor keys;
  Tensor output_projection;
};

}  // namespace

struct Pressed::State {
  [[nodiscard]] std::vector<Matrix> stored(Tensor kernels::KeyValues::* field) const {
    const kernels::KeyValues entries = layers[0]->own().read();
    std::vector<Matrix> heads;
    heads.reserve(entries.heads.size());
    for (const kernels::HeadSpan& head : entries.heads) {
      heads.push_back(to_matrix((entries.*field).narrow(0, head.start, head.length)));
    }
    return heads;
  }

  [[nodiscard]] engine::Outcome report_of(size_t layer) const {
    engine::Outcome outcome;
    layers[layer]->report(outcome);
    return outcome;
  }

  PressPtr press;
  std::vector<Projected> inputs;
  std::vector<Selection> selections;
  engine::Memories layers;
  int context = 0;
  int seen = 0;
  int chunk = 1;
  int64_t peak_bytes = 0;
};

Pressed::Pressed(std::string_view call, const Stream& layer, const Setup& setup)
    : Pressed(call, std::vector{layer}, setup) {}

Pressed::Pressed(std::string_view call, const std::vector<Stream>& layers, const Setup& setup)
    : state_(std::make_unique<State>(make_press_from_call(call))) {
  State& state = *state_;
  const Press& press = *state.press;
  model::Manifest model{.query_heads = layers[0].query_heads(),
                        .head_dim = layers[0].width(),
                        .context_limit = layers[0].length()};
  for (const Stream& layer : layers) {
    model.layers.push_back(layer.spec);
    state.inputs.emplace_back(layer);
  }
  press.check(model, setup.budget);

  state.seen = state.context = setup.context > 0 ? setup.context : layers[0].length();
  if (const auto chunked = press.parts().chunked_prefill) {
    const ChunkedPrefill chunks = chunked(model, state.context, setup.budget);
    state.seen = std::min(state.context, static_cast<int>(chunks.first_tokens));
    state.chunk = static_cast<int>(chunks.chunk);
  }
  std::vector<std::shared_ptr<const cache::RaggedCache>> full;
  for (const Projected& input : state.inputs) {
    const LayerTensors tensors = input.prefill(state.seen);
    LayerView view({std::ssize(full), std::ssize(layers), &input.spec, &kTokenizer, setup.seed,
                    state.context, [&input] { return input.output_projection; }, setup.question, 0,
                    std::ssize(full), std::ssize(layers)},
                   tensors);
    state.selections.push_back(press.select(view, setup.budget));
    full.push_back(std::make_shared<cache::RaggedCache>(
        kernels::KeyValues::dense(tensors.keys, tensors.values, tensors.positions)));
  }
  if (const auto reconcile = press.parts().reconcile) reconcile(state.selections, setup.budget);

  for (size_t index = 0; index < full.size(); ++index) {
    Selection& selection = state.selections[index];
    selection.kept = selection.kept.contiguous();
    if (!setup.state.empty()) selection.state = by_token({{setup.state}}).view({1, -1, 1});
    const model::LayerSpec& spec = state.inputs[index].spec;
    state.layers.push_back(
        engine::make_memory({full[index], selection, {selection.kept, spec}, spec},
                            /*compacts=*/true, layers[0].length() - state.seen));
  }
}

Pressed::~Pressed() = default;

int Pressed::seen() const { return state_->seen; }

int Pressed::next_pass(int waiting) const {
  if (state_->layers[0]->needs().single_tokens) return 1;
  return seen() < state_->context ? std::min(waiting, state_->chunk) : waiting;
}

Vector Pressed::pass(int count, bool generated) {
  std::vector<Tensor> outputs;
  int64_t during = 0;
  for (size_t index = 0; index < state_->layers.size(); ++index) {
    engine::LayerMemory& layer = *state_->layers[index];
    outputs.push_back(state_->inputs[index].step(layer, seen(), count, generated));
    during += layer.pass_bytes();
  }
  engine::hold_vote(state_->layers);
  state_->peak_bytes = std::max(state_->peak_bytes, during);
  state_->seen += count;
  return to_vector<double>(outputs[0]);
}

void Pressed::generate_until(int end) {
  while (seen() < end) pass(1, /*generated=*/true);
}

Kept Pressed::kept(int layer) const {
  Kept heads;
  for (const Tensor& head : state_->layers[layer]->held(seen()).unbind()) {
    heads.push_back(to_vector<int>(head.nonzero()));
  }
  return heads;
}

std::vector<int> Pressed::lengths() const {
  std::vector<int> lengths;
  lengths.reserve(state_->layers.size());
  for (const auto& layer : state_->layers) {
    lengths.push_back(layer->held(seen())[0].sum().item<int>());
  }
  return lengths;
}

Positions Pressed::slots() const {
  const kernels::KeyValues entries = state_->layers[0]->own().read();
  return to_vector<int>(entries.positions.narrow(0, 0, entries.heads[0].length));
}

std::vector<Matrix> Pressed::stored_keys() const {
  return state_->stored(&kernels::KeyValues::keys);
}

std::vector<Matrix> Pressed::stored_values() const {
  return state_->stored(&kernels::KeyValues::values);
}

Vector Pressed::handed_over() const {
  const Selection& selection = state_->selections[0];
  return to_vector<double>(selection.state.masked_select(selection.kept.unsqueeze(2)));
}

Vector Pressed::metric(const std::string& name) const {
  Vector values;
  for (size_t index = 0; index < state_->layers.size(); ++index) {
    const Metrics& metrics = state_->selections[index].metrics;
    if (metrics.contains(name)) values.push_back(metrics.at(name));
    std::ranges::copy(state_->report_of(index).layer_metrics[name], std::back_inserter(values));
  }
  return values;
}

bool Pressed::warns() const {
  return !state_->report_of(0).warnings.empty() ||
         std::ranges::any_of(state_->selections, [](auto& one) { return !one.warnings.empty(); });
}

int64_t Pressed::most_entries() const {
  return static_cast<int64_t>(state_->report_of(0).metrics.at("peak_head_entries"));
}

int64_t Pressed::bytes() const {
  int64_t total = 0;
  for (const auto& layer : state_->layers) total += layer->bytes();
  return total;
}

int64_t Pressed::peak_bytes() const { return state_->peak_bytes; }

double Pressed::read_bytes() const {
  return state_->layers[0]->step_read_bytes(seen() - 1).total();
}

Kept kept_by(std::string_view call, const Stream& layer, const Budget& budget) {
  return Pressed(call, layer, {budget}).kept();
}

Matrix scores_by(std::string_view call, const Stream& layer) {
  const Projected input(layer);
  LayerView view({.spec = &input.spec}, input.prefill(layer.length()));
  bool reads_budget = false;
  return to_matrix(make_scorer_from_call(call)
                       ->score(view, {{}, reads_budget})
                       .values.expand({layer.heads(), -1}));
}

std::vector<std::string> registered_presses() {
  std::vector<std::string> names;
  for (const auto& entry : press_registry()) names.push_back(entry.first);
  return names;
}

std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace kvbench::presses
