// The format: the header's length in 8 little-endian bytes, the header in JSON, and the data.
#include "model/safetensors.h"

#include <bit>
#include <cstring>

#include "base/errors.h"
#include "base/io/files.h"
#include "base/json.h"
#include "base/json_input.h"

namespace kvbench::model {
namespace {

static_assert(std::endian::native == std::endian::little);

Tensor read_tensor(const Json& entry, std::string_view data) {
  static const std::map<std::string, at::ScalarType> kTypes{
      {"F64", at::kDouble}, {"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}};
  const auto type = kTypes.find(entry.at("dtype").get<std::string>());
  if (type == kTypes.end()) throw InputError("is of type {}", excerpt(entry["dtype"]));
  const auto shape = entry.at("shape").get<std::vector<int64_t>>();
  const auto [start, end] = entry.at("data_offsets").get<std::pair<size_t, size_t>>();
  auto bytes = static_cast<double>(c10::elementSize(type->second));
  for (const int64_t size : shape) {
    if (size < 1) throw InputError("has no elements");
    bytes *= static_cast<double>(size);
  }
  if (end > data.size()) throw InputError("ends beyond the file, which may be cut short");
  if (start > end || bytes != static_cast<double>(end - start)) {
    throw InputError("has a size that does not fit its shape");
  }
  const Tensor tensor = at::empty(shape, type->second);
  std::memcpy(tensor.data_ptr(), data.data() + start, end - start);
  return tensor.to(at::kFloat);
}

}  // namespace

NamedTensors read_safetensors(const std::filesystem::path& path) {
  const std::string bytes = read_bytes(path, kLargestTensorFile);
  uint64_t length = 0;
  if (bytes.size() > sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
  if (length == 0 || length > bytes.size() - sizeof length || bytes[sizeof length] != '{') {
    throw InputError("{}: not a safetensors file{}", path.string(),
                     bytes.starts_with("version https") ? ", but a Git LFS pointer to one" : "");
  }
  const std::string_view rest = std::string_view(bytes).substr(sizeof length);
  const Json header = parse_json(rest.substr(0, length), path.string());
  NamedTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    try {
      tensors[name] = read_tensor(entry, rest.substr(length));
    } catch (const InputError& error) {
      throw InputError("{}: the tensor {:?} {}", path.string(), name, error.what());
    } catch (const Json::exception&) {
      throw InputError("{}: the header's entry for {:?} is damaged", path.string(), name);
    }
  }
  return tensors;
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const Tensor host = tensor.to(at::kCPU, at::kFloat).contiguous();
    header[name] = {{"dtype", "F32"},
                    {"shape", host.sizes().vec()},
                    {"data_offsets", {data.size(), data.size() + host.nbytes()}}};
    data.append(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
  }
  std::string text = dump_json(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // which aligns the data
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  write_atomically(path, std::string(length.begin(), length.end()) + text + data);
}

}  // namespace kvbench::model
