#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/json.h"
#include "kernels/tensor.h"

// The engine's side of apps/python/kvbench/_scripts/server.py. Python runs inside this process, and
// is loaded only when the first request is made. The two sides exchange JSON and the addresses of
// tensors, so the build needs none of Python's headers.
namespace kvbench::presses {

// What Python may fetch by name while it answers a request.
struct PythonInputs {
  at::Device device = at::kCPU;  // of all the tensors that go either way
  std::function<Tensor(const std::string&)> tensor{};
  std::function<Json(const std::string&)> value{};
};

struct PythonReply {
  Json value;
  std::vector<Tensor> tensors;
};

// `script` is the name to show if this takes long. Throws RunError with the script's fault,
// Interrupted, or whatever fetching an input has thrown.
PythonReply ask_python(const std::string& script, const Json& request,
                       const PythonInputs& inputs = {});

using PythonCallback = const char* (*)(const char* request);
using PythonServer = void (*)(const char* request, PythonCallback);

// For a Python program that has loaded the library: its interpreter then runs the scripts.
// `interrupt` is its PyErr_SetInterrupt.
void use_running_python(PythonServer server, void (*interrupt)());

}  // namespace kvbench::presses
