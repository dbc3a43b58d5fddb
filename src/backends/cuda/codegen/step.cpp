#include "backends/cuda/codegen/step.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/driver/launch.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr size_t kMostParameterBytes = 4096;
/// Leaves room for a tile or grid to overshoot.
constexpr int64_t kMostNarrowIndex = int64_t{1} << 30;

/// The given axes alone, merged where they can be.
View merged(const View& view, const Ints& axes) {
  if (axes.empty()) return {{1}, {0}, 0};
  View group;
  for (const int64_t axis : axes) {
    group.shape.push_back(view.shape[axis]);
    group.strides.push_back(view.strides[axis]);
  }
  coalesce({&group, 1});
  return group;
}

/// The stride's size at a modest value of each symbol, with zero counted as the largest.
int64_t pace(const View& view, int64_t axis) {
  const auto modest = [](const Symbol& symbol) { return Dim(std::clamp<int64_t>(16, symbol.min, symbol.max)); };
  const int64_t stride = std::abs(view.strides[axis].substitute(modest).value());
  return stride == 0 ? INT64_MAX : stride;
}

/// The most elements between an operand's first and any other.
Dim reach_of(const Operand& operand) {
  Dim reach = 0;
  for (size_t axis = 0; axis < operand.rank(); ++axis) {
    const Dim& stride = operand.strides[axis];
    reach = reach + operand.shape[axis] * (stride.lower() >= 0 ? stride : max(stride, -stride));
  }
  return reach;
}

class ProgramKernel final : public Kernel {
 public:
  ProgramKernel(StepList program, const KernelRequest& request, const Device& device) : program_(std::move(program)) {
    if (request.code.size() != program_.steps.size() + program_.wide_steps.size())
      fail("the code of tactic \"{}\" is incomplete", request.tactic.name());
    for (const std::string_view code : request.code) functions_.push_back(device.function(code, "run"));
  }

  void launch(const Launch& launch) const override {
    const bool is_wide = needs_wide_steps(launch.symbols);
    const Function* function = &functions_[is_wide ? program_.steps.size() : 0];
    for (const Step& step : is_wide ? program_.wide_steps : program_.steps) step.enqueue(launch, *function++);
  }
  size_t workspace_bytes(Symbols symbols) const override {
    return needs_wide_steps(symbols) ? 0 : program_.workspace_bytes(symbols);
  }

 private:
  bool needs_wide_steps(Symbols symbols) const {
    const auto fits = [&](const Step& step) { return step.fits(symbols); };
    return !program_.wide_steps.empty() && !std::ranges::all_of(program_.steps, fits);
  }

  StepList program_;
  std::vector<Function> functions_;
};

}  // namespace

Access access_of(const View& view, const Layout& layout) {
  if (layout.width == 1) return Access::scattered;
  const View run = merged(view, layout.groups[layout.along]);
  if (run.rank() == 1 && run.strides[0] == 0) return Access::uniform;
  if (!run.shape.back().divisible_by(layout.width)) return Access::scattered;
  if (run.strides.back() == 0) return Access::uniform;
  if (run.strides.back() != 1 || !view.offset.divisible_by(layout.width)) return Access::scattered;
  for (size_t group = 0; group < layout.groups.size(); ++group) {
    const Shape strides = merged(view, layout.groups[group]).strides;
    const auto aligned = [&](const Dim& stride) { return stride.divisible_by(layout.width); };
    if (!std::all_of(strides.begin(), strides.end() - (group == layout.along ? 1 : 0), aligned))
      return Access::scattered;
  }
  return Access::contiguous;
}

int widest_vector(const View& view, Layout layout, int most) {
  layout.width = most;
  while (layout.width > 1 && access_of(view, layout) != Access::contiguous) layout.width /= 2;
  return layout.width;
}

Dim positions(const View& view, const Ints& axes) {
  Dim size = 1;
  for (const int64_t axis : axes) size = size * view.shape[axis];
  return size;
}

Ints axis_range(size_t begin, size_t end) {
  Ints axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Ints other_axes(const View& view, const Ints& axes) {
  Ints others = axis_range(0, view.rank());
  std::erase_if(others, [&](int64_t axis) { return std::find(axes.begin(), axes.end(), axis) != axes.end(); });
  return others;
}

Ints in_memory_order(const View& view, Ints axes) {
  std::stable_sort(axes.begin(), axes.end(), [&](int64_t a, int64_t b) { return pace(view, a) > pace(view, b); });
  return axes;
}

bool has_fastest_axis(const View& view, const Ints& axes) {
  const Ints order = in_memory_order(view, axis_range(0, view.rank()));
  return !order.empty() && std::find(axes.begin(), axes.end(), order.back()) != axes.end();
}

Operand as_bits(Operand operand) {
  constexpr DType kByWidth[] = {DType::u8, DType::u16, DType::u32, DType::u64};
  operand.dtype = kByWidth[std::countr_zero(size_of(operand.dtype))];
  return operand;
}

Expr bare_acc(DType type) {
  Expr expr;
  return expr.finish(expr.acc(type));
}

Expr bare_load(size_t operand, DType type) {
  Expr expr;
  return expr.finish(expr.load(static_cast<int64_t>(operand), type));
}

Step::Step(const Problem& problem) {
  for (const auto* operands : {&problem.inputs, &problem.outputs}) {
    for (const Operand& operand : *operands) {
      counts_to(element_count(operand.shape));
      counts_to(reach_of(operand));
    }
  }
}

bool Step::always_fits() const { return extents_.empty(); }

bool Step::fits(Symbols symbols) const {
  return std::ranges::all_of(extents_, [&](const Dim& extent) { return extent.eval(symbols) <= kMostNarrowIndex; });
}

void Step::numbers(std::initializer_list<Number> values) {
  for (const Number& value : values) words_.push_back({Word::Kind::number, value});
  bytes_ += values.size() * sizeof(int64_t);
}

void Step::divisors(std::initializer_list<Number> values) {
  for (const Number& value : values) words_.push_back({Word::Kind::divisor, value});
  bytes_ += values.size() * sizeof(Divisor);
}

void Step::real(double value) { numbers({std::bit_cast<int64_t>(value)}); }

void Step::pointer(BufferRef buffer, Number byte_offset) {
  if (buffer.kind == BufferRef::Kind::input && !sources_.empty()) buffer.index = sources_[buffer.index].index;
  words_.push_back({Word::Kind::pointer, std::move(byte_offset), buffer});
  bytes_ += sizeof(void*);
}

void Step::fault_report() {
  words_.push_back({Word::Kind::fault_report, 0});
  bytes_ += sizeof(void*) + sizeof(int64_t);
}

void Step::counts_to(const Dim& count) {
  if (count.upper() > kMostNarrowIndex) extents_.push_back(count);
}

size_t Step::walk(const View& view, const Ints& axes) {
  const View group = merged(view, axes);
  for (size_t axis = group.rank(); axis-- > 0;) {
    if (axis > 0) divisors({group.shape[axis]});
    numbers({group.strides[axis]});
  }
  return group.rank() == 1 && group.strides[0] == 0 ? 0 : group.rank();
}

std::string Step::strided(BufferRef buffer, const Operand& operand, const Layout& layout) {
  constexpr std::string_view kAccess[] = {"kScattered", "kContiguous", "kUniform"};
  pointer(buffer, operand.offset * static_cast<int64_t>(size_of(operand.dtype)));
  std::string type = fmt::format("Strided<{}, {}, {}, {}", type_name(operand.dtype), layout.width, layout.along,
                                 kAccess[static_cast<size_t>(access_of(operand, layout))]);
  for (size_t group = 0; group < 3; ++group) {
    type += fmt::format(", {}", walk(operand, group < layout.groups.size() ? layout.groups[group] : Ints{}));
  }
  return type + ">";
}

std::string Step::formula(const Expr& expr, std::span<const Operand> inputs, const Layout& layout, DType stored) {
  std::vector<std::string> arguments = {fmt::format("Function{}", function_count_++)};
  functions_ += print_expr(arguments[0], expr, maths_for(stored));
  for (const int64_t input : loaded_operands(expr))
    arguments.push_back(strided(BufferRef::input(input), inputs[input], layout));
  numbers({0});
  return instance("Formula", arguments);
}

std::string Step::sink(const Expr& epilogue, std::span<const Operand> inputs, BufferRef buffer, const Operand& output,
                       const Layout& layout) {
  return instance("Sink", {formula(epilogue, inputs, layout, output.dtype), strided(buffer, output, layout)});
}

std::string Step::sink(const Problem& problem, const Layout& layout) {
  const Operand& output = problem.outputs[0];
  return sink(problem.epilogue.empty() ? bare_acc(output.dtype) : problem.epilogue, problem.inputs,
              BufferRef::output(0), output, layout);
}

Step Step::finish(std::string_view header, const std::string& type, Shape shape) {
  if (bytes_ > kMostParameterBytes) {
    fail(
        "a layer has so many operands and axes that they take {} bytes to describe, and a GPU kernel takes {}; build "
        "with the fusion passes off",
        bytes_, kMostParameterBytes);
  }
  shape_ = std::move(shape);
  source_ = fmt::format(
      "using Index = {};\n#include \"{}\"\n{}using Kernel = {};\nstatic_assert(sizeof(Kernel) == {});\n"
      "extern \"C\" __global__ __launch_bounds__({}{}) void run(const Kernel kernel) {{\n"
      "  begin_kernel();\n  kernel.run();\n}}\n",
      is_narrow_ || always_fits() ? "int" : "long long", header, functions_, type, bytes_, shape_.threads,
      shape_.resident > 0 ? ", " + text(shape_.resident) : "");
  return std::move(*this);
}

void Step::enqueue(const Launch& launch, const Function& function) const {
  const int64_t blocks = shape_.blocks(launch.symbols);
  if (blocks <= 0) return;
  alignas(8) char parameter[kMostParameterBytes];
  char* next = parameter;
  const auto put = [&](const auto& value) {
    next =
        std::copy_n(reinterpret_cast<const char*>(&value), sizeof(value), next);  // NOLINT(bugprone-sizeof-expression)
  };
  for (const Word& word : words_) {
    const int64_t number = word.number(launch.symbols);
    if (word.kind == Word::Kind::number) {
      put(number);
    } else if (word.kind == Word::Kind::divisor) {
      put(Divisor(number));
    } else if (word.kind == Word::Kind::fault_report) {
      put(launch.fault);
      put(launch.layer);
    } else {
      const auto [kind, index] = word.buffer;
      const void* base = kind == BufferRef::Kind::input    ? launch.inputs[index]
                         : kind == BufferRef::Kind::output ? launch.outputs[index]
                                                           : launch.workspace;
      put(reinterpret_cast<intptr_t>(base) + number);
    }
  }
  cuda::enqueue(launch, function, {{blocks, 1, 1}, shape_.threads}, parameter);
}

std::string instance(std::string_view name, const std::vector<std::string>& arguments) {
  return fmt::format("{}<{}>", name, join(arguments));
}

std::vector<std::string> sources_of(const StepList& program) {
  std::vector<std::string> sources;
  for (const Step& step : program.steps) sources.push_back(step.source());
  for (const Step& step : program.wide_steps) sources.push_back(step.source());
  return sources;
}

std::unique_ptr<Kernel> load(StepList program, const KernelRequest& request, const Device& device) {
  return std::make_unique<ProgramKernel>(std::move(program), request, device);
}

double streaming_cost(const Problem& problem, Symbols symbols, const Target& target, double efficiency) {
  return kLaunchCost + problem.bytes(symbols) / target.bytes_per_microsecond / efficiency;
}

std::vector<Tactic> only_tactic(const Problem& problem, Symbols symbols, const Target& target) {
  return {{.variant = "general", .cost = streaming_cost(problem, symbols, target, 0.3), .trusted = true}};
}

}  // namespace camshaft::core::cuda
