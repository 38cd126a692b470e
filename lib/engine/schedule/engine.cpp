// Decides which cells are decoded together.
#include "engine/engine.h"

#include <c10/core/InferenceMode.h>

#include <list>
#include <numeric>

#include "engine/schedule/cell_group.h"
#include "kernels/gpu_log.h"

namespace kvbench::engine {
namespace {

// When a batch waits for the cells of the next context.
struct Appetite {
  size_t groups;          // A step of fewer is bound by reading the weights.
  int64_t context_share;  // The contexts may take one part in this many of the memory limit.
};
constexpr Appetite kCpuAppetite{32, 8};
// A GPU takes about as long for a hundred rows as for one, and its spare memory has no other use.
constexpr Appetite kGpuAppetite{96, 2};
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

// Whether each cell would start the two requests alike, as it does the repeats of a sample. The
// later turns count too, since a budget in bytes is fitted to them.
bool open_alike(const Request& left, const Request& right) {
  const auto start_of = [](const Request& request) {
    return std::tuple{request.question, request.decoding.most_tokens(), request.keeps_answers,
                      request.recompress};
  };
  const auto plan_of = [](const LaterTurn& turn) {
    return std::tuple{turn.prompt, turn.closing, turn.decoding.most_tokens()};
  };
  return !left.restore_evidence && !right.restore_evidence && start_of(left) == start_of(right) &&
         std::ranges::equal(left.later_turns, right.later_turns, {}, plan_of, plan_of);
}

bool is_same_cell(const Cell& left, const Cell& right) {
  const auto fields_of = [](const Cell& cell) {
    const auto& [ratio, tokens, byte_share, bytes] = cell.budget;
    return std::tie(cell.press.spec, ratio, tokens, byte_share, bytes);
  };
  return fields_of(left) == fields_of(right);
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
  Impl(const model::Model& model, const EngineOptions& options)
      : model_(model),
        options_(options),
        appetite_(model.options().device().is_cpu() ? kCpuAppetite : kGpuAppetite) {
    if (options_.memory_limit == 0) options_.memory_limit = default_memory_limit(model);
  }

  void submit(const std::shared_ptr<const Job>& job) {
    if (job->context.empty()) throw InputError("the context has no tokens");
    const int64_t context_bytes = bytes_of_tokens(std::ssize(job->context));
    make_room(context_bytes);
    add_job(job, context_bytes);
    // Returning asks for the next job, whose context is probably as large as this one.
    decode_until([&] {
      return groups_.size() < appetite_.groups &&
             context_bytes_ + context_bytes <= options_.memory_limit / appetite_.context_share;
    });
  }

  void flush() {
    decode_until([] { return false; });
  }

  [[nodiscard]] int64_t most_claimed_bytes() const { return most_claimed_bytes_; }

 private:
  using Openings = std::vector<std::shared_ptr<const Opening>>;

  void add_job(const std::shared_ptr<const Job>& job, int64_t context_bytes) {
    CellGroup whole;
    const auto prefill = [&](bool shares) {
      whole.prefilled = std::make_shared<PrefilledJob>(model_, job, options_, shares);
    };
    // If the shared prefill does not fit, the cells run alone. A press that needs too much memory
    // then fails only its own cells.
    if (!with_room([&] { prefill(options_.share); })) prefill(false);
    whole.claims.push_back(std::make_shared<Claim>(context_bytes_, context_bytes));
    const std::vector<Request>& requests = job->requests;
    Openings openings;
    for (size_t index = 0; index < requests.size(); ++index) {
      whole.request_index = index;
      whole.cells.resize(requests[index].cells.size());
      std::iota(whole.cells.begin(), whole.cells.end(), 0);
      if (index == 0 || !open_alike(requests[index - 1], requests[index])) {
        openings.clear();
        const bool has_repeats =
            index + 1 < requests.size() && open_alike(requests[index], requests[index + 1]);
        if (has_repeats && options_.share) openings = open(whole);
      }
      if (!add_groups(whole, openings)) CellGroup(whole).fail(kOutOfMemory);
    }
  }

  // Takes the question through the model once for all repeats of a request. Openings stay until the
  // last repeat starts, so cells go without one where that would crowd out the answers.
  Openings open(const CellGroup& group) {
    const Request& request = group.request();
    const int64_t context = bytes_of_tokens(std::ssize(group.prefilled->job().context));
    int64_t largest = 0;
    for (const Cell& cell : request.cells) largest = std::max(largest, own_bytes(group, cell));
    const int64_t spare = (options_.memory_limit - context - baseline_bytes(request) - largest) / 2;
    std::vector<std::pair<const Cell*, int64_t>> chosen;
    int64_t total = 0;
    for (const std::vector<size_t>& cells : group_equal_cells(*group.prefilled, request)) {
      const Cell& cell = request.cells[cells[0]];
      const int64_t bytes =
          copied_bytes(group, cell) + bytes_of_tokens(std::ssize(request.question));
      if (total + bytes > spare) continue;
      total += bytes;
      chosen.emplace_back(&cell, bytes);
    }
    make_room(total);
    Openings openings;
    const auto run = [&] {
      Batch batch;
      for (const auto& [cell, bytes] : chosen) {
        const auto opening =
            std::make_shared<Opening>(group.prefilled, cell, group.prefilled->start(request, *cell),
                                      std::make_shared<Claim>(owned_bytes_, bytes));
        batch.run_appended(opening->sequence,
                           [&openings, opening] { openings.push_back(opening); });
      }
      batch.run();
    };
    return fits_memory(run) ? openings : Openings{};
  }

  // Splits all cells of a request into groups. Returns false if its baseline does not fit.
  bool add_groups(CellGroup whole, const Openings& openings) {
    const Request& request = whole.request();
    if (request.cells.empty()) return true;
    if (options_.wants_baseline()) {
      make_room(baseline_bytes(request) + own_bytes(whole, uncompressed_cell()));
      if (!with_room([&] { whole.baselines = run_baselines(model_, options_, whole); })) {
        return false;
      }
      whole.claims.push_back(std::make_shared<Claim>(owned_bytes_, baseline_bytes(request)));
    }
    for (std::vector<size_t>& cells : group_equal_cells(*whole.prefilled, request)) {
      CellGroup group = whole;
      group.cells = std::move(cells);
      for (const auto& opening : openings) {
        if (is_same_cell(*opening->cell, group.first_cell())) group.opening = opening;
      }
      add_group(std::move(group));
      if (!options_.share) flush();
    }
    return true;
  }

  void add_group(CellGroup group) {
    const int64_t bytes = own_bytes(group, group.first_cell());
    decode_until([&] { return groups_.size() < kLargestBatch && has_room(bytes); });
    group.claims.push_back(std::make_shared<Claim>(owned_bytes_, bytes));
    // A cell with a prefill of its own does not read the shared context.
    const bool reads = group.prefilled->shared(group.request(), group.first_cell()) != nullptr;
    const int64_t unread = reads ? 0 : bytes_of_tokens(std::ssize(group.prefilled->job().context));
    most_claimed_bytes_ = std::max(most_claimed_bytes_, context_bytes_ + owned_bytes_ - unread);
    groups_.push_back(std::move(group));
  }

  [[nodiscard]] bool has_room(int64_t bytes) const {
    return context_bytes_ + owned_bytes_ + bytes <= options_.memory_limit;
  }

  void make_room(int64_t bytes) {
    decode_until([&] { return has_room(bytes); });
  }

  // If the work does not fit, this finishes all that is running, which frees it, and tries again.
  template <typename Work>
  bool with_room(const Work& work) {
    if (fits_memory(work)) return true;
    flush();
    return fits_memory(work);
  }

  // Decodes until enough groups have been answered, or all. The others stay in the batch, and go on
  // together with those that are added meanwhile.
  void decode_until(const std::function<bool()>& is_enough) {
    const auto pauses = [&] {
      drop_answered();
      return groups_.empty() || is_enough();
    };
    if (pauses()) return;
    const size_t size = groups_.size();
    if (!decode(size, pauses)) decode_in_parts((size + 1) / 2);
    drop_answered();
  }

  // A batch that does not fit the device is halved, and what it had not answered is run again.
  void decode_in_parts(size_t size) {
    for (drop_answered(); !groups_.empty(); drop_answered()) {
      size = std::min(size, groups_.size());
      if (decode(size)) continue;
      // A single group gets a second try, since the allocator's cache has just been released.
      CellGroup& first = groups_.front();
      if (size == 1 && !first.is_answered() && !decode(1)) first.fail(kOutOfMemory);
      size = (size + 1) / 2;
    }
  }

  void drop_answered() { groups_.remove_if(std::mem_fn(&CellGroup::is_answered)); }

  // Runs the first `count` groups, and returns false if the device ran out of memory.
  bool decode(size_t count, const std::function<bool()>& pauses = {}) {
    return fits_memory([&] {
      try {
        for (auto group = groups_.begin(); group != groups_.end() && count-- > 0; ++group) {
          if (!group->has_started) group->start(batch_, options_);
        }
        batch_.run(pauses);
      } catch (const std::exception&) {
        batch_.clear();
        for (CellGroup& group : groups_) {
          group.has_started = false;
          group.opening.reset();
        }
        throw;
      }
    });
  }

  // The entries of a context or of a sequence's own tokens, and the recurrent state after them.
  [[nodiscard]] int64_t bytes_of_tokens(int64_t tokens) const {
    return tokens * model_.layers() * model_.manifest().kv_heads * entry_bytes(model_) +
           model_.state_bytes();
  }

  // What each sequence of the cell holds of the context, besides the shared cache.
  [[nodiscard]] int64_t copied_bytes(const CellGroup& group, const Cell& cell) const {
    const Compression* shared = group.prefilled->shared(group.request(), cell);
    return shared == nullptr ? bytes_of_tokens(std::ssize(group.prefilled->job().context))
                             : shared->private_entries() * entry_bytes(model_);
  }

  // The most that the cell's sequences will own.
  [[nodiscard]] int64_t own_bytes(const CellGroup& group, const Cell& cell) const {
    const Request& request = group.request();
    // An answer that is discarded is given by a fork, and kl needs a twin of each sequence.
    const bool forks = request.turns() > 1 && !request.keeps_answers;
    const int64_t sequences = int64_t{forks ? 2 : 1} * (options_.kl ? 2 : 1);
    return sequences * (copied_bytes(group, cell) + bytes_of_tokens(request.planned_tokens()));
  }

  // A request's baselines keep one output for each token of their answers.
  [[nodiscard]] int64_t baseline_bytes(const Request& request) const {
    if (!options_.wants_baseline()) return 0;
    int64_t tokens = 0;
    for (int64_t turn = 0; turn < request.turns(); ++turn) {
      tokens += request.decoding_of(turn).most_tokens();
    }
    return tokens * model_.manifest().hidden_size *
           static_cast<int64_t>(model_.options().dtype().itemsize());
  }

  const model::Model& model_;
  EngineOptions options_;
  Appetite appetite_;
  int64_t context_bytes_ = 0;  // claimed for the contexts that the groups read
  int64_t owned_bytes_ = 0;    // claimed for all else
  int64_t most_claimed_bytes_ = 0;
  std::list<CellGroup> groups_;  // those in the batch, and after them those that will join it
  Batch batch_;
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
