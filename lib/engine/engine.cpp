// Decides which cells are decoded together.
#include "engine/engine.h"

#include <c10/core/InferenceMode.h>

#include <numeric>

#include "engine/schedule/wave.h"
#include "kernels/gpu_log.h"

namespace kvbench::engine {
namespace {

// A step of fewer sequences than this is bound by reading the weights, so it is worth waiting for
// the next context's.
constexpr size_t kWorthwhileWave = 32;
// Bounds the logits of a step.
constexpr size_t kLargestWave = 128;

constexpr const char* kOutOfMemory = "out of device memory, even with no other cell running";

// Cells that keep the same entries are decoded once.
std::vector<std::vector<size_t>> group_equal_cells(const Context& context, const Request& query) {
  std::vector<std::vector<size_t>> groups;
  std::map<uint64_t, size_t> group_of;
  for (size_t cell = 0; cell < query.cells.size(); ++cell) {
    const Compression* shared = context.shared(query, query.cells[cell]);
    const auto signature =
        shared != nullptr && shared->error().empty() ? shared->signature() : std::nullopt;
    const size_t group =
        signature ? group_of.try_emplace(*signature, groups.size()).first->second : groups.size();
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(cell);
  }
  return groups;
}

template <typename Work>
bool fits_memory(const Work& work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    kernels::require_live_device();
    if (!kernels::is_memory_shortage(error)) throw;
  }
  if (kernels::accelerator() != nullptr) kernels::accelerator()->release_cached_memory();
  kernels::gpu_log().warn(
      "the GPU ran out of memory, so fewer cells ran together; their logits may be rounded "
      "otherwise than in a run with more free memory");
  return false;
}

}  // namespace

class Engine::Impl {
 public:
  Impl(const model::Model& model, const EngineOptions& options) : model_(model), options_(options) {
    if (options_.memory_limit == 0) {
      options_.memory_limit = kernels::usual_memory_limit(model.options().device());
    }
  }

  void submit(const std::shared_ptr<const Job>& job) {
    if (job->context.empty()) throw InputError("the context has no tokens");
    std::shared_ptr<const Context> context;
    const auto prepare = [&](bool shares) {
      context = std::make_shared<Context>(model_, *job, options_, shares);
    };
    // Alone, a press that needs too much fails only its own cells.
    if (!with_room([&] { prepare(options_.share); })) prepare(false);
    for (size_t index = 0; index < job->queries.size(); ++index) {
      Order all{job, context, index, std::vector<size_t>(job->queries[index].cells.size())};
      std::iota(all.cells.begin(), all.cells.end(), 0);
      if (!add_orders(all)) all.fail(kOutOfMemory);
    }
    if (wave_.empty()) return;
    // Waiting orders keep their contexts alive.
    waiting_bytes_ += context->full_bytes();
    if (wave_.size() >= kWorthwhileWave ||
        waiting_bytes_ + context->full_bytes() > options_.memory_limit / 8) {
      flush();
    }
  }

  // A wave that does not fit the device is halved, and what it had not answered is run again.
  void flush() {
    wave_bytes_ = 0;
    waiting_bytes_ = 0;
    std::vector<Order> orders = std::exchange(wave_, {});
    for (size_t size = orders.size(); !orders.empty();
         std::erase_if(orders, std::mem_fn(&Order::is_answered))) {
      size = std::min(size, orders.size());
      const auto run = [&] { run_wave(model_, options_, std::span(orders).first(size)); };
      if (fits_memory(run)) continue;
      // A cell that is alone gets a second try, since the allocator's cache has been released.
      if (size == 1 && !orders[0].is_answered && !fits_memory(run)) orders[0].fail(kOutOfMemory);
      size = (size + 1) / 2;
    }
  }

  [[nodiscard]] int64_t most_claimed_bytes() const { return most_claimed_bytes_; }

 private:
  // Tries once more after finishing, and so freeing, all that was waiting or cached.
  template <typename Work>
  bool with_room(const Work& work) {
    if (fits_memory(work)) return true;
    flush();
    return fits_memory(work);
  }

  // Splits all cells of a query into orders. False if its baseline does not fit the device.
  bool add_orders(Order order) {
    const Request& query = order.job->queries[order.query];
    const Context& context = *order.context;
    if (query.cells.empty()) return true;
    if (options_.wants_baseline() &&
        !with_room([&] { order.baseline = run_baseline(model_, options_, context, query); })) {
      return false;
    }
    for (std::vector<size_t>& cells : group_equal_cells(context, query)) {
      make_room(context, query, query.cells[cells[0]]);
      order.cells = std::move(cells);
      wave_.push_back(order);
      if (!options_.share) flush();
    }
    return true;
  }

  // Decodes the wave if the cell would take it over the limits.
  void make_room(const Context& context, const Request& query, const Cell& cell) {
    const Compression* shared = context.shared(query, cell);
    const int64_t tail = planned_tokens(query) * model_.layers() * model_.manifest().kv_heads;
    const int64_t copied =
        shared == nullptr ? context.full_bytes() : context.bytes_of(shared->private_entries());
    const int64_t bytes = (options_.kl ? 2 : 1) * (copied + context.bytes_of(tail));
    const int64_t held = context.full_bytes() + waiting_bytes_ + wave_bytes_;
    if (held + bytes > options_.memory_limit || wave_.size() >= kLargestWave) flush();
    wave_bytes_ += bytes;
    const int64_t read = shared == nullptr ? 0 : context.full_bytes();
    most_claimed_bytes_ = std::max(most_claimed_bytes_, read + waiting_bytes_ + wave_bytes_);
  }

  const model::Model& model_;
  EngineOptions options_;
  std::vector<Order> wave_;
  int64_t wave_bytes_ = 0;     // that the wave's sequences will own
  int64_t waiting_bytes_ = 0;  // of earlier contexts that they will read
  int64_t most_claimed_bytes_ = 0;
};

Engine::Engine(const model::Model& model, const EngineOptions& options)
    : impl_(std::make_unique<Impl>(model, options)) {}

Engine::~Engine() = default;

void Engine::submit(Job job) {
  const c10::InferenceMode inference;
  impl_->submit(std::make_shared<Job>(std::move(job)));
}

void Engine::flush() {
  const c10::InferenceMode inference;
  impl_->flush();
}

int64_t Engine::most_claimed_bytes() const { return impl_->most_claimed_bytes(); }

}  // namespace kvbench::engine
