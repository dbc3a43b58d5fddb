#include "backends/cuda/generic/general.h"

#include <algorithm>
#include <filesystem>

namespace camshaft::core::cuda {
namespace {

/// The limit for 32-bit indices. It leaves room for a tile or grid to overshoot.
constexpr int64_t kMostNarrowIndex = int64_t{1} << 30;

/// A bound on the elements between an operand's first and any other.
Dim reach_of(const Operand& operand) {
  Dim reach = 0;
  for (size_t axis = 0; axis < operand.rank(); ++axis) {
    const Dim& stride = operand.strides[axis];
    reach = reach + operand.shape[axis] * (stride.lower() >= 0 ? stride : max(stride, -stride));
  }
  return reach;
}

}  // namespace

IndexRange::IndexRange(const Problem& problem) {
  for (const Bound& operand : bound_operands(problem)) {
    include(element_count(operand.shape));
    include(reach_of(operand));
  }
}

void IndexRange::include(const Dim& extent) {
  if (extent.upper() > kMostNarrowIndex) large_.push_back(extent);
}

bool IndexRange::is_narrow(Symbols symbols) const {
  return std::ranges::all_of(large_, [&](const Dim& extent) { return extent.eval(symbols) <= kMostNarrowIndex; });
}

KernelSpec general_spec(const std::string& skeleton, bool has_narrow_index, Number blocks, int threads) {
  KernelSpec spec(skeleton, "primitives/common.cuh");
  spec.define_type("Index", has_narrow_index ? DType::i32 : DType::i64);
  spec.include("operands/grouped_axes.cuh");
  spec.define("kThreads", threads);
  spec.add_stage({std::filesystem::path(skeleton).stem(), std::move(blocks), threads});
  return spec;
}

KernelSpec thread_each_spec(const std::string& skeleton, const Problem& problem, const Dim& count) {
  return general_spec(skeleton, IndexRange(problem).is_always_narrow(), ceil_div(count, Dim(kGeneralThreads)));
}

void add_result(Record& record, const Epilogue& epilogue, const Layout& layout) {
  record.add("epilogue", expression(epilogue.expr, maths_for(epilogue.output.dtype), epilogue.operands, layout));
  record.add("out", tensor(epilogue.output, layout));
}

std::vector<Tactic> only_tactic(const Problem& problem, Symbols symbols, const Target& target) {
  return {{.variant = "general", .cost = streaming_cost(problem, symbols, target, 0.3), .trusted = true}};
}

}  // namespace camshaft::core::cuda
