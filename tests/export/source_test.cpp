#include "model/source.h"

#include <doctest/doctest.h>

#include <thread>

#include "model/bundle.h"
#include "support/model_files.h"
#include "support/scratch.h"
#include "support/variable.h"

namespace kvbench::model {
namespace {

namespace fs = std::filesystem;

struct Cache : Scratch {
  Variable cache{"KVBENCH_CACHE", (path() / "cache").c_str()};

  // Lists the files in the cache, except the locks.
  [[nodiscard]] std::vector<fs::path> cached() const {
    std::vector<fs::path> files;
    for (const fs::directory_entry& file : fs::directory_iterator(path() / "cache" / "models")) {
      if (file.path().extension() != ".lock") files.push_back(file);
    }
    return files;
  }
};

// A script stands in for Python. It notes the arguments that follow the output, and runs `body`.
struct StandIn : Cache {
  Variable python{"KVBENCH_PYTHON", (path() / "python").c_str()};

  StandIn() { behave(R"(cp "$KVBENCH_TEST_MODELS/tiny.pt" "$output")"); }

  void behave(std::string_view body) const {
    const std::string script = fmt::format(
        "#!/bin/sh\noutput=${{3#--output=}}\nshift 3\necho \"$*\" >> \"$0.calls\"\n{}\n", body);
    fs::permissions(write("python", script), fs::perms::owner_all);
  }
  [[nodiscard]] std::string calls() const { return read_bytes(path() / "python.calls"); }
};

}  // namespace

TEST_CASE_FIXTURE(Cache, "the real exporter reads a folder, whatever its name") {
  const fs::path folder = path() / "a b; $(c) \u00e9";
  fs::copy(test_model_file("tiny"), folder);
  export_bundle({folder}, path() / "new" / "out.pt");
  const Bundle bundle(path() / "new" / "out.pt");
  CHECK(bundle.manifest().source == "a b; $(c) \u00e9");
  CHECK(bundle.manifest().digest == Bundle(test_model_file("tiny.pt")).manifest().digest);

  fs::remove(folder / "config.json");
  CHECK(error_in([&] { resolve_bundle({folder}); }) ==
        "a b; $(c) \u00e9: it has no config.json, so it is not a Hugging Face model");
}

TEST_CASE_FIXTURE(StandIn, "a hub model is exported once for each revision") {
  const fs::path bundle = resolve_bundle({"team/model"});
  CHECK(resolve_bundle({"team/model", "v2"}) != bundle);
  CHECK(calls() == "-- team/model\n--revision=v2 -- team/model\n");
  fs::remove(path() / "python");
  CHECK(resolve_bundle({"team/model"}) == bundle);
  CHECK_THROWS_AS(resolve_bundle({"other/model"}), RunError);
}

TEST_CASE_FIXTURE(StandIn, "a folder is exported again when it changes, replacing its bundle") {
  const std::string folder = write("model/config.json", "{}").parent_path();
  const fs::path first = resolve_bundle({folder});
  write("model/README.md", "no part of the model");
  CHECK(resolve_bundle({folder + "/."}) == first);
  const fs::path config = write("model/config.json", "[]");
  fs::last_write_time(config, fs::last_write_time(config) + std::chrono::seconds(5));
  const fs::path second = resolve_bundle({folder});
  CHECK(second != first);
  CHECK(cached() == std::vector{second});
}

TEST_CASE_FIXTURE(StandIn, "an adapter is exported again when its base folder changes") {
  write("base/config.json", "{}");
  const std::string folder =
      write("tuned/adapter_config.json", R"({"base_model_name_or_path": "../base"})").parent_path();
  const fs::path first = resolve_bundle({folder});
  CHECK(resolve_bundle({folder}) == first);
  write("base/config.json", "{ }");
  CHECK(resolve_bundle({folder}) != first);
}

TEST_CASE_FIXTURE(StandIn, "a damaged bundle in the cache is exported again") {
  const fs::path bundle = resolve_bundle({"team/model"});
  const std::string whole = read_bytes(bundle);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged : {whole.substr(0, whole.size() / 2), std::string(), flipped}) {
    write_atomically(bundle, damaged);
    CHECK((read_bytes(resolve_bundle({"team/model"})) == whole));
  }
}

TEST_CASE_FIXTURE(StandIn, "a changed exporter makes the bundle again") {
  write("home/apps/export/export.py", "");
  write("home/apps/export/kvbench_export/text.py", "wrong");
  const Variable home{"KVBENCH_HOME", (path() / "home").c_str()};
  const fs::path first = resolve_bundle({"team/model", "branch"});
  write("home/apps/export/kvbench_export/text.py", "right");

  SUBCASE("and replaces the earlier one") {
    const fs::path second = resolve_bundle({"team/model", "branch"});
    CHECK(second != first);
    CHECK(resolve_bundle({"team/model", "branch"}) == second);
    CHECK(cached() == std::vector{second});
  }
  SUBCASE("or keeps to the earlier one if it cannot run") {
    behave(R"(echo "team/model: offline"; exit 3)");
    CHECK(resolve_bundle({"team/model", "branch"}) == first);
    CHECK(cached() == std::vector{first});
  }
  SUBCASE("but not if it refuses the model") {
    behave(R"(echo "team/model: an adapter"; exit 2)");
    CHECK(error_of([] { resolve_bundle({"team/model", "branch"}); }) == "team/model: an adapter");
  }
}

TEST_CASE_FIXTURE(StandIn, "an export replaces only a bundle or an empty file") {
  const std::string weights = read_bytes(test_model_file("tiny/model.safetensors"));
  for (const std::string& bytes : {weights, std::string("notes"), std::string("PK\3\4 of a zip")}) {
    const fs::path output = write("theirs.pt", bytes);
    CHECK(error_in([&] {
            export_bundle({"team/model"}, output);
          }).starts_with("theirs.pt: this file is not a bundle"));
    CHECK((read_bytes(output) == bytes));
  }
  CHECK_FALSE(fs::exists(path() / "python.calls"));
  export_bundle({"team/model"}, path() / "theirs.pt", /*force=*/true);
  CHECK(Bundle(path() / "theirs.pt").manifest().source == "tiny");
  const std::string other = read_bytes(test_model_file("tiny_spm.pt"));
  for (const std::string& bytes : {other, other.substr(0, 100), std::string()}) {
    export_bundle({"team/model"}, write("ours.pt", bytes));
    CHECK(Bundle(path() / "ours.pt").manifest().source == "tiny");
  }
}

TEST_CASE_FIXTURE(StandIn, "two first uses at once export once") {
  behave(R"(sleep 0.2; cp "$KVBENCH_TEST_MODELS/tiny.pt" "$output")");
  fs::path theirs;
  std::thread other([&] { theirs = resolve_bundle({"team/model"}); });
  const fs::path ours = resolve_bundle({"team/model"});
  other.join();
  CHECK(ours == theirs);
  CHECK(calls() == "-- team/model\n");
}

TEST_CASE_FIXTURE(StandIn, "a failed export leaves no file, and spares the old output") {
  const std::string old = read_bytes(test_model_file("tiny_spm.pt"));
  const fs::path output = write("out/m.pt", old);
  const auto attempt = [&] { export_bundle({"team/model"}, output); };
  behave(R"(echo half > "$output"; echo "team/model: gated"; exit 2)");
  CHECK(error_of(attempt) == "team/model: gated");
  behave(R"(echo half > "$output")");
  CHECK(error_of(attempt) == "team/model: it is truncated, or is not a kvbench bundle");
  behave(R"(echo half > "$output"; kill -KILL $$)");
  CHECK_THROWS_AS(attempt(), RunError);
  behave("exit 130");
  CHECK_THROWS_AS(attempt(), Interrupted);
  CHECK(cached().empty());
  CHECK((read_bytes(output) == old));
  CHECK(std::distance(fs::directory_iterator(output.parent_path()), {}) == 1);
}

TEST_CASE_FIXTURE(StandIn, "the output is checked before an export, and not held during it") {
  CHECK(error_in([&] {
          export_bundle({"team/model"}, write("file", "") / "m.pt");
        }).starts_with("file: cannot create the folder"));
  CHECK_FALSE(fs::exists(path() / "python.calls"));
  behave(R"(ls -A "${0%/*}/out" > "$0.saw"; cp "$KVBENCH_TEST_MODELS/tiny.pt" "$output")");
  export_bundle({"team/model"}, path() / "out" / "m.pt");
  CHECK(read_bytes(path() / "python.saw").empty());
}

TEST_CASE_FIXTURE(StandIn, "a path is never taken for a hub name") {
  CHECK(resolve_bundle({test_model_file("tiny.pt")}) == test_model_file("tiny.pt"));
  for (const std::string name : {"none.pt", "./none", "/none", "a/b/c", "none/", "a b", "-x"}) {
    CHECK(error_of([&] { resolve_bundle({name}); }) == name + ": no such bundle or model folder");
  }
  CHECK_FALSE(fs::exists(path() / "python.calls"));
}

}  // namespace kvbench::model
