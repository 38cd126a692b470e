// The decode policies for long answers: rkv, protected_random and triattention.
#include "support/tensors.h"

// After tensors.h, which settles whose CHECK it is.
#include <complex>
#include <numbers>
#include <set>

#include "model/safetensors.h"
#include "presses/dense.h"
#include "presses/every_press.h"
#include "support/scratch.h"

namespace kvbench::presses {
namespace {

using Complex = std::complex<double>;
using Centres = std::vector<std::vector<std::pair<Complex, double>>>;  // by query head and pair

// R-KV's scores with the whole matrix of similarities. The window's are infinite.
Vector rkv_scores(const Stream& stream, int head, const Positions& held, int window, int kernel,
                  double mix) {
  const int count = static_cast<int>(held.size());
  const int older = count - window;
  const int group = stream.query_heads() / stream.heads();
  Matrix keys;
  for (const int position : held) keys.push_back(key_at(stream, head, position));
  Vector weights(older);
  for (const int position : range(held.back() + 1 - window, held.back() + 1)) {
    Vector logits(older, -kInfinity);
    for (const int query_head : range(head * group, (head + 1) * group)) {
      const Vector query = rotated(stream, stream.queries[query_head][position], position);
      for (int j = 0; j < older; ++j) {
        logits[j] = std::max(logits[j], dot(query, keys[j]) * stream.spec.attention_scale);
      }
    }
    weights = added(weights, softmax(logits), 1.0 / window);
  }
  Vector sums(count);
  for (int i = 0; i < count; ++i) {
    Vector row(count);
    int last_match = 0;
    for (int j = 0; j < count; ++j) {
      row[j] = i == j ? 0 : cosine(keys[i], keys[j]);
      if (row[j] > 0.5) last_match = j;
    }
    row[last_match] = 0;
    sums = added(sums, row, 1.0 / count);
  }
  const Vector redundancy = softmax(sums);
  Vector scores(count, kInfinity);
  for (int j = 0; j < older; ++j) {
    const double importance =
        *std::max_element(weights.begin() + std::max(0, j - kernel / 2),
                          weights.begin() + std::min(older, j + kernel / 2 + 1));
    scores[j] = mix * importance - (1 - mix) * redundancy[j];
  }
  return scores;
}

Complex pair_of(const Stream& stream, const Vector& vector, int pair) {
  const int turned = static_cast<int>(stream.spec.rope.frequencies.size());
  if (pair < turned) return {vector[pair], vector[pair + turned]};
  return {vector[turned + pair], vector[stream.width() / 2 + pair]};
}

Centres centres_of(const Stream& stream, int tokens) {
  Centres centres(stream.query_heads(), Centres::value_type(stream.width() / 2));
  for (const int head : range(0, stream.query_heads())) {
    for (const int pair : range(0, stream.width() / 2)) {
      for (const int token : range(0, tokens)) {
        const Complex query = pair_of(stream, stream.queries[head][token], pair);
        centres[head][pair].first += query / static_cast<double>(tokens);
        centres[head][pair].second += std::abs(query) / tokens;
      }
    }
  }
  return centres;
}

// As the authors compute it: from the key before RoPE, as a sum of cosines over the offsets.
double trigonometric_score(const Stream& stream, const Centres::value_type& centres,
                           const Vector& raw_key, int distance) {
  const std::vector<float>& frequencies = stream.spec.rope.frequencies;
  double score = 0;
  for (const int pair : range(0, stream.width() / 2)) {
    const auto [centre, modulus] = centres[pair];
    const Complex key = pair_of(stream, raw_key, pair);
    const double frequency = pair < std::ssize(frequencies) ? frequencies[pair] : 0;
    for (int offset = 1; offset <= 65536; offset *= 2) {
      const double angle = frequency * (distance + offset) + std::arg(centre) - std::arg(key);
      score += std::abs(centre) * std::abs(key) * std::cos(angle) / 17;
    }
    score += (modulus - std::abs(centre)) * std::abs(key);
  }
  return score;
}

// The scores of the positions below `pinned` are infinite.
Vector triattention_scores(const DenseCache& cache, const Centres& centres, int head, int pinned) {
  const Stream& stream = cache.stream;
  const Positions held = DenseCache::positions_of(cache.heads[head]);
  const int group = stream.query_heads() / stream.heads();
  Vector scores(held.size(), -kInfinity);
  std::fill_n(scores.begin(), pinned, kInfinity);
  for (const int query_head : range(head * group, (head + 1) * group)) {
    Vector own;
    for (const int position : std::span(held).subspan(pinned)) {
      own.push_back(trigonometric_score(stream, centres[query_head], stream.keys[head][position],
                                        cache.seen - position));
    }
    own = added(own, Vector(own.size(), mean(own)), -1);
    for (size_t j = 0; j < own.size(); ++j) {
      scores[pinned + j] = std::max(scores[pinned + j], own[j] / norm(own) * std::sqrt(own.size()));
    }
  }
  return scores;
}

// A context of 40 tokens, a question of 5 and an answer, cut back to the budget every 3 tokens.
void compare_triattention(const std::string& call, const std::vector<Stream>& layers,
                          const std::vector<Centres>& centres, int budget, bool protects = true) {
  INFO(call, " keeping ", budget);
  const bool is_joint = call.find("scope=layer") == std::string::npos;
  Pressed pressed(call, layers, {{.tokens = budget}, 40});
  std::vector<DenseCache> dense(layers.begin(), layers.end());
  const auto pass = [&](int count, int due) {
    for (DenseCache& cache : dense) cache.pass(count);
    if (std::ssize(dense[0].heads[0]) < due) return;
    const int prompt = std::min(dense[0].seen, 45);
    for (const int head : {0, 1}) {
      Matrix scores;
      for (const int layer : {0, 1}) {
        scores.push_back(triattention_scores(dense[layer], centres[layer], head,
                                             protects && prompt < budget ? prompt : 0));
      }
      for (const int layer : {0, 1}) {
        DenseCache::keep(dense[layer].heads[head],
                         best(is_joint ? added(scores[0], scores[1]) : scores[layer], budget));
      }
    }
  };
  for (pass(40, budget + 1); pressed.seen() < layers[0].length();) {
    const int count = pressed.seen() == 40 ? 5 : 1;
    pressed.pass(count, /*generated=*/count == 1);
    pass(count, budget + 3);
    for (const int layer : {0, 1}) REQUIRE(pressed.kept(layer) == dense[layer].kept());
  }
  CHECK((pressed.kept(0) == pressed.kept(1)) == is_joint);
  CHECK(pressed.warns() == (protects && budget <= 45));
}

std::string write_centres(const Scratch& folder, const std::vector<Centres>& layers) {
  Vector numbers;
  for (const Centres& layer : layers) {
    for (const auto& head : layer) {
      for (const auto& [centre, modulus] : head) {
        numbers.insert(numbers.end(), {centre.real(), centre.imag(), modulus});
      }
    }
  }
  const auto parts = to_tensor(numbers).view({std::ssize(layers), 6, 8, 3}).unbind(3);
  model::write_safetensors(
      folder.path() / "model.safetensors",
      {{"q_mean_real", parts[0]}, {"q_mean_imag", parts[1]}, {"q_abs_mean", parts[2]}});
  return fmt::format("triattention('{}', 3)", folder.path().string());
}

bool holds_all(const Positions& held, const Positions& wanted) {
  return std::ranges::includes(held, wanted);
}

}  // namespace

TEST_CASE("rkv: the worked example") {
  const Matrix keys{{1, 0}, {1, 0}, {0, 1}, {1, 0}, {-1, 0}};
  Stream stream = stream_of(keys, keys);
  stream.queries[0].back() = {1, 0};
  stream.spec.attention_scale = std::sqrt(0.5F);
  const Vector scores = rkv_scores(stream, 0, range(0, 5), 1, 1, 0.07);
  CHECK_NEAR(Vector(scores.begin(), scores.end() - 1), -0.2655, -0.1713, -0.1815, -0.1367);
  const char* call = "rkv(window_size=1, kernel_size=1)";
  CHECK(kept_by(call, stream, {.tokens = 2}) == Kept{{3, 4}});
  CHECK(kept_by(call, stream, {.tokens = 3}) == Kept{{1, 3, 4}});
  CHECK(kept_by(call, stream, {.tokens = 4}) == Kept{{1, 2, 3, 4}});
}

TEST_CASE("rkv equals a dense implementation after every pass") {
  // The first context has more rows than one block, and the second is shorter than the window.
  for (const auto& [context, question, budget] :
       {std::tuple{140, 2, 30}, {3, 9, 12}, {20, 1, 26}}) {
    INFO("a context of ", context);
    Stream stream = random_stream(context, context + 25);
    stream.spec.attention_scale = 0.4F;
    Pressed pressed("rkv(3, 4, 3, 0.3)", stream, {{.tokens = budget}, context});
    DenseCache dense(stream);
    dense.evict = [&, due = budget + 1, most = budget](int /*count*/) mutable {
      const bool is_due = std::ssize(dense.heads[0]) >= std::exchange(due, most + 3);
      for (int head = 0; is_due && head < 2; ++head) {
        const Positions held = DenseCache::positions_of(dense.heads[head]);
        DenseCache::keep(dense.heads[head], best(rkv_scores(stream, head, held, 4, 3, 0.3), most));
      }
    };
    dense.pass(context);
    compare_steps(pressed, dense, context, question);
    CHECK(pressed.most_entries() == budget + 3);
  }
}

TEST_CASE("what rkv and triattention remember of the queries counts as bytes") {
  const Stream stream = random_stream(1, 40);
  const auto bytes = [&](const char* call) {
    return Pressed(call, stream, {{.tokens = 20}}).bytes();
  };
  CHECK(bytes("rkv") - bytes("knorm") == 8 * 6 * 16 * 4);
  CHECK(bytes("triattention") - bytes("knorm") == 3 * 6 * 8 * 4);
}

TEST_CASE("protected_random: the worked example's counts and chances") {
  constexpr int kSeeds = 250;  // A share of 500 heads has a standard deviation of at most 0.023.
  const Stream stream = random_stream(2, 12);
  Vector first_cut(10);
  double second_cut = 0;
  int equal_heads = 0;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    Pressed pressed("protected_random(2, 2)", stream, {{.tokens = 8}, 3, seed});
    pressed.generate_until(9);
    REQUIRE(pressed.lengths() == std::vector{9});
    pressed.generate_until(10);
    equal_heads += pressed.kept()[0] == pressed.kept()[1] ? 1 : 0;
    for (const Positions& head : pressed.kept()) {
      REQUIRE(head.size() == 8);
      REQUIRE(holds_all(head, {0, 1, 2, 8, 9}));
      for (const int position : head) first_cut[position] += 0.5 / kSeeds;
    }
    pressed.generate_until(12);
    for (const Positions& head : pressed.kept()) second_cut += holds_all(head, {3}) ? 1 : 0;
    REQUIRE_FALSE(pressed.warns());
  }
  for (const int position : range(3, 8)) CHECK(std::abs(first_cut[position] - 0.6) < 0.07);
  CHECK(std::abs(second_cut / 2 / kSeeds - 0.36) < 0.07);
  CHECK(equal_heads < kSeeds / 5);  // Independent heads agree one time in ten.
}

TEST_CASE("protected_random protects only the start of a long prompt, and says so") {
  const Stream stream = random_stream(2, 10);
  std::set<int> drawn;
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Pressed pressed("protected_random(2, 2)", stream, {{.tokens = 8}, 7, seed});
    CHECK_FALSE(pressed.warns());
    pressed.generate_until(10);
    CHECK(pressed.warns());
    for (const Positions& head : pressed.kept()) {
      CHECK(head == Positions{0, 1, 2, 3, 4, head.at(5), 8, 9});
      drawn.insert(head[5]);
    }
  }
  CHECK(drawn == std::set{5, 6, 7});
}

TEST_CASE("the prompt of a dialogue is every token that the model did not generate") {
  for (const char* call : {"protected_random(2, 2)", "triattention(compression_interval=2)"}) {
    INFO(call);
    Pressed pressed(call, two_layers(90), {{.tokens = 16}, 4});
    pressed.pass(3);
    pressed.generate_until(30);
    pressed.pass(5);
    pressed.generate_until(89);
    for (const Positions& head : pressed.kept(1)) {
      CHECK(head.size() < 18);
      CHECK(holds_all(head, joined(range(0, 7), range(30, 35))));
      // The first answer has no protection, so later tokens have displaced it.
      CHECK(head.end() - std::ranges::lower_bound(head, 35) > 1);
    }
    CHECK_FALSE(pressed.warns());
  }
}

TEST_CASE("a budget that the newest entries would fill is refused") {
  CHECK(refusal("rkv", {.tokens = 8}) ==
        "rkv: the budget of 8 must be above the 8 protected tokens of its window_size");
  CHECK(refusal("protected_random", {.tokens = 64}) ==
        "protected_random: the budget of 64 must be above the 64 protected tokens of its n_recent");
  CHECK(refusal("protected_random", {.tokens = 65}).empty());
  CHECK(refusal("rkv(kernel_size=4)") == "rkv: kernel_size must be odd, got 4");
}

TEST_CASE("triattention: the worked example") {
  // The keys score (a - 0.5, a - 0.5, 2a - 3), so the last leads once the mean modulus a
  // passes 2.5.
  const auto kept = [](double modulus) {
    const Matrix keys{{1, 0}, {1, 0}, {0, 2}};
    Stream stream = stream_of(keys, keys);
    stream.queries = {{{1.5 * modulus + 1.5, 0}, {1.5 - 1.5 * modulus, 0}, {0, 0}}};
    stream.spec.rope.frequencies = {std::numbers::pi_v<float> / 2};
    return kept_by("triattention(max_offset=2)", stream, {.tokens = 2})[0];
  };
  CHECK(kept(1.5) == Positions{0, 1});
  CHECK(kept(2.49) == Positions{0, 1});
  CHECK(kept(2.51).back() == 2);
}

TEST_CASE("triattention equals a dense implementation after every pass") {
  std::vector<Stream> layers = two_layers(64);
  SUBCASE("with RoPE on all channels") {}
  SUBCASE("with RoPE on some") {
    for (Stream& layer : layers) layer.spec.rope.frequencies.resize(3);
  }
  const std::vector<Centres> own{centres_of(layers[0], 40), centres_of(layers[1], 40)};
  for (const int budget : {20, 45, 46, 50}) {
    compare_triattention("triattention(compression_interval=3)", layers, own, budget);
  }
  compare_triattention("triattention(compression_interval=3, scope=layer)", layers, own, 20);
  compare_triattention("triattention(compression_interval=3, scope=layer)", layers, own, 52);
  compare_triattention("triattention(compression_interval=3, protect_prompt=false)", layers, own,
                       50, /*protects=*/false);

  const Scratch folder;
  const std::vector<Centres> fitted{centres_of(random_stream(7, 9), 9),
                                    centres_of(random_stream(8, 9), 9)};
  const std::string call = write_centres(folder, fitted);
  for (const int budget : {20, 50}) compare_triattention(call, layers, fitted, budget);
  CHECK(Pressed(call, layers, {{.tokens = 20}}).bytes() ==
        Pressed("knorm", layers, {{.tokens = 20}}).bytes());
  CHECK(error_of([&] { kept_by(call, layers[0], {.tokens = 20}); })
            .ends_with("it is for another model: q_mean_real has shape [2, 6, 8], where this one "
                       "needs [1, 6, 8]"));
}

}  // namespace kvbench::presses
