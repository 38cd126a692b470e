// The formats of serving engines, against their definitions in docs/formats.md.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/random.h"
#include "presses/dense.h"
#include "presses/every_press.h"
#include "presses/registry/catalog.h"

namespace kvbench::presses {
namespace {

// To a float whose fraction has that many bits, and whose least normal number is 2^least.
double to_small_float(double x, int bits, int least, double most) {
  const double step = std::ldexp(1, std::max(x == 0 ? least : std::ilogb(x), least) - bits);
  return std::clamp(std::nearbyint(x / step) * step, -most, most);
}
double to_float16(double x) { return to_small_float(x, 10, -14, 65504); }
double to_e4m3(double x) { return to_small_float(x, 3, -6, 448); }

Vector times_hadamard(const Vector& x, size_t block) {
  Vector turned(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    for (size_t j = 0; j < block; ++j) {
      const int sign = std::popcount(i % block & j) % 2 == 0 ? 1 : -1;
      turned[i] += sign * x[i - i % block + j] / std::sqrt(block);
    }
  }
  return turned;
}

void round_block(std::span<double> block, const std::string& scheme, int bits) {
  const double peak = std::ranges::max(block, {}, [](double x) { return std::abs(x); });
  const auto [low, high] = std::ranges::minmax(block);
  for (double& x : block) {
    if (scheme == "fp8") {
      x = to_e4m3(x);
    } else if (scheme == "q8_0") {
      x = to_float16(std::abs(peak) / 127) * std::round(x * 127 / std::abs(peak));
    } else if (scheme == "q4_0") {
      x = to_float16(peak / -8) * (std::min(15.0, std::floor(x * -8 / peak + 8.5)) - 8);
    } else if (scheme == "nvfp4") {
      const double scale = to_e4m3(std::abs(peak) / 6);
      x = scale * to_small_float(x / scale, 1, 0, 6);
    } else {
      const double step = (high - low) / ((1 << bits) - 1);
      x = to_float16(low) + to_float16(step) * std::floor((x - low) / step + 0.5);
    }
  }
}

Vector turboquant_key(const Vector& x, int bits) {
  const Vector levels = bits == 3 ? Vector{0.244984, 0.755646, 1.343180, 2.150350}
                                  : Vector{0.128428, 0.388138, 0.656880, 0.942448,
                                           1.256258, 1.617882, 2.068447, 2.730922};
  Vector codes = times_hadamard(x, x.size());
  for (double& y : codes) {
    const double size = std::abs(y) / norm(x) * std::sqrt(x.size());
    y = std::copysign(
        std::ranges::min(levels, {}, [&](double level) { return std::abs(level - size); }), y);
  }
  return added(Vector(x.size()), times_hadamard(codes, x.size()),
               to_float16(norm(x)) / norm(codes));
}

struct Format {
  std::string scheme;
  int bits = 4;
  size_t rotation = 1;

  [[nodiscard]] Vector rounded(const Vector& x, bool is_key) const {
    if (scheme == "none") return x;
    if (scheme == "turboquant" && is_key) return turboquant_key(x, bits);
    Vector turned = times_hadamard(x, rotation);
    const size_t block = scheme[0] == 'q' ? 32 : scheme == "nvfp4" ? 16 : x.size();
    for (size_t c = 0; c < x.size(); c += block) {
      round_block(std::span(turned).subspan(c, block), scheme, bits);
    }
    return times_hadamard(turned, rotation);
  }
};

// Without RoPE, so that the reference can round the stream itself.
Stream stream_of_width(int width, int length) {
  Stream stream = random_stream(1, length);
  stream.spec = {.attention_scale = 1 / std::sqrt(static_cast<float>(width))};
  Random random(width);
  for (auto* heads : {&stream.queries, &stream.keys, &stream.values}) {
    for (Matrix& head : *heads) {
      for (Vector& vector : head) {
        vector.resize(width);
        for (double& x : vector) x = static_cast<float>(4 * random.uniform() - 2);
      }
    }
  }
  return stream;
}

}  // namespace

TEST_CASE("quantize: the worked example of the serving formats") {
  const auto stored = [](const std::string& arguments, size_t width, bool is_key = true) {
    Matrix row{{3.3, -1, 0.3, -4.4}};
    row[0].resize(width);
    const Pressed pressed("quantize(" + arguments + ")", stream_of(row, row));
    Vector numbers = (is_key ? pressed.stored_keys() : pressed.stored_values())[0][0];
    numbers.resize(4);
    return numbers;
  };
  CHECK_NEAR(stored("scheme=fp8", 32), 3.25, -1, 0.3125, -4.5);
  CHECK_NEAR(stored("scheme=q8_0", 32), 3.2906, -1.0045, 0.3117, -4.3990);
  CHECK_NEAR(stored("scheme=q4_0", 32), 3.2988, -1.0996, 0.5498, -4.3984);
  CHECK_NEAR(stored("scheme=nvfp4", 32), 3, -1.125, 0.375, -4.5);
  CHECK_NEAR(stored("scheme=turboquant, bits=3", 4), 3.1837, 0, 0, -4.6041);
  CHECK_NEAR(stored("scheme=turboquant, bits=3", 4, false), 3.2988, -1.0996, 0, -4.3984);
}

TEST_CASE("the serving formats match their formulas step by step, over presses that evict") {
  struct Case {
    std::string arguments;
    int width;
    Format keys;
    Format values;
  };
  const std::vector<Case> cases{
      {"scheme=fp8, rotate=true", 24, {"fp8", 8, 8}, {"fp8", 8, 8}},
      {"scheme=q8_0, value_scheme=q4_0", 96, {"q8_0"}, {"q4_0"}},
      {"scheme=q4_0, rotate=true", 128, {"q4_0", 4, 128}, {"q4_0", 4, 64}},
      {"scheme=q4_0, value_scheme=none, rotate=true", 96, {"q4_0", 4, 32}, {"none"}},
      {"scheme=nvfp4", 48, {"nvfp4"}, {"nvfp4"}},
      {"scheme=fp8, value_scheme=turboquant, bits=3", 20, {"fp8"}, {"turboquant", 3}},
      {"scheme=turboquant, value_bits=3, rotate=true", 128, {"turboquant"}, {"turboquant", 3, 64}}};
  for (const Case& one : cases) {
    for (const std::string inner : {"none", "cold_cache", "h2o(recent_share=1)"}) {
      for (const std::string prefill : {"exact", "coded"}) {
        const std::string call =
            fmt::format("quantize({}, {}, prefill={})", inner, one.arguments, prefill);
        INFO(call);
        Stream stream = stream_of_width(one.width, 26);
        Pressed pressed(call, stream, {{.tokens = 12}, 16});
        DenseCache dense(stream);
        const auto round = [&](int head, int token) {
          stream.keys[head][token] = one.keys.rounded(stream.keys[head][token], true);
          stream.values[head][token] = one.values.rounded(stream.values[head][token], false);
        };
        dense.admit = [&](int head, const DenseCache::Entry& entry) {
          DenseCache::Head& held = dense.heads[head];
          if (inner == "cold_cache" && held.size() == 12) held.erase(held.begin() + 1);
          held.push_back(entry);
          if (prefill == "coded") round(head, entry.position);
        };
        dense.evict = [&](int count) {
          for (const int head : {0, 1}) {
            DenseCache::Head& held = dense.heads[head];
            if (inner.starts_with("h2o")) held.erase(held.begin(), held.end() - 12);
            if (prefill == "coded") continue;
            for (const int token : range(dense.seen - count, dense.seen)) round(head, token);
          }
        };
        dense.pass(16);
        compare_steps(pressed, dense, 16, 4);
      }
    }
  }
}

TEST_CASE("a serving format allocates its payload, and a position for each entry") {
  const std::vector layers(3, stream_of_width(64, 50));
  const auto bytes_of_entry = [&](const std::string& arguments) {
    constexpr int64_t kHeads = 3 * 2;
    const int64_t bytes = Pressed("quantize(" + arguments + ")", layers, {}).bytes();
    return static_cast<double>(bytes - kHeads * 16) / (kHeads * 50) - 4;
  };
  CHECK(bytes_of_entry("scheme=fp8") == 128);
  CHECK(bytes_of_entry("scheme=q8_0") == 136);
  CHECK(bytes_of_entry("scheme=q4_0, rotate=true") == 72);
  CHECK(bytes_of_entry("scheme=nvfp4") == 72);
  CHECK(bytes_of_entry("scheme=turboquant, bits=3") == 26 + 28);
  CHECK(bytes_of_entry("scheme=q4_0, value_scheme=none") == 36 + 256);
  CHECK(bytes_of_entry("scheme=fp8, boundary_layers=1") == (512 + 128 + 512) / 3);
}

TEST_CASE("a format that does not fit the model, or has no meaning, is refused") {
  CHECK(refusal("quantize(scheme=q4_0)") ==
        "quantize: q4_0's blocks of 32 do not divide the head width of 24");
  CHECK(refusal("quantize(value_scheme=nvfp4)") ==
        "quantize: nvfp4's blocks of 16 do not divide the head width of 24");
  CHECK(refusal("quantize(scheme=turboquant)").ends_with("a power of two, got 24"));
  CHECK(refusal("quantize(scheme=fp8, value_scheme=turboquant)") == "");
  CHECK(refusal("quantize(bits=8, value_scheme=turboquant)") ==
        "quantize: value_bits must be 3 or 4 for turboquant, got 8");
  CHECK(refusal("quantize(value_scheme=kivi, prefill=coded)").ends_with("span later tokens"));
  CHECK(refusal("layer_presses([quantize(prefill=coded), none])").ends_with("only some"));
  CHECK(refusal("quantize(knorm, prefill=coded)", {.byte_share = 0.1})
            .starts_with("quantize: a byte budget cannot bound slot"));
  CHECK(refusal("quantize(xkv)").ends_with("has no entries to quantise"));
  CHECK(refusal("prefill_decoding(xkv, decoding(knorm))").ends_with("no entry can be evicted"));
  CHECK(refusal("xkv(rank_k=8)") == "xkv: give both rank_k and rank_v, or neither and a budget");
}

TEST_CASE("quantize has one call for one format, and warns of bits that nothing reads") {
  CHECK(parse_press("quantize(scheme=fp8, value_scheme=fp8, value_bits=4)").spec ==
        "quantize(scheme=fp8)");
  CHECK(parse_press("quantize(scheme=q4_0, bits=8)").warnings ==
        std::vector<std::string>{"quantize: bits has no effect under q4_0"});
  CHECK(parse_press("quantize(scheme=fp8, value_scheme=turboquant, bits=3)").warnings.empty());
}

}  // namespace kvbench::presses
