#include "presses/user/python_link.h"

#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <map>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/io/paths.h"
#include "base/io/python.h"
#include "presses/user/script_guard.h"
#include "presses/user/script_watch.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace kvbench::presses {
namespace {

struct Interpreter {
  PythonServer server = nullptr;
  void (*interrupt)() = nullptr;
  bool is_ours = false;  // We have started it, so it is not the user's program.
};

Interpreter& interpreter() {
  static Interpreter one;
  return one;
}

// Lends the process to Python code. A handler of signals that the code installs is undone, and what
// it writes to standard output goes to standard error, since the former is for data.
class InPython {
 public:
  explicit InPython(bool redirects_output) {
    sigaction(SIGINT, nullptr, &on_interrupt_);
    sigaction(SIGTERM, nullptr, &on_terminate_);
    if (!redirects_output) return;
    std::fflush(stdout);
    output_ = dup(STDOUT_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
  }
  InPython(const InPython&) = delete;
  InPython& operator=(const InPython&) = delete;
  ~InPython() {
    sigaction(SIGINT, &on_interrupt_, nullptr);
    sigaction(SIGTERM, &on_terminate_, nullptr);
    if (output_ < 0) return;
    std::fflush(stdout);
    dup2(output_, STDOUT_FILENO);
    close(output_);
  }

 private:
  struct sigaction on_interrupt_{};
  struct sigaction on_terminate_{};
  int output_ = -1;
#ifdef __SANITIZE_ADDRESS__
  __lsan::ScopedDisabler python_is_never_shut_down_;
#endif
};

template <typename Symbol>
Symbol* symbol_of(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw RunError("cannot start Python: its library has no {}", name);
  return reinterpret_cast<Symbol*>(symbol);
}

void start_python() {
  const ProgramResult located = Child(environment_command("locate")).finish();
  check_script(located, "the search for Python's library");
  const Json place = Json::parse(located.output);
  const auto python = place.at("python").get<std::string>();
  void* library = dlopen(place.at("libpython").get<std::string>().c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    throw RunError("a script needs the shared library of {}, as from python3-dev: {}", python,
                   dlerror());
  }
  const InPython lent(/*redirects_output=*/true);
  *symbol_of<int>(library, "Py_UTF8Mode") = 1;
  // From this name Python finds its packages, as it would if that program had been started.
  symbol_of<void(const wchar_t*)>(library, "Py_SetProgramName")(
      symbol_of<wchar_t*(const char*, size_t*)>(library, "Py_DecodeLocale")(python.c_str(), {}));
  symbol_of<void(int)>(library, "Py_InitializeEx")(/*with signal handlers*/ 0);
  Interpreter& started = interpreter();
  const std::string code = fmt::format(
      "import sys; sys.path.insert(0, {})\nfrom kvbench._scripts.server import embed; embed({})",
      dump_json((project_home() / "apps/python").string()),
      reinterpret_cast<uintptr_t>(&started.server));
  symbol_of<int(const char*)>(library, "PyRun_SimpleString")(code.c_str());
  // Each later call takes the interpreter's lock itself, on whichever thread it is made.
  symbol_of<void*()>(library, "PyEval_SaveThread")();
  if (started.server == nullptr) {
    throw RunError("a script needs NumPy and the torch that kvbench was built with in {}", python);
  }
  started.interrupt = symbol_of<void()>(library, "PyErr_SetInterrupt");
  started.is_ours = true;
}

const std::map<std::string, at::ScalarType> kPythonTypes{
    {"float32", at::kFloat}, {"float64", at::kDouble}, {"int64", at::kLong}, {"bool", at::kBool}};

// One request, during which Python calls back for its inputs and with its results.
struct Exchange {
  const PythonInputs* inputs;
  Tensor fetched{};
  std::string answer{};
  std::exception_ptr failure{};
  Json reply = Json::object();
  std::vector<Tensor> results{};

  // A view of a tensor that Python owns.
  [[nodiscard]] Tensor view_of(const Json& place) const {
    const auto shape = place.at("shape").get<std::vector<int64_t>>();
    const auto strides = place.at("strides").get<std::vector<int64_t>>();
    const at::ScalarType type = kPythonTypes.at(place.at("dtype").get<std::string>());
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return at::for_blob(reinterpret_cast<void*>(place.at("address").get<uintptr_t>()), shape)
        .strides(at::IntArrayRef(strides))
        .options(at::device(inputs->device).dtype(type))
        .target_device(inputs->device)
        .make_tensor();
  }

  Json serve(const Json& call) {
    const auto op = call.at("op").get<std::string>();
    if (op == "value") return inputs->value(call.at("name").get<std::string>());
    if (op == "tensor") {
      fetched = inputs->tensor(call.at("name").get<std::string>());
      const char* whole = fetched.scalar_type() == at::kBool ? "bool" : "int64";
      const char* real = fetched.scalar_type() == at::kDouble ? "float64" : "float32";
      return {{"shape", fetched.sizes().vec()},
              {"strides", fetched.strides().vec()},
              {"dtype", fetched.is_floating_point() ? real : whole}};
    }
    if (op == "fill") view_of(call).copy_(std::exchange(fetched, {}));
    if (op == "result") results.push_back(view_of(call).clone(at::MemoryFormat::Contiguous));
    if (op == "reply") reply = call;
    return {};
  }
};

Exchange*& open_exchange() {
  static Exchange* open = nullptr;
  return open;
}

// No exception may pass through Python, so it is kept until Python has returned.
const char* on_python_call(const char* request) {
  Exchange* exchange = open_exchange();
  if (exchange == nullptr) return nullptr;
  try {
    exchange->answer = dump_json(exchange->serve(Json::parse(request)));
    return exchange->answer.c_str();
  } catch (...) {
    exchange->failure = std::current_exception();
    return nullptr;
  }
}

}  // namespace

PythonReply ask_python(const std::string& script, const Json& request, const PythonInputs& inputs) {
  if (interpreter().server == nullptr) start_python();
  if (!script.empty()) check_interrupt();
  const std::string text = dump_json(request);
  Exchange exchange{&inputs};
  {
    const InPython lent(interpreter().is_ours);
    const ScriptWatch watch(script, interpreter().interrupt);
    open_exchange() = &exchange;
    interpreter().server(text.c_str(), on_python_call);
    open_exchange() = nullptr;
  }
  check_interrupt();
  if (exchange.failure) std::rethrow_exception(exchange.failure);
  if (exchange.reply.contains("error")) {
    throw RunError("{}", exchange.reply["error"].get<std::string>());
  }
  if (!exchange.reply.contains("value")) throw Interrupted();
  return {std::move(exchange.reply["value"]), std::move(exchange.results)};
}

void finish_scripts(bool is_exit) noexcept {
  if (!interpreter().is_ours) return;
  try {
    ask_python("", {{"op", "finish"}, {"is_exit", is_exit}});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): Python has reported it.
  }
}

void use_running_python(PythonServer server, void (*interrupt)()) {
  if (open_exchange() != nullptr) throw RunError("a script cannot itself run a study");
  interpreter() = {server, interrupt};
}

}  // namespace kvbench::presses
