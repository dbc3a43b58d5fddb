#include "backends/cuda/generic/gemm/patches.h"

#include <algorithm>

#include "ops/conv.h"

namespace camshaft::core::cuda {
namespace {

/// The (pixel, channel) layout of a pooling's input or output.
Layout by_pixel(const View& view, int width = 1) {
  const size_t last = view.rank() - 1;
  return {{axis_range(0, last), axis_range(last, last + 1)}, 1, width};
}

std::vector<Tactic> pooling_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  return problem.op.is<ops::Pool>() ? only_tactic(problem, symbols, target) : std::vector<Tactic>{};
}

KernelSpecs pooling_specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  const ops::Pool& pool = *problem.op.as<ops::Pool>();
  const Operand& output = problem.outputs[0];
  const Shape taps = shape_of(pool.taps);
  const Patches patches{bound_input(problem, 0), window_of(pool.window, taps, output.shape), taps, 1};
  const int width = patches.widest_vector(std::min<int>(8, static_cast<int>(16 / size_of(patches.image.dtype))));
  const Dim count = element_count(output.shape);
  IndexRange range(problem);
  patches.include_in(range);
  const Dim blocks = ceil_div(count, Dim(width * kGeneralThreads));
  KernelSpec spec = general_spec("generic/gemm/pooling.cuh", range.is_always_narrow(), blocks);
  spec.include("generic/gemm/factors.cuh");
  spec.define("kMax", pool.kind == ops::Pool::Kind::max);
  spec.define("kCountsPadding", pool.kind == ops::Pool::Kind::mean_with_padding);
  spec.add("image", patches.record(width));
  add_result(spec, Epilogue::of(problem), by_pixel(output, width));
  spec.integer("count", count);
  spec.integer("taps", product(pool.taps));
  spec.divisor("channels", output.shape.back());
  return {spec};
}

}  // namespace

int Patches::widest_vector(int most) const { return cuda::widest_vector(image, by_pixel(image), most); }

void Patches::include_in(IndexRange& range) const {
  for (size_t i = 0; i < window.size(); ++i) {
    const size_t axis = window.size() - i;
    range.include((image.shape[axis] + window[i].outputs) * window[i].stride + taps[axis - 1] * window[i].dilation);
  }
}

Record Patches::record(int width, bool has_prologue) const {
  std::vector<Record> axes(window.size());
  for (size_t i = 0; i < window.size(); ++i) {
    const size_t axis = window.size() - i;
    axes[i].divisor("outputs", window[i].outputs);
    axes[i].divisor("taps", taps[axis - 1]);
    axes[i].divisor("step", window[i].stride);
    axes[i].integer("dilation", window[i].dilation);
    axes[i].integer("before", window[i].before);
    axes[i].integer("after", window[i].after);
    axes[i].integer("size", image.shape[axis]);
    axes[i].integer("stride", image.strides[axis]);
  }
  Record record;
  record.data(image);
  record.constant("kWidth", width);
  record.constant("kAxes", std::ssize(window));
  record.constant("kTransposed", is_transposed);
  record.constant("kHasPrologue", has_prologue);
  record.integer("image_stride", image.strides[0]);
  record.integer("group_stride", image.strides.back() * channels);
  record.integer("channel_stride", image.strides.back());
  record.divisor("channels", channels);
  record.add_array("axes", axes);
  return record;
}

extern const Family pooling_family = {"pooling", pooling_tactics, pooling_specs};

}  // namespace camshaft::core::cuda
