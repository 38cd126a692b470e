#include "model/placement.h"

#include <caffe2/serialize/inline_container.h>
#include <unistd.h>

#include <numeric>

#include "base/errors.h"
#include "kernels/device.h"

namespace kvbench::model {
namespace {

std::string size_text(int64_t bytes) {
  constexpr double kMebibyte = 1 << 20U;
  const double mebibytes = static_cast<double>(bytes) / kMebibyte;
  return mebibytes < 1024 ? fmt::format("{:.2f} MiB", mebibytes)
                          : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

}  // namespace

StoredWeights::StoredWeights(const std::filesystem::path& bundle) {
  caffe2::serialize::PyTorchStreamReader archive(bundle);
  for (const std::string& name : archive.getAllRecords()) {
    if (name.starts_with("data/")) bytes += static_cast<int64_t>(archive.getRecordSize(name));
  }
  // The pickle names the type of each storage. A 16-bit model keeps only a few numbers in float32.
  const auto [pickle, size] = archive.getRecord("data.pkl");
  const std::string_view text(static_cast<const char*>(pickle.get()), size);
  for (const char* storage : {"\nBFloat16Storage\n", "\nHalfStorage\n"}) {
    if (text.find(storage) != std::string_view::npos) element_bytes = 2;
  }
}

void require_host_memory(int64_t bytes) {
  const int64_t memory = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  if (bytes <= memory) return;
  throw InputError("loading the model takes {} of main memory, and the machine has {}",
                   size_text(bytes), size_text(memory));
}

void require_gpu_memory(at::ArrayRef<at::Device> gpus, int64_t bytes) {
  int64_t free = 0;
  std::string names;
  for (const at::Device gpu : gpus) {
    free += kernels::accelerator()->free_bytes(gpu);
    names += (names.empty() ? "" : " and ") + kernels::name_of(gpu);
  }
  if (bytes <= free) return;
  throw InputError(
      "the weights for {} take {}, and {} is free there; list more GPUs in device, or choose a "
      "smaller dtype or model",
      names, size_text(bytes), size_text(free));
}

std::vector<at::Device> place_layers(at::ArrayRef<at::Device> gpus,
                                     std::span<const int64_t> layer_bytes, int64_t other_bytes) {
  std::vector<int64_t> loads(gpus.size());
  loads[0] = other_bytes;
  std::vector<double> room_up_to;  // for layers, on each GPU and those before it
  double room = 0;
  for (size_t gpu = 0; gpu < gpus.size(); ++gpu) {
    const int64_t free = kernels::accelerator()->free_bytes(gpus[gpu]);
    room_up_to.push_back(room += static_cast<double>(std::max<int64_t>(0, free - loads[gpu])));
  }
  // The layers are stretched over all that room, and each goes where its middle falls.
  const double stretch =
      room / static_cast<double>(std::reduce(layer_bytes.begin(), layer_bytes.end()));
  std::vector<at::Device> places;
  size_t gpu = 0;
  int64_t start = 0;
  for (const int64_t bytes : layer_bytes) {
    const double middle = stretch * static_cast<double>(2 * start + bytes) / 2;
    while (gpu + 1 < gpus.size() && middle > room_up_to[gpu]) ++gpu;
    places.push_back(gpus[gpu]);
    loads[gpu] += bytes;
    start += bytes;
  }
  for (size_t index = 0; index < gpus.size(); ++index)
    require_gpu_memory(gpus[index], loads[index]);
  return places;
}

}  // namespace kvbench::model
