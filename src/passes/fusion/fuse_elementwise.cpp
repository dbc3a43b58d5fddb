#include <algorithm>

#include "ops/make.h"
#include "ops/pointwise.h"
#include "passes/fusion/splice.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

class FuseElementwise {
 public:
  explicit FuseElementwise(Rewriter& r) : r_(r), groups_(r.source, r.uses) {}

  // The nodes inside a group are copied as well, and are dropped afterwards because nothing reads them.
  Values operator()(const Node& node) {
    if (node.outputs.size() != 1 || !groups_.is_stored(node.outputs[0])) return {};
    if (!node.op.is<ops::Map>()) return ops::Fused::takes_prologue(node.op) ? fused(node, nullptr) : Values{};
    const Splice maths(r_.source, groups_, node.outputs[0]);
    if (const Value anchor = groups_.anchor(node.outputs[0])) return fused(*r_.source.producer(anchor), &maths);
    if (maths.is_single_map()) return {};
    Origin origin;
    maths.credit(origin);
    r_.builder.set_origin(std::move(origin));
    return r_.builder.add(ops::Map{maths.loading(maths.operands(), 0)}, r_[maths.operands()]);
  }

 private:
  std::optional<Splice> prologue_of(const Node& anchor) const {
    if (!ops::Fused::takes_prologue(anchor.op)) return std::nullopt;
    const Value x = anchor.inputs[0];
    if (r_.source.made_by<ops::Map>(x) == nullptr || groups_.anchor(x) || r_.uses.sole_reader(x) == nullptr) return {};
    Splice prologue(r_.source, groups_, x);
    if (prologue.operands().empty()) return std::nullopt;
    return prologue;
  }

  Values fused(const Node& anchor, const Splice* epilogue) {
    const std::optional<Splice> prologue = prologue_of(anchor);
    if (!prologue && epilogue == nullptr) return {};
    ops::Fused op{.anchor = anchor.op, .anchor_inputs = static_cast<int64_t>(anchor.inputs.size())};
    Origin origin = anchor.origin;
    Values inputs = anchor.inputs;
    const Shape& shape = r_.source.type(anchor.inputs[0]).shape;
    if (prologue) {
      inputs = prologue->operands();
      std::stable_partition(inputs.begin(), inputs.end(), [&](Value v) { return r_.source.type(v).shape == shape; });
      op.prologue = prologue->loading(inputs, 0);
      prologue->credit(origin);
    }
    if (epilogue != nullptr) {
      const size_t first = inputs.size();
      inputs.insert(inputs.end(), epilogue->operands().begin(), epilogue->operands().end());
      op.epilogue = epilogue->loading(inputs, first);
      epilogue->credit(origin);
    }
    inputs = r_[inputs];
    if (prologue) inputs[0] = ops::broadcast_to(r_.builder, inputs[0], shape);
    r_.builder.set_origin(std::move(origin));
    return r_.builder.add(op, inputs);
  }

  Rewriter& r_;
  Groups groups_;
};

}  // namespace

Graph fuse_elementwise(const Graph& graph) { return rewrite_with<FuseElementwise>(graph); }

}  // namespace camshaft::core::passes
