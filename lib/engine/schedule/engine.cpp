// Decides which cells are decoded together.
#include "engine/engine.h"

#include <c10/core/InferenceMode.h>

#include <numeric>

#include "engine/schedule/cell_group.h"
#include "kernels/gpu_log.h"

namespace kvbench::engine {
namespace {

// A step of fewer sequences than this is bound by reading the weights, so it is worth waiting for
// the cells of the next context.
constexpr size_t kWorthwhileBatch = 32;
// This bounds the memory for the logits of a step.
constexpr size_t kLargestBatch = 128;

constexpr const char* kOutOfMemory = "out of device memory, even with no other cell running";

std::vector<std::vector<size_t>> group_equal_cells(const PrefilledJob& prefilled,
                                                   const Request& request) {
  std::vector<std::vector<size_t>> groups;
  std::map<uint64_t, size_t> group_of;
  for (size_t cell = 0; cell < request.cells.size(); ++cell) {
    const Compression* shared = prefilled.shared(request, request.cells[cell]);
    const auto signature = shared != nullptr ? shared->signature() : std::nullopt;
    const size_t group =
        signature ? group_of.try_emplace(*signature, groups.size()).first->second : groups.size();
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(cell);
  }
  return groups;
}

// Each device holds the cache of its own layers, so the one that fills first sets the limit.
int64_t default_memory_limit(const model::Model& model) {
  int64_t limit = std::numeric_limits<int64_t>::max();
  for (const at::Device device : model.devices()) {
    int64_t layers = 0;
    for (int64_t layer = 0; layer < model.layers(); ++layer)
      layers += model.device_of(layer) == device ? 1 : 0;
    if (layers == 0) continue;
    const int64_t of_layer = kernels::usual_memory_limit(device) / layers;
    if (of_layer < limit / model.layers()) limit = of_layer * model.layers();
  }
  return limit;
}

// Runs the work, and returns false if the device ran out of memory.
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
    if (options_.memory_limit == 0) options_.memory_limit = default_memory_limit(model);
  }

  void submit(const std::shared_ptr<const Job>& job) {
    if (job->context.empty()) throw InputError("the context has no tokens");
    std::shared_ptr<const PrefilledJob> prefilled;
    const auto prefill = [&](bool shares) {
      prefilled = std::make_shared<PrefilledJob>(model_, job, options_, shares);
    };
    // If the shared prefill does not fit, the cells run alone. A press that needs too much memory
    // then fails only its own cells.
    if (!with_room([&] { prefill(options_.share); })) prefill(false);
    for (size_t index = 0; index < job->requests.size(); ++index) {
      CellGroup all{prefilled, index, std::vector<size_t>(job->requests[index].cells.size())};
      std::iota(all.cells.begin(), all.cells.end(), 0);
      if (!add_groups(all)) all.fail(kOutOfMemory);
    }
    if (batch_.empty()) return;
    // The groups that wait for later jobs keep this context alive.
    const int64_t context_bytes = bytes_of_tokens(std::ssize(job->context));
    waiting_bytes_ += context_bytes;
    if (batch_.size() >= kWorthwhileBatch ||
        waiting_bytes_ + context_bytes > options_.memory_limit / 8)
      flush();
  }

  // A batch that does not fit the device is halved, and what it had not answered is run again.
  void flush() {
    batch_bytes_ = 0;
    waiting_bytes_ = 0;
    std::vector<CellGroup> groups = std::exchange(batch_, {});
    for (size_t size = groups.size(); !groups.empty();
         std::erase_if(groups, std::mem_fn(&CellGroup::is_answered))) {
      size = std::min(size, groups.size());
      const auto run = [&] { answer_groups(options_, std::span(groups).first(size)); };
      if (fits_memory(run)) continue;
      // A single group gets a second try, since the allocator's cache has just been released.
      if (size == 1 && !groups[0].is_answered() && !fits_memory(run)) groups[0].fail(kOutOfMemory);
      size = (size + 1) / 2;
    }
  }

  [[nodiscard]] int64_t most_claimed_bytes() const { return most_claimed_bytes_; }

 private:
  // If the work does not fit, this finishes all that is waiting, which frees it, and tries again.
  template <typename Work>
  bool with_room(const Work& work) {
    if (fits_memory(work)) return true;
    flush();
    return fits_memory(work);
  }

  // Splits all cells of a request into groups. Returns false if its baseline does not fit.
  bool add_groups(CellGroup group) {
    const Request& request = group.request();
    if (request.cells.empty()) return true;
    if (options_.wants_baseline() &&
        !with_room([&] { group.baselines = run_baselines(model_, options_, group); })) {
      return false;
    }
    for (std::vector<size_t>& cells : group_equal_cells(*group.prefilled, request)) {
      group.cells = std::move(cells);
      make_room(group);
      batch_.push_back(group);
      if (!options_.share) flush();
    }
    return true;
  }

  // Decodes the batch first, if the group would take it over its limits.
  void make_room(const CellGroup& group) {
    const Request& request = group.request();
    const Compression* shared = group.prefilled->shared(request, request.cells[group.cells[0]]);
    const int64_t context = bytes_of_tokens(std::ssize(group.prefilled->job().context));
    const int64_t copied =
        shared == nullptr ? context : shared->private_entries() * entry_bytes(model_);
    // An answer that is discarded is given by a fork, and kl needs a twin of each sequence.
    const bool forks = request.turns() > 1 && !request.keeps_answers;
    const int64_t sequences = int64_t{forks ? 2 : 1} * (options_.kl ? 2 : 1);
    const int64_t bytes = sequences * (copied + bytes_of_tokens(request.planned_tokens()));
    if (context + waiting_bytes_ + batch_bytes_ + bytes > options_.memory_limit ||
        batch_.size() >= kLargestBatch)
      flush();
    batch_bytes_ += bytes;
    const int64_t read = shared == nullptr ? 0 : context;
    most_claimed_bytes_ = std::max(most_claimed_bytes_, read + waiting_bytes_ + batch_bytes_);
  }

  // The entries of a context or of a sequence's own tokens, and the recurrent state after them.
  [[nodiscard]] int64_t bytes_of_tokens(int64_t tokens) const {
    return tokens * model_.layers() * model_.manifest().kv_heads * entry_bytes(model_) +
           model_.state_bytes();
  }

  const model::Model& model_;
  EngineOptions options_;
  std::vector<CellGroup> batch_;
  int64_t batch_bytes_ = 0;    // what the batch's sequences will own
  int64_t waiting_bytes_ = 0;  // the earlier contexts that they will read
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
