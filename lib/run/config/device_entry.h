#pragma once

#include <algorithm>
#include <string>

#include "base/errors.h"
#include "base/json.h"
#include "base/json_input.h"
#include "base/params.h"

namespace kvbench::run {

// The config key `device`. A list becomes one text with commas, as on the command line.
inline Params::Entry device_entry(std::string& device) {
  const auto set = [&device](const Json& value) {
    const Json names = value.is_array() ? value : Json::array({value});
    if (names.empty() || !std::ranges::all_of(names, &Json::is_string)) {
      throw InputError(R"(must be a device, or a list such as ["cuda:0", "cuda:1"], got {})",
                       excerpt(value));
    }
    device.clear();
    for (const Json& name : names) device += name.get<std::string>() + ",";
    device.pop_back();
  };
  return {.name = "device",
          .help = "auto, cpu, cuda, cuda:N, or a list of GPUs to spread the layers over.",
          .accepts = "a device or a list of GPUs",
          .set = set,
          .get = [&device] { return Json(device); },
          .schema =
              [] {
                return Json{{"type", Json::array({"string", "array"})},
                            {"items", {{"type", "string"}}},
                            {"minItems", 1}};
              }};
}

}  // namespace kvbench::run
