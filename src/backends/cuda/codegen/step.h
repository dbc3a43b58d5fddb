// A general tactic written as data: its launches, and the 8-byte words of each one's parameter.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "backends/cuda/family.h"

namespace camshaft::core::cuda {

/// A number that is known at launch.
class Number {
 public:
  using Rule = std::function<int64_t(Symbols)>;
  Number(int64_t value = 0) : dim_(value) {}  // NOLINT(google-explicit-constructor)
  Number(Dim dim) : dim_(std::move(dim)) {}   // NOLINT(google-explicit-constructor)
  explicit Number(Rule rule) : rule_(std::move(rule)) {}

  int64_t operator()(Symbols symbols) const { return rule_ ? rule_(symbols) : dim_.eval(symbols); }

 private:
  Dim dim_;
  Rule rule_;
};

struct BufferRef {
  enum class Kind : uint8_t { input, output, workspace };
  Kind kind = Kind::workspace;
  size_t index = 0;

  static BufferRef input(size_t index) { return {Kind::input, index}; }
  static BufferRef output(size_t index) { return {Kind::output, index}; }
  static BufferRef workspace() { return {}; }
};

/// How a kernel numbers the axes of its tensors: see codegen/strided.cuh.
struct Layout {
  std::vector<Ints> groups;
  /// A thread takes `width` neighbouring positions of group `along`, whose size it must divide.
  size_t along = 0;
  int width = 1;
};

enum class Access : uint8_t { scattered, contiguous, uniform };
Access access_of(const View& view, const Layout& layout);
/// The widest vector, up to `most`, for which `view` is contiguous along `layout.along`.
int widest_vector(const View& view, Layout layout, int most);
/// The number of positions in a group.
Dim positions(const View& view, const Ints& axes);
/// The numbers from `begin` up to `end`.
Ints axis_range(size_t begin, size_t end);
/// The axes of `view` that are not among `axes`.
Ints other_axes(const View& view, const Ints& axes);
/// `axes` from the largest stride to the smallest. Strides are judged at a modest value of each symbol.
Ints in_memory_order(const View& view, Ints axes);
/// Whether the axis of `view` with the smallest stride is one of `axes`.
bool has_fastest_axis(const View& view, const Ints& axes);
/// `operand` as unsigned integers of the same width, for kernels that only move it.
Operand as_bits(Operand operand);
/// The expression that gives `acc` as it is, and that which gives an operand.
Expr bare_acc(DType type);
Expr bare_load(size_t operand, DType type);

/// One launch of a struct in a .cuh file with a method `run`. Add its members in order, and then call `finish`.
/// The methods that add a template's instance return its type.
class Step {
 public:
  /// Positions and offsets are 32-bit if that is enough for every operand of `problem`.
  explicit Step(const Problem& problem);

  /// From here on, inputs are numbered as this link of the problem numbers them.
  void read_as(const Link& link) { sources_ = link.sources; }

  void numbers(std::initializer_list<Number> values);
  void divisors(std::initializer_list<Number> values);
  void real(double value);
  void pointer(BufferRef buffer, Number byte_offset = 0);
  void fault_report();
  /// Keeps positions at 32 bits even where they may not fit. A launch must then ask `fits`.
  void keep_narrow() { is_narrow_ = true; }
  bool always_fits() const;
  bool fits(Symbols symbols) const;
  /// Makes positions wide enough to reach `count`, where that may exceed every operand's size.
  void counts_to(const Dim& count);

  std::string strided(BufferRef buffer, const Operand& operand, const Layout& layout);
  /// `load i` reads `inputs[i]` from the layer's input i. `stored` is the type in which the layer's result is stored.
  std::string formula(const Expr& expr, std::span<const Operand> inputs, const Layout& layout, DType stored);
  std::string sink(const Expr& epilogue, std::span<const Operand> inputs, BufferRef buffer, const Operand& output,
                   const Layout& layout);
  /// The layer's own epilogue and first output.
  std::string sink(const Problem& problem, const Layout& layout);

  struct Shape {
    Number blocks;
    int threads = kThreads;
    /// How many blocks a multiprocessor should hold at once, which limits registers. Zero leaves it to the compiler.
    int resident = 0;
  };
  static constexpr int kThreads = 256;
  static Shape thread_each(const Dim& count) { return {ceil_div(count, Dim(kThreads))}; }
  Step finish(std::string_view header, const std::string& type, Shape shape);

  const std::string& source() const { return source_; }
  void enqueue(const Launch& launch, const Function& function) const;

 private:
  struct Word {
    enum class Kind : uint8_t { number, divisor, pointer, fault_report };
    Kind kind;
    Number number;
    BufferRef buffer = {};
  };

  size_t walk(const View& view, const Ints& axes);

  std::vector<Word> words_;
  std::vector<Link::Source> sources_;
  size_t bytes_ = 0;
  /// What positions and offsets must reach.
  std::vector<Dim> extents_;
  bool is_narrow_ = false;
  std::string functions_, source_;
  int function_count_ = 0;
  Shape shape_;
};

/// "name<a, b, c>".
std::string instance(std::string_view name, const std::vector<std::string>& arguments);
inline std::string text(int64_t value) { return std::to_string(value); }
inline std::string flag(bool value) { return value ? "true" : "false"; }

struct StepList {
  std::vector<Step> steps;
  Number workspace_bytes = 0;
  /// In place of `steps`, at sizes that one of them does not fit.
  std::vector<Step> wide_steps = {};
};

std::vector<std::string> sources_of(const StepList& program);
std::unique_ptr<Kernel> load(StepList program, const KernelRequest& request, const Device& device);

/// The family whose tactics `kSteps` spells out.
template <StepList (*kSteps)(const Problem&, const Tactic&)>
constexpr Family step_family(std::string_view name, decltype(Family::tactics) tactics, size_t longest_chain = 1) {
  return {
      name,
      tactics,
      [](const Problem& problem, const Tactic& tactic, const Target&) { return sources_of(kSteps(problem, tactic)); },
      [](const KernelRequest& request, const Device& device) {
        return load(kSteps(request.problem, request.tactic), request, device);
      },
      nullptr,
      longest_chain};
}

/// The microseconds of a launch that moves the layer's bytes at `efficiency` times the GPU's peak.
double streaming_cost(const Problem& problem, Symbols symbols, const Target& target, double efficiency);
/// The list for an op that has one tactic.
std::vector<Tactic> only_tactic(const Problem& problem, Symbols symbols, const Target& target);

}  // namespace camshaft::core::cuda
