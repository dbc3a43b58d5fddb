#include <limits>

#include "ops/conv.h"
#include "ops/movement.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/walk.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

ops::Window widened(ops::Window window, const ops::Pad& pad) {
  for (size_t i = 0; i < window.rank(); ++i) {
    window.before[i] = window.before[i] + pad.before[i + 1];
    window.after[i] = window.after[i] + pad.after[i + 1];
  }
  return window;
}

/// Whether the window pads each side by `least` to `most`.
bool pads_by(const ops::Window& window, int64_t least, int64_t most) {
  for (size_t i = 0; i < window.rank(); ++i) {
    for (const Dim& amount : {window.before[i], window.after[i]}) {
      if (amount.lower() < least || amount.upper() > most) return false;
    }
  }
  return true;
}

Op padded_pool(const Graph& graph, const ops::Pool& pool, const ops::Pad& pad, Value x, double fill) {
  using Kind = ops::Pool::Kind;
  if (pool.ceil_mode || !pads_by(pool.window, 0, kUnbounded)) return {};
  ops::Pool result = pool;
  result.window = widened(pool.window, pad);
  if (pool.kind == Kind::max) {
    // Zeros never win over the result of a ReLU.
    const bool loses =
        fill == 0 && Term(graph, x).is(Opcode::relu) && every_window_meets_input(result, graph.type(x).shape);
    return loses || fill == -std::numeric_limits<double>::infinity() ? result : Op{};
  }
  if (fill != 0 || (pool.kind == Kind::mean && !pads_by(pool.window, 0, 0))) return {};
  result.kind = Kind::mean_with_padding;
  return result;
}

Values fold(Rewriter& r, const Node& node) {
  const auto* conv = node.op.as<ops::Conv>();
  const auto* pool = node.op.as<ops::Pool>();
  const auto* pad = conv != nullptr || pool != nullptr ? r.source.made_by<ops::Pad>(node.inputs[0]) : nullptr;
  if (pad == nullptr || pad->before.front() != 0 || pad->after.front() != 0 || pad->before.back() != 0 ||
      pad->after.back() != 0)
    return {};
  const Node& padding = *r.source.producer(node.inputs[0]);
  const Tensor* scalar = r.source.constant(padding.inputs[1]);
  if (scalar == nullptr) return {};
  const double fill = to_doubles(*scalar)[0];
  Op op;
  if (pool != nullptr) {
    op = padded_pool(r.source, *pool, *pad, padding.inputs[0], fill);
  } else if (fill == 0 && pads_by(conv->window, 0, std::numeric_limits<int64_t>::max())) {
    op = ops::Conv{widened(conv->window, *pad), conv->groups};
  }
  if (!op) return {};
  Values inputs = r[node.inputs];
  inputs[0] = r[padding.inputs[0]];
  r.absorb(padding);
  return r.builder.add(op, inputs);
}

}  // namespace

Graph fold_pads(const Graph& graph) { return rewrite(graph, fold); }

}  // namespace camshaft::core::passes
