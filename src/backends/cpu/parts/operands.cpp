#include "backends/cpu/parts/operands.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/huge_pages.h"
#include "base/pool.h"
#include "base/weight_store.h"

namespace camshaft::core::cpu {
namespace {

Mapper reader_of(const Simd& simd, std::vector<Operand> inputs, size_t index, const View& view, const Axes& axes,
                 std::optional<DType> as) {
  static_cast<View&>(inputs[index]) = view;
  const Expr load = load_expr(static_cast<int64_t>(index), inputs[index].dtype, as);
  return Mapper::reader(simd, load, inputs, view.shape, axes);
}

bool is_fixed(const View& view) { return is_static(view.shape) && is_static(view.strides) && view.offset.is_static(); }

/// Rows and columns for elementwise work. The columns follow the output's memory; if an input is adjacent along
/// another axis, that one is the innermost of the rows, so that blocks are transposed whole.
Axes pointwise_axes(const Expr& expr, std::span<const Operand> inputs, const Operand& output, Symbols symbols) {
  const Ints sizes = eval(output.shape, symbols), strides = eval(output.strides, symbols);
  Ints order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  const auto weight = [&](int64_t axis) { return output.shape[axis] == 1 ? kUnbounded : std::abs(strides[axis]); };
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return weight(a) > weight(b); });
  if (order.empty()) return {};

  std::vector<Ints> all_strides = {strides};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (expr.loads(static_cast<int64_t>(i))) all_strides.push_back(eval(inputs[i].strides, symbols));
  }
  // Takes the axes that run on from the one at `end - 1` in every operand.
  const auto take_run = [&](Ints::iterator end) {
    auto begin = end - 1;
    const auto continues = [&](const Ints& s) { return s[begin[-1]] == s[*begin] * sizes[*begin]; };
    while (begin != order.begin() && std::all_of(all_strides.begin(), all_strides.end(), continues)) --begin;
    Ints run(begin, end);
    order.erase(begin, end);
    return run;
  };
  const auto size_of_run = [&](const Ints& run) {
    return std::accumulate(run.begin(), run.end(), int64_t{1},
                           [&](int64_t n, int64_t axis) { return n * sizes[axis]; });
  };

  Ints columns = take_run(order.end());
  if (order.empty()) return {order, columns};
  auto end = order.end();
  for (const Ints& s : all_strides) {
    const auto adjacent =
        std::find_if(order.begin(), order.end(), [&](int64_t a) { return s[a] == 1 && sizes[a] > 1; });
    if (adjacent != order.end() && std::abs(s[columns.back()]) > 1) end = adjacent + 1;
  }
  Ints inner_rows = take_run(end);
  // Arithmetic on a few columns at a time would be all overhead.
  if (size_of_run(columns) < 8 && size_of_run(inner_rows) >= 32) std::swap(columns, inner_rows);
  order.insert(order.end(), inner_rows.begin(), inner_rows.end());
  return {order, columns};
}

}  // namespace

bool is_fixed(const Operand& operand) { return operand.constant && is_fixed(static_cast<const View&>(operand)); }

bool has_adjacent_columns(const View& view) {
  return view.rank() == 0 || view.strides.back() == 1 || view.shape.back() == 1;
}

std::optional<Dim> even_pitch(const View& view) {
  if (!has_adjacent_columns(view)) return std::nullopt;
  std::optional<Dim> pitch;
  Dim span;
  for (size_t axis = std::max<size_t>(view.rank(), 1) - 1; axis-- > 0;) {
    if (view.shape[axis] == 1) continue;
    if (pitch && view.strides[axis] != span) return std::nullopt;
    if (!pitch) pitch = view.strides[axis];
    span = view.strides[axis] * view.shape[axis];
  }
  return pitch.value_or(0);
}

Mapper pointwise_mapper(const Simd& simd, const Expr& expr, std::span<const Operand> inputs, const Operand& output,
                        Symbols symbols) {
  return Mapper::writer(simd, expr, inputs, output, pointwise_axes(expr, inputs, output, symbols));
}

Staged::Staged(const Machine& machine, const Problem& problem, size_t index, Need need, Symbols symbols,
               std::optional<DType> as)
    : index_(index), threads_(machine.threads), operand_(problem.inputs[index]) {
  const DType type = as.value_or(carrier(operand_.dtype));
  const bool suits = need == Need::even_rows ? even_pitch(operand_).has_value() : has_adjacent_columns(operand_);
  if (suits && operand_.dtype == type && (need != Need::dense || operand_.is_dense())) return;
  const Expr copy = load_expr(static_cast<int64_t>(index), operand_.dtype, type);
  operand_ = {View::dense(operand_.shape), type};
  count_ = element_count(operand_.shape);
  copier_ = pointwise_mapper(machine.simd, copy, problem.inputs, operand_, symbols);
}

std::byte* Staged::locate(const Launch& launch, BumpAllocator& workspace) const {
  const int64_t width = width_of(operand_.dtype);
  if (copier_) return workspace.take(count_.eval(launch.symbols) * width);
  if (launch.inputs.empty()) return nullptr;
  return static_cast<std::byte*>(launch.inputs[index_]) + operand_.offset.eval(launch.symbols) * width;
}

void Staged::fill(const Launch& launch, std::byte* location) const {
  if (copier_) map_all(Mapper::Bound(*copier_, launch.inputs, location, launch.symbols), threads_);
}

Packed::Packed(const Machine& machine, const KernelRequest& request, size_t index, const View& view, const Axes& axes,
               const Panels& panels, std::optional<DType> as)
    : index_(index),
      is_in_epilogue_(request.problem.epilogue.loads(static_cast<int64_t>(index))),
      threads_(machine.threads),
      width_(width_of(as.value_or(carrier(request.problem.inputs[index].dtype)))),
      reader_(reader_of(machine.simd, request.problem.inputs, index, view, axes, as)) {
  const Tensor* constant = index < request.constants.size() ? request.constants[index] : nullptr;
  // Weights that other kernels read in place are packed at each launch, so that they are held once.
  if (constant == nullptr || !is_fixed(view) || request.problem.inputs[index].shared) return;
  const int64_t batches = panels.k_size > 0 ? reader_.rows(request.symbols) / panels.k_size : 0;
  const DType from = request.problem.inputs[index].dtype;
  const std::string layout =
      fmt::format("panels {} {} {} {} of {} {} {} {} {} {} {}", panels.groups, panels.group_columns, panels.width,
                  panels.lanes, name_of(from), name_of(as.value_or(carrier(from))), to_string(view.shape),
                  to_string(view.strides), view.offset.str(), to_string(axes.rows), to_string(axes.columns));
  memory_ = shared_layout(*constant, layout, [&] {
    std::shared_ptr<void> memory = allocate_weights(batches * panels.elements() * width_);
    std::vector<void*> inputs(request.problem.inputs.size());
    inputs[index] = constant->data();
    pack(inputs, request.symbols, panels, static_cast<std::byte*>(memory.get()));
    return memory;
  });
}

std::byte* Packed::locate(const Panels& panels, int64_t batches, BumpAllocator& workspace) const {
  return memory_ ? static_cast<std::byte*>(memory_.get()) : workspace.take(batches * panels.elements() * width_);
}

void Packed::fill(const Launch& launch, const Panels& panels, std::byte* location) const {
  if (!memory_) pack(launch.inputs, launch.symbols, panels, location);
}

void Packed::pack(std::span<void* const> inputs, Symbols symbols, const Panels& panels, std::byte* location) const {
  if (panels.elements() == 0) return;
  const Mapper::Bound source(reader_, inputs, nullptr, symbols);
  const int64_t count = panels.count(), total = source.rows() / panels.k_size * count;
  const int64_t each = ceil_div(8192, panels.k_size * panels.width);
  parallel_for(threads_, ceil_div(total, each), [&](int64_t task, int /*slot*/) {
    for (int64_t i = task * each; i < std::min(total, (task + 1) * each); ++i) {
      const int64_t batch = i / count;
      panels.pack(source, batch * panels.k_size, i % count, location + batch * panels.elements() * width_, width_);
    }
  });
}

Factors::Bound::Bound(const Factors& factors, const Launch& launch, const Panels& panels, int64_t batches,
                      BumpAllocator& workspace)
    : factors_(factors),
      launch_(launch),
      panels_(panels),
      input_(factors.input.locate(launch, workspace)),
      weights_(factors.weights.locate(panels, batches, workspace)) {}

void Factors::Bound::fill() const {
  factors_.input.fill(launch_, input_);
  factors_.weights.fill(launch_, panels_, weights_);
}

}  // namespace camshaft::core::cpu
