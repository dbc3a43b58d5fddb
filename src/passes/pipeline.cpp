#include "passes/pipeline.h"

#include <algorithm>

#include "base/error.h"
#include "ops/conv.h"
#include "ops/dequantize.h"
#include "ops/dynamic.h"
#include "ops/flex_attention.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "passes/attention/attention_passes.h"
#include "passes/attention/quantize_attention.h"
#include "passes/attention/skew_positions.h"
#include "passes/bisection.h"
#include "passes/layout/stack_frames.h"
#include "passes/passes.h"
#include "passes/precision/pack_weights.h"
#include "passes/precision/targets.h"
#include "passes/quantization/requantization.h"

namespace camshaft::core::passes {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
  /// Most passes look for a few ops, and rebuilding a large graph that has none would be wasted.
  bool (*applies)(const Graph&) = nullptr;
};

template <class... Ops>
bool has(const Graph& graph) {
  return std::any_of(graph.nodes().begin(), graph.nodes().end(), [](const Node& node) {
    return (node.op.is<Ops>() || ...) || node.op.is<ops::If>() || node.op.is<ops::Loop>();
  });
}

bool has_volume_convolution(const Graph& graph) {
  return has<>(graph) || std::any_of(graph.nodes().begin(), graph.nodes().end(), [](const Node& node) {
           return node.op.is<ops::Conv>() && node.op.as<ops::Conv>()->window.rank() == 3;
         });
}

constexpr Pass kFoldConstants = {"fold_constants", fold_constants_keeping_halves}, kSimplify = {"simplify", simplify},
               kSinkViews = {"sink_views", sink_views, has<ops::Reshape, ops::Transpose>};

constexpr Pass kRaiseViews = {"raise_views", raise_views, has<ops::Reshape, ops::Transpose>};
constexpr Pass kArrangeConcats = {"arrange_concats", arrange_concats, has<ops::Concat>};
constexpr Pass kFlattenVolumes = {"flatten_volumes", flatten_volumes, has_volume_convolution};

// Quantised weights are found before folding would dequantise them. Patterns are matched before the layout moves their
// axes. Weights are scaled and merged as nodes, and computed only once their type is known.
constexpr Pass kPortable[] = {
    {"packed_products", packed_products, has<ops::Dequantize>},
    {"integer_products", integer_products, has<ops::MatMul, ops::Conv>},
    kFoldConstants,
    kSimplify,
    {"recognize_slices", recognize_slices, has<ops::Gather, ops::Scatter, ops::Concat>},
    kSimplify,
    kFoldConstants,
    {"recognize_activations", recognize_activations},
    {"recognize_norms", recognize_norms, has<ops::Reduce>},
    {"recognize_attention", recognize_attention, has<ops::Softmax>},
    {"share_key_groups", share_key_groups, has<ops::Attention>},
    {"recognize_causal", recognize_causal, has<ops::Attention>},
    {"recognize_rotary", recognize_rotary, has<ops::Concat>},
    {"prune_rows", prune_rows, has<ops::Slice>},
    {"choose_layout", choose_layout, has<ops::Transpose>},
    {"fold_pads", fold_pads, has<ops::Pad>},
    {"split_batches", split_batches, has<ops::MatMul>},
    {"skew_positions", skew_positions, has<ops::Gather>},
    {"flatten_linears", flatten_linears, has<ops::MatMul>},
    {"split_gates", split_gates, has<ops::Slice>},
    kSinkViews,
    kArrangeConcats,
    {"fold_scales", fold_scales, has<ops::MatMul, ops::Conv, ops::ConvTranspose>},
    {"merge_projections", merge_projections, has<ops::MatMul, ops::QuantizedMatMul>},
    kFlattenVolumes,
};

/// It asks the device what it keeps whole, so it is the one step that is no `Pass`.
constexpr std::string_view kFuseAttentionBias = "fuse_attention_bias";

constexpr Pass kFusion[] = {
    {"pack_tokens", pack_tokens, has<ops::FlexAttention>},
    kSinkViews,
    kRaiseViews,
    kRaiseViews,  // Those that the first round has moved may meet more maths.
    {"fuse_elementwise", fuse_elementwise},
    {"inline_modulation", inline_modulation},
    {"schedule", schedule},
};

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

void require_known_names(const Options& options) {
  const std::vector<std::string> known = names();
  for (const std::string& name : options.disabled) {
    if (!contains(known, name)) fail("there is no pass \"{}\" to turn off; the passes are {}", name, join(known));
  }
}

// Steps are numbered through the portable passes, the two that tidy up after a change of precision, and fusion.
constexpr size_t kStepsBeforePrecision = std::size(kPortable);
constexpr size_t kStepsBeforeFusion = kStepsBeforePrecision + 2;
constexpr size_t kStepCount = kStepsBeforeFusion + 1 + std::size(kFusion);

bool is_enabled(size_t step, const Pass& pass, const Options& options) {
  return !Bisection(kStepCount).skips(step) && !contains(options.disabled, pass.name);
}

void run(size_t step, const Pass& pass, Graph& graph, const Options& options, bool is_needed = true) {
  if (is_needed && is_enabled(step, pass, options) && (pass.applies == nullptr || pass.applies(graph)))
    graph = pass.run(graph);
  Bisection(kStepCount).after(step, pass.name, graph);
}

}  // namespace

std::vector<std::string> names() {
  std::vector<std::string> result;
  for (const std::span<const Pass> passes : {std::span<const Pass>(kPortable), std::span<const Pass>(kFusion)}) {
    for (const Pass& pass : passes) {
      if (!contains(result, pass.name)) result.emplace_back(pass.name);
    }
  }
  result.emplace_back(kFuseAttentionBias);
  result.emplace_back(kGuardOverflow);
  return result;
}

Graph optimize_structure(Graph graph, const Options& options) {
  require_known_names(options);
  if (options.io_precision && is_eight_bit(*options.io_precision)) {
    fail("inputs and outputs cannot be int8 or fp8, as callers have no scales for them; use fp16, bf16 or fp32");
  }
  size_t step = 0;
  Bisection(kStepCount).after(step, "import", graph);
  for (const Pass& pass : kPortable) {
    if (options.tick) options.tick(step, std::size(kPortable));
    run(++step, pass, graph, options);
  }
  return options.skip_padding ? zero_padding(graph) : graph;
}

Graph optimize_precision(const Graph& graph, const Options& options) {
  const Targets targets(graph, options);
  Graph typed = targets.quantizes() ? quantize(graph, targets) : graph;
  if (targets.quantizes()) typed = quantize_attention(typed, graph, targets);
  if (has_eight_bit_product(typed)) typed = fold_requantization(typed);
  run(kStepsBeforePrecision + 1, kArrangeConcats, typed, options, targets.quantizes());
  if (options.weight_precision) typed = pack_weights(typed, targets);
  if (targets.narrow() != DType::f32 || options.io_precision || !options.pins.empty())
    typed = apply_precision(typed, targets);
  run(kStepsBeforePrecision + 2, {"fold_constants", fold_constants}, typed, options);
  return typed;
}

Graph optimize(Graph graph, const Options& options) {
  return optimize_precision(optimize_structure(std::move(graph), options), options);
}

Graph fuse(const Graph& portable, const Options& options, const KeepsWhole& keeps_whole) {
  require_known_names(options);
  Graph graph = decompose(portable, keeps_whole);
  size_t step = kStepsBeforeFusion + 1;
  if (is_enabled(step, kFlattenVolumes, options) && has_volume_convolution(graph))
    graph = stack_frames(graph, keeps_whole);
  if (is_enabled(step, {kFuseAttentionBias, nullptr}, options) && has<ops::Attention>(graph))
    graph = fuse_attention_bias(graph, keeps_whole);
  Bisection(kStepCount).after(step, kFuseAttentionBias, graph);
  for (const Pass& pass : kFusion) run(++step, pass, graph, options);
  return graph;
}

}  // namespace camshaft::core::passes
