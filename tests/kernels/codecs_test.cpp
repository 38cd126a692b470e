#include "kernels/codecs.h"

#include <fstream>

#include "base/io/paths.h"
#include "base/json.h"
#include "kernels/kernels.h"
#include "support/targets.h"

namespace kvbench::kernels {
namespace {

struct NamedCodec {
  std::string name;
  Codec codec;
  int64_t rotation = 1;
};

std::vector<NamedCodec> codecs_of(int64_t width) {
  using enum Codec::Format;
  const int64_t power_of_two = width & -width;
  return {{"fp8", {kFp8, width, 0}},
          {"q8_0", {kQ8, width, 0}},
          {"q4_0", {kQ4, width, 0}},
          {"nvfp4", {kNvfp4, width, 0}},
          {"turboquant_key_3", {kLevels, width, 3}, power_of_two},
          {"turboquant_key_4", {kLevels, width, 4}, power_of_two},
          {"turboquant_value_3", {kRange, width, 3}},
          {"turboquant_value_4", {kRange, width, 4}}};
}

CodedRows coded_by(const Kernels& kernels, const Tensor& rows, const NamedCodec& named) {
  const Tensor turned = kernels.hadamard(rows.to(at::kFloat), named.rotation);
  return {kernels.encode(turned, named.codec), named.codec, named.rotation, rows};
}

// Runs `check` on the reference kernels, and on the tuned ones for each instruction set.
void for_all_kernels(const std::function<void(const Kernels&)>& check) {
  check(Kernels());
  for_each_target([&] { check(kernels_of(at::kCPU)); });
}

}  // namespace

TEST_CASE("each codec decodes vectors to what its source does") {
  const Json file = Json::parse(std::ifstream(project_home() / "tests/kernels/codec_vectors.json"));
  const auto rows_of = [&](const std::string& name) {
    std::vector<Tensor> rows;
    for (const Json& row : file.at(name)) rows.push_back(to_tensor(row.get<std::vector<float>>()));
    return at::stack(rows);
  };
  const Tensor input = rows_of("input");
  for_all_kernels([&](const Kernels& kernels) {
    for (const NamedCodec& named : codecs_of(64)) {
      CAPTURE(named.name);
      const Tensor error =
          kernels.restore(coded_by(kernels, input, named)).sub(rows_of(named.name));
      const double tolerance = named.rotation > 1 ? 1e-5 : 0;
      CHECK(
          error.abs().le(input.abs().amax(1, /*keepdim=*/true).mul(tolerance)).all().item<bool>());
    }
  });
}

TEST_CASE("a coded row has the bytes of its format") {
  std::vector<int64_t> bytes;
  for (const NamedCodec& named : codecs_of(64)) {
    bytes.push_back(encode(at::zeros({1, 64}), named.codec).numel());
  }
  CHECK(bytes == std::vector<int64_t>{64, 68, 36, 36, 26, 34, 28, 36});
}

TEST_CASE("the tuned codecs give the reference's bytes and numbers at other widths") {
  Random random(8);
  for (const int64_t width : {12, 16, 48, 96, 256}) {
    const Tensor sizes = random_tensor(random, {70, 1}, 9).exp();
    const Tensor rows = random_tensor(random, {70, width}).mul(sizes).clamp(-1000, 1000);
    for (const NamedCodec& named : codecs_of(width)) {
      if (width % named.codec.block != 0) continue;
      INFO(named.name, " at a width of ", width);
      const CodedRows expected = coded_by(Kernels(), rows, named);
      const Tensor restored = Kernels().restore(expected).div(sizes);
      for_each_target([&] {
        CHECK(coded_by(kernels_of(at::kCPU), rows, named).codes.equal(expected.codes));
        CHECK(largest_difference(restore(expected).div(sizes), restored) < 2e-6);
      });
    }
  }
}

TEST_CASE("attention over codes equals the reference's over the restored rows") {
  for_each_target([] {
    Random random(9);
    for (int trial = 0; trial < 16; ++trial) {
      const int64_t width = trial < 8 ? 64 : 32;
      AttentionProbe coded = ragged_probe(random, width, 1 + trial % 4);
      AttentionProbe plain = coded;
      const NamedCodec named = codecs_of(width)[trial % 8];
      CAPTURE(named.name);
      const auto code = [&](Tensor& rows, Tensor& restored) {
        auto result = std::make_shared<CodedRows>(coded_by(Kernels(), rows, named));
        for (int64_t slot = 3; slot < rows.size(0); slot += 37) {
          result->exact_slots.emplace_back(slot, slot);
        }
        restored = restore(*result);
        rows = rows.slice(0, 0, 0);
        return result;
      };
      for (size_t i = 0; i < coded.calls.size(); ++i) {
        KeyValues& cache = coded.calls[i].cache;
        if (trial % 3 != 1) cache.coded_keys = code(cache.keys, plain.calls[i].cache.keys);
        if (trial % 3 != 2) cache.coded_values = code(cache.values, plain.calls[i].cache.values);
      }
      const auto run = [&](AttentionProbe& probe, bool is_tuned) {
        Attention state(probe.queries);
        // Without column sums, a tile's keys may be split among the threads.
        for (AttentionCall& call : probe.calls) {
          if (trial % 2 == 0) continue;
          call.column_sums = at::zeros(
              {call.cache.positions.numel(), state.output.size(1) / std::ssize(call.cache.heads)});
        }
        is_tuned ? attend(probe.queries, probe.calls, state)
                 : Kernels().attend(probe.queries, probe.calls, state);
        return state.output;
      };
      CHECK(largest_difference(run(coded, true), run(plain, false)) < 5e-5);
      if (trial % 2 == 0) continue;
      CHECK(largest_difference(coded.calls[0].column_sums, plain.calls[0].column_sums) < 1e-3);
    }
  });
}

}  // namespace kvbench::kernels
