#include "backends/cuda/operands/post_op.h"

namespace camshaft::core::cuda {

std::optional<PostOp> PostOp::of(const Problem& problem) {
  if (problem.links.empty()) return PostOp{problem};
  if (problem.links.size() != 2) return std::nullopt;
  const Link &first = problem.links[0], &second = problem.links[1];
  const Problem& maths = second.problem;
  const View& written = first.problem.outputs[0];
  if (!maths.is_pointwise() || loaded_operands(maths.epilogue) != Ints{0} ||
      !(written == static_cast<const View&>(maths.inputs[0])))
    return std::nullopt;
  Expr tail;
  tail.finish(tail.splice(maths.epilogue, [&](const Instruction& load) { return tail.acc(load.type); }));
  return PostOp{first.problem, first.output >= 0, tail, bound_operands(problem, 1).back()};
}

void PostOp::describe(KernelSpec& spec, const Bound& head_output, const std::optional<Bound>& tail_output) const {
  spec.size("stores_head", stores_head ? 1 : 0);
  spec.size("has_tail", tail_output ? 1 : 0);
  if (stores_head) spec.add("out", tensor(head_output));
  if (!tail_output) return;
  spec.add("tail", stored_expression(tail, {}));
  spec.add("tail_out", tensor(*tail_output));
}

}  // namespace camshaft::core::cuda
