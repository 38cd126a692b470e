// Packs any number of caches and their query ranges into the tables of one launch.
#include "kernels/cuda/kernels.h"

namespace kvbench::kernels::cuda {
namespace {

// Keys are split until there are about this many blocks, a few for each multiprocessor.
constexpr int64_t kWantedBlocks = 1024;
constexpr int64_t kLeastSplitKeys = 128;

struct Tables {
  std::vector<TokenEntry> tokens;
  std::vector<HeadEntry> heads;
  std::vector<BlockEntry> tiles;
  std::vector<BlockEntry> chunks;

  void add(const AttentionCall& call, int64_t query_heads) {
    const int64_t first_token = std::ssize(tokens);
    for (const QueryRange& range : call.ranges) {
      const uint8_t* bits = range.visible.defined() ? range.visible.data_ptr<uint8_t>() : nullptr;
      for (int64_t row = 0; row < range.rows; ++row)
        tokens.push_back({range.first_row + row, bits});
    }
    const KeyValues& cache = call.cache;
    const bool bfloat16 = cache.keys.scalar_type() == at::kBFloat16;
    TORCH_CHECK(bfloat16 || cache.keys.scalar_type() == at::kFloat, "unsupported type of keys");
    HeadEntry head{
        .keys = cache.keys.const_data_ptr(),
        .values = cache.values.const_data_ptr(),
        .positions = cache.positions.data_ptr<int32_t>(),
        .bias = cache.bias.defined() ? cache.bias.data_ptr<float>() : nullptr,
        .column_sums = call.column_sums.defined() ? call.column_sums.data_ptr<float>() : nullptr,
        .first_token = first_token,
        .group = static_cast<int32_t>(query_heads / std::ssize(cache.heads)),
        .bfloat16 = bfloat16 ? 1 : 0};
    head.rows = (std::ssize(tokens) - first_token) * head.group;
    for (const HeadSpan& span : cache.heads) {
      head.start = span.start;
      head.length = span.length;
      if (head.length > 0 && head.rows > 0) heads.push_back(head);
      head.first_query_head += head.group;
    }
  }

  void cut(int64_t tile_rows) {
    for (int64_t index = 0; index < std::ssize(heads); ++index) {
      const HeadEntry& head = heads[index];
      for (int64_t row = 0; row < head.rows; row += tile_rows) tiles.push_back({index, row});
      if (head.column_sums == nullptr) continue;
      for (int64_t key = 0; key < head.length; key += kChunkKeys) chunks.push_back({index, key});
    }
  }

  // Uploads all four tables in one copy.
  Tensor upload_for(AttentionLaunch& launch, at::Device device) const {
    std::vector<std::byte> bytes;
    const auto append = [&](const auto& table) {
      const size_t offset = bytes.size();
      const auto added = std::as_bytes(std::span(table));
      bytes.insert(bytes.end(), added.begin(), added.end());
      return offset;
    };
    const std::array offsets{append(tokens), append(heads), append(tiles), append(chunks)};
    Tensor uploaded = to_bytes(std::span<const std::byte>(bytes), device);
    const auto* base = static_cast<const std::byte*>(uploaded.const_data_ptr());
    launch.tokens = reinterpret_cast<const TokenEntry*>(base + offsets[0]);
    launch.heads = reinterpret_cast<const HeadEntry*>(base + offsets[1]);
    launch.tiles = reinterpret_cast<const BlockEntry*>(base + offsets[2]);
    launch.chunks = reinterpret_cast<const BlockEntry*>(base + offsets[3]);
    return uploaded;
  }
};

}  // namespace

void CudaKernels::attend(const Queries& queries, std::span<const AttentionCall> calls,
                         Attention& state) const {
  const int64_t head_dim = queries.vectors.size(2);
  TORCH_CHECK(head_dim <= kWidestHead && head_dim % kHeadDimMultiple == 0,
              "our attention kernel takes heads at most ", kWidestHead, " wide in multiples of ",
              kHeadDimMultiple, ", not ", head_dim);
  Tables tables;
  for (const AttentionCall& call : calls) tables.add(call, queries.vectors.size(1));
  if (tables.heads.empty()) return;
  const bool is_narrow =
      std::ranges::max(tables.heads, {}, &HeadEntry::rows).rows <= kNarrowTileRows;
  const int32_t tile_rows = is_narrow ? kNarrowTileRows : kWideTileRows;
  tables.cut(tile_rows);
  const int64_t tiles = std::ssize(tables.tiles);
  const int64_t longest = std::ranges::max(tables.heads, {}, &HeadEntry::length).length;
  const int64_t splits =
      std::max<int64_t>(1, std::min(kWantedBlocks / tiles, longest / kLeastSplitKeys));

  const Tensor partials =
      state.output.new_empty({tiles, splits, tile_rows, head_dim + kPartialExtras});
  const Tensor log2_totals = at::empty_like(state.log_sum_exp);
  AttentionLaunch launch{
      .tile_count = tiles,
      .chunk_count = std::ssize(tables.chunks),
      .tile_rows = tile_rows,
      .splits = static_cast<int32_t>(splits),
      .queries = queries.vectors.data_ptr<float>(),
      .positions = queries.positions.data_ptr<int32_t>(),
      .query_heads = static_cast<int32_t>(queries.vectors.size(1)),
      .head_dim = static_cast<int32_t>(head_dim),
      .scale = queries.scale,
      .window = queries.window,
      .sink_logits =
          queries.sink_logits.defined() ? queries.sink_logits.data_ptr<float>() : nullptr,
      .output = state.output.data_ptr<float>(),
      .log_sum_exp = state.log_sum_exp.data_ptr<float>(),
      .entropy = state.entropy.defined() ? state.entropy.data_ptr<float>() : nullptr,
      .partials = partials.data_ptr<float>(),
      .log2_totals = log2_totals.data_ptr<float>()};
  // Freeing these after the launch is safe: their memory is reused only later in the stream.
  const Tensor uploaded = tables.upload_for(launch, queries.vectors.device());
  launch_attention(launch, stream_());
}

}  // namespace kvbench::kernels::cuda
