#include "model/script.h"

#include <ATen/Context.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/parser.h>
#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/graph_iterator.h>
#include <torch/csrc/jit/runtime/print_handler.h>

#include <map>
#include <numbers>
#include <sstream>

#include "base/utf8.h"

namespace kvbench::model {
namespace {

namespace jit = torch::jit;

// libtorch's parser and compiler recurse, so their depth has to be bounded from outside.
constexpr int kLongestStatement = 500;  // in tokens
constexpr int kMostBranches = 200;

// How libtorch's messages refer to a line of the source that we name "script".
constexpr std::string_view kLineMark = "File \"script\", line ";

// What Python would find under `torch`, `F` or `math`: ATen's operators, and a few constants.
class Namespace : public jit::SugaredValue {
 public:
  explicit Namespace(std::string prefix = "") : prefix_(std::move(prefix)) {}

  [[nodiscard]] std::string kind() const override { return "module"; }

  jit::SugaredValuePtr attr(const jit::SourceRange& place, jit::GraphFunction& function,
                            const std::string& field) override {
    static const std::map<std::string, c10::IValue> kConstants{
        {"inf", kInfinity},       {"pi", std::numbers::pi},    {"e", std::numbers::e},
        {"float", at::kFloat},    {"float32", at::kFloat},     {"double", at::kDouble},
        {"float64", at::kDouble}, {"bfloat16", at::kBFloat16}, {"float16", at::kHalf},
        {"long", at::kLong},      {"int64", at::kLong},        {"int32", at::kInt},
        {"bool", at::kBool}};
    if (const auto constant = kConstants.find(field); constant != kConstants.end()) {
      return std::make_shared<jit::SimpleValue>(
          function.graph()->insertConstant(constant->second, place));
    }
    if (field == "nn" || field == "functional") return std::make_shared<Namespace>();
    if (field == "linalg" || field == "fft" || field == "special") {
      return std::make_shared<Namespace>(field + "_");
    }
    const auto symbol = c10::Symbol::aten(prefix_ + field);
    return std::make_shared<jit::BuiltinFunction>(symbol, std::nullopt);
  }

 private:
  std::string prefix_;
};

struct Globals : jit::Resolver {
  jit::SugaredValuePtr resolveValue(const std::string& name, jit::GraphFunction& /*function*/,
                                    const jit::SourceRange& /*place*/) override {
    if (name.ends_with("Error") || name == "Exception") {
      return std::make_shared<jit::ExceptionValue>(name);
    }
    const bool is_known = name == "torch" || name == "nn" || name == "F" || name == "math";
    return is_known ? std::make_shared<Namespace>() : nullptr;
  }
};

void norm_along(jit::Stack& stack) {
  const bool keepdim = jit::pop(stack).toBool();
  const std::vector<int64_t> dim = jit::pop(stack).toIntVector();
  jit::push(stack, jit::pop(stack).toTensor().norm(2, dim, keepdim));
}

void normalize(jit::Stack& stack) {
  const double eps = jit::pop(stack).toDouble();
  const int64_t dim = jit::pop(stack).toInt();
  const at::Scalar order = jit::pop(stack).toScalar();
  const Tensor input = jit::pop(stack).toTensor();
  jit::push(stack, input.div(input.norm(order, dim, /*keepdim=*/true).clamp_min(eps)));
}

void checked_remainder(jit::Stack& stack) {
  const int64_t divisor = jit::pop(stack).toInt();
  const int64_t dividend = jit::pop(stack).toInt();
  TORCH_CHECK(divisor != 0, "modulo by 0");
  jit::push(stack, (dividend % divisor + divisor) % divisor);
}

// What the script that is running may read.
std::vector<std::string>& readable_files() {
  thread_local std::vector<std::string> files;
  return files;
}

// Leaves the name on the stack.
void checked_file(jit::Stack& stack) {
  const std::string& name = stack.back().toStringRef();
  TORCH_CHECK(std::ranges::count(readable_files(), name) > 0, "cannot read ", name,
              ": it does not exist, or the cell's id has no hash of it; give its path in a "
              "parameter of type str");
}

// Scores often need the first two, which PyTorch defines in Python.
void add_operators() {
  constexpr auto kPure = c10::AliasAnalysisKind::FROM_SCHEMA;
  static const jit::RegisterOperators registered(
      {jit::Operator("aten::norm.along(Tensor self, *, int[1] dim, bool keepdim=False) -> Tensor",
                     norm_along, kPure),
       jit::Operator(
           "aten::normalize(Tensor input, Scalar p=2, int dim=1, float eps=1e-12) -> Tensor",
           normalize, kPure),
       jit::Operator("kvbench::remainder(int a, int b) -> int", checked_remainder, kPure),
       jit::Operator("kvbench::checked_file(str name) -> str", checked_file,
                     c10::AliasAnalysisKind::CONSERVATIVE)});
}

// libtorch's remainder of two integers kills the process if the divisor is 0.
void guard_remainders(std::shared_ptr<jit::Graph> graph) {
  std::vector<jit::Node*> found;
  jit::DepthFirstGraphNodeIterator nodes(graph);
  while (jit::Node* node = nodes.next()) {
    if (node->matches("aten::remainder.int(int a, int b) -> int")) found.push_back(node);
  }
  for (jit::Node* node : found) {
    node->replaceWithNewSymbol(c10::Symbol::fromQualString("kvbench::remainder"));
    node->destroy();
  }
}

int64_t line_of(const jit::SourceRange& range) {
  return static_cast<int64_t>(std::get<1>(range.file_line_col().value()));
}

// Puts a check before each call that reads a file, and lists those calls.
void guard_file_reads(std::shared_ptr<jit::Graph> graph, const std::string& file,
                      std::vector<Script::FileRead>& reads) {
  jit::DepthFirstGraphNodeIterator nodes(graph);
  while (jit::Node* node = nodes.next()) {
    if (node->kind() != c10::aten::from_file) continue;
    reads.push_back({fmt::format("{}:{}", file, line_of(node->sourceRange())),
                     jit::constant_as<std::string>(node->input(0))});
    jit::Node* check =
        graph->create(c10::Symbol::fromQualString("kvbench::checked_file"), {node->input(0)});
    check->setSourceRange(node->sourceRange())->insertBefore(node);
    node->replaceInput(0, check->output()->setType(c10::StringType::get()));
  }
}

// Python takes `power: float = 1`, and TorchScript only `float(1)`.
jit::Def with_float_defaults(const jit::Def& function) {
  const jit::Decl declaration = function.decl();
  const jit::SourceRange& place = declaration.range();
  std::vector<jit::Param> parameters;
  for (const jit::Param& given : declaration.params()) {
    jit::Maybe<jit::Expr> value = given.defaultValue();
    // The compiler evaluates a default, out of reach of guard_file_reads.
    if (value.present() && c10::str(value.get().tree()).find("from_file") != std::string::npos) {
      throw std::runtime_error(
          (jit::ErrorReport(given.range()) << "a default cannot read a file").what());
    }
    if (value.present() && given.type().present() && given.type().get().range().text() == "float") {
      const auto arguments = jit::List<jit::Expr>::create(place, {value.get()});
      value = jit::Maybe<jit::Expr>::create(
          place, jit::Apply::create(place, given.type().get(), arguments,
                                    jit::List<jit::Attribute>::create(place, {})));
    }
    parameters.push_back(
        jit::Param::create(given.range(), given.ident(), given.type(), value, given.kwarg_only()));
  }
  return function.withDecl(jit::Decl::create(
      place, jit::List<jit::Param>::create(place, parameters), declaration.return_type()));
}

// In the form of the compiler's own messages.
[[noreturn]] void refuse(const jit::Token& place, const std::string& cause) {
  throw std::runtime_error((jit::ErrorReport(place) << cause).what());
}

void check_size(const std::shared_ptr<jit::Source>& source) {
  int tokens = 0;
  int branches = 0;
  for (jit::Lexer lexer(source); lexer.cur().kind != jit::TK_EOF; lexer.next()) {
    const int kind = lexer.cur().kind;
    const bool ends = kind == jit::TK_NEWLINE || kind == jit::TK_INDENT || kind == jit::TK_DEDENT;
    tokens = ends ? 0 : tokens + 1;
    if (kind == jit::TK_INDENT || kind == jit::TK_IF || kind == jit::TK_ELIF) ++branches;
    if (tokens > kLongestStatement || branches > kMostBranches) {
      refuse(lexer.cur(),
             fmt::format("a script may have {} blocks and conditions, and {} tokens a statement",
                         kMostBranches, kLongestStatement));
    }
  }
}

std::vector<jit::Def> parse_functions(const std::string& text) {
  const auto source = std::make_shared<jit::Source>(text + "\n", "script", /*first line*/ 1);
  check_size(source);
  jit::Parser parser(source);
  jit::Lexer& lexer = parser.lexer();
  std::vector<jit::Def> functions;
  while (lexer.cur().kind != jit::TK_EOF) {
    const int kind = lexer.cur().kind;
    if (kind == jit::TK_DEF) {
      functions.push_back(with_float_defaults(jit::Def(parser.parseFunction(/*is_method=*/false))));
      continue;
    }
    const bool is_decorator = kind == '@' && lexer.lookahead().text() == "torch";
    if (!is_decorator && kind != jit::TK_IMPORT && kind != jit::TK_STRINGLITERAL &&
        kind != jit::TK_NEWLINE && lexer.cur().text() != "from") {
      refuse(lexer.cur(),
             "only imports and functions may stand at the top level; make a constant a parameter "
             "with a default");
    }
    while (lexer.cur().kind != jit::TK_EOF && lexer.next().kind != jit::TK_NEWLINE) {
    }
  }
  return functions;
}

std::string one_line(std::string_view text) {
  constexpr size_t kMostWords = 80;
  std::vector<std::string_view> words = split_words(text);
  if (words.size() > kMostWords) {
    words.resize(kMostWords);
    words.emplace_back("...");
  }
  return fmt::format("{}", fmt::join(words, " "));
}

int64_t line_at(const std::string& message, size_t mark, int64_t otherwise) {
  return mark == std::string::npos ? otherwise
                                   : std::stoll(message.substr(mark + kLineMark.size()));
}

// The last line before `line` that is neither blank nor a comment.
int64_t statement_before(const std::string& text, int64_t line) {
  int64_t found = 1;
  std::istringstream lines(text);
  std::string content;
  for (int64_t number = 1; number < line && std::getline(lines, content); ++number) {
    const size_t start = content.find_first_not_of(" \t");
    if (start != std::string::npos && content[start] != '#') found = number;
  }
  return found;
}

// The compiler gives the cause, and then the innermost line.
RunError compile_fault(const std::string& file, const std::string& text,
                       const std::string& message) {
  const size_t mark = message.find(kLineMark);
  std::string cause = one_line(message.substr(0, mark));
  for (const std::string_view lead_in :
       {":", " here", " The original call is", ". File a bug report"}) {
    if (cause.ends_with(lead_in)) cause.resize(cause.size() - lead_in.size());
  }
  int64_t line = line_at(message, mark, 1);
  // The lexer places the end of a line at the start of the next statement.
  for (const std::string_view end : {"'newline'", "'dedent'", "'eof'", ": but found 'indent'"}) {
    if (cause.ends_with(end)) line = statement_before(text, line);
  }
  return RunError("{}:{}: {}", file, line, cause);
}

// The interpreter gives a traceback, and then "RuntimeError: cause".
RunError run_fault(const std::string& file, const std::string& message, int64_t otherwise) {
  constexpr std::string_view kCauseMark = "\nRuntimeError: ";
  const size_t cause = message.find(kCauseMark);
  return RunError(
      "{}:{}: {}", file, line_at(message, message.rfind(kLineMark, cause), otherwise),
      one_line(message.substr(cause == std::string::npos ? 0 : cause + kCauseMark.size())));
}

std::optional<Script::Value> value_of(const c10::Argument& argument) {
  const std::optional<c10::IValue>& given = argument.default_value();
  switch (argument.type()->kind()) {
    case c10::TypeKind::TensorType:
      return Tensor();
    case c10::TypeKind::IntType:
      return given ? given->toInt() : int64_t{0};
    case c10::TypeKind::FloatType:
      return given ? given->toScalar().toDouble() : 0.0;
    case c10::TypeKind::BoolType:
      return given && given->toBool();
    case c10::TypeKind::StringType:
      return given ? given->toStringRef() : std::string();
    default:
      return std::nullopt;
  }
}

}  // namespace

struct Script::Compiled {
  jit::CompilationUnit unit;
  jit::Function* function = nullptr;
  int64_t first_line = 1;
  int64_t last_statement = 1;
};

Script::Script(std::string file, const std::string& text, const std::string& function)
    : file_(std::move(file)), compiled_(std::make_unique<Compiled>()) {
  // Standard output is for data.
  jit::setPrintHandler([](const std::string& line) { fmt::print(stderr, "{}", line); });
  add_operators();
  try {
    const std::vector<jit::Def> functions = parse_functions(text);
    for (const jit::Def& definition : functions) {
      if (definition.name().name() != function) continue;
      compiled_->first_line = line_of(definition.name().range());
      for (const jit::Stmt& statement : definition.statements()) {
        compiled_->last_statement = line_of(statement.range());
      }
    }
    const std::vector<jit::ResolverPtr> globals(functions.size(), std::make_shared<Globals>());
    for (jit::Function* defined :
         compiled_->unit.define(std::nullopt, {}, {}, functions, globals, nullptr)) {
      guard_remainders(jit::toGraphFunction(*defined).graph());
      guard_file_reads(jit::toGraphFunction(*defined).graph(), file_, file_reads_);
    }
  } catch (const c10::Error& error) {
    throw compile_fault(file_, text, error.what_without_backtrace());
  } catch (const std::exception& error) {
    throw compile_fault(file_, text, error.what());
  }
  compiled_->function = compiled_->unit.find_function(c10::QualifiedName(function));
  if (compiled_->function == nullptr) {
    throw in_signature(fmt::format("there is no function {}", function));
  }
  for (const c10::Argument& argument : compiled_->function->getSchema().arguments()) {
    const std::optional<Value> value = value_of(argument);
    if (!value) {
      throw in_signature(argument.name() + " must be a tensor, or an int, float, bool or str");
    }
    arguments_.push_back({argument.name(), *value, argument.default_value().has_value()});
  }
}

Script::~Script() = default;

Tensor Script::call(const std::vector<Value>& values, at::Device device, uint64_t seed,
                    const std::vector<std::string>& files) const {
  readable_files() = files;
  jit::Stack stack;
  for (const Value& value : values) std::visit([&](auto& one) { stack.emplace_back(one); }, value);
  const auto reseed = [seed](at::Device drawing) {
    at::Generator generator = at::globalContext().defaultGenerator(drawing);
    generator.set_current_seed(seed);
  };
  reseed(at::kCPU);
  if (device.is_cuda()) reseed(device);
  // The optimiser would profile and recompile for each new number of tokens.
  const jit::GraphOptimizerEnabledGuard unoptimized(false);
  try {
    compiled_->function->run(stack);
  } catch (const c10::Error& error) {
    throw run_fault(file_, error.what_without_backtrace(), compiled_->first_line);
  } catch (const std::exception& error) {
    throw run_fault(file_, error.what(), compiled_->first_line);
  }
  if (stack.at(0).isTensor()) return stack[0].toTensor();
  throw in_result("the result must be a tensor, and is " + stack[0].type()->repr_str());
}

RunError Script::in_signature(std::string_view cause) const {
  return RunError("{}:{}: {}", file_, compiled_->first_line, cause);
}

RunError Script::in_result(std::string_view cause) const {
  return RunError("{}:{}: {}", file_, compiled_->last_statement, cause);
}

}  // namespace kvbench::model
