#pragma once

#include <memory>
#include <utility>

#include "engine/memory/layer_memory.h"
#include "presses/core/reader.h"

namespace kvbench::engine {

// Attention in which each query reads what a reader chooses for it, of a context that other
// sequences may read too, and of a sequence's own entries.
class SparseAttention {
 public:
  // `context` may be null. If not, it ends at `context_tokens`, and must outlive this.
  SparseAttention(const presses::Reader& reader, const model::LayerSpec& spec,
                  const cache::RaggedCache* context, int64_t context_tokens);
  SparseAttention(const SparseAttention& other);

  void admit(const presses::Pass& pass);
  // Whether the query at this position sees more entries than it may read.
  [[nodiscard]] bool chooses_at(int64_t position) const;
  // Merges the attention of these rows of the queries into `state`.
  void attend(const cache::RaggedCache& own, const cache::NewEntries& rows,
              const kernels::Queries& queries, kernels::Attention& state);
  // What the last choice read, if that was for a single query at this position.
  [[nodiscard]] Tally read_bytes(const cache::RaggedCache& own, int64_t position) const;

  [[nodiscard]] const presses::Reader& reader() const { return *reader_; }

 private:
  std::unique_ptr<presses::Reader> reader_;
  const model::LayerSpec* spec_;
  const cache::RaggedCache* context_;
  int64_t context_tokens_;
  int64_t next_position_;
  presses::Choice last_choice_;
};

// A ViewMemory or an OwnMemory whose layer has a reader.
template <typename Memory>
class ReaderMemory final : public Memory {
 public:
  template <typename... Arguments>
  explicit ReaderMemory(const SparseAttention& sparse, Arguments&&... arguments)
      : Memory(std::forward<Arguments>(arguments)...), sparse_(sparse) {}

  [[nodiscard]] std::unique_ptr<LayerMemory> fork() const override {
    return std::make_unique<ReaderMemory>(*this);
  }

  void admit(const presses::Pass& pass) override {
    sparse_.admit(pass);
    Memory::admit(pass);
  }

  void attend(presses::Pass& pass, BatchAttention& attention) const override {
    if (!sparse_.chooses_at(pass.last_position())) {
      Memory::attend(pass, attention);
      return;
    }
    attention.read_apart([this, &pass, &attention](kernels::Attention& state) {
      sparse_.attend(this->own(), pass.entries, attention.queries(), state);
    });
  }

  [[nodiscard]] int64_t capturable_steps() const override { return 0; }
  [[nodiscard]] int64_t bytes() const override {
    return Memory::bytes() + sparse_.reader().bytes();
  }

  [[nodiscard]] Tally step_read_bytes(int64_t position) const override {
    return sparse_.chooses_at(position) ? sparse_.read_bytes(this->own(), position)
                                        : Memory::step_read_bytes(position);
  }

  void report(Outcome& outcome) const override {
    Memory::report(outcome);
    double& most = outcome.metrics["read_budget"];
    most = std::max(most, static_cast<double>(sparse_.reader().budget()));
  }

 private:
  mutable SparseAttention sparse_;  // Attending notes what it has read.
};

}  // namespace kvbench::engine
