#include "backends/cuda/gemm/sm90/describe.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/gemm/sm90/volume.h"
#include "backends/cuda/gemm/streamed_weights.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda::wgmma {
namespace {

/// Makes the GEMM of a chain's second link read the input of its first, if that converts FP32 and does nothing else.
std::optional<GemmDesc> with_cast_before(const Problem& chain) {
  std::optional<GemmDesc> gemm = adapted(GemmDesc::of(chain, 1));
  const Link& cast = chain.links[0];
  const std::vector<Instruction>& code = cast.problem.epilogue.code();
  if (!gemm || cast.output >= 0 || !chain.links[1].reads(0, 0) || cast.problem.inputs.size() != 1 || code.size() != 2 ||
      code[1].opcode != Opcode::cast || size_of(gemm->element) != 2 || cast.problem.inputs[0].dtype != DType::f32) {
    return std::nullopt;
  }
  Bound& input = gemm->sources[0].input;
  const View &before = cast.problem.inputs[0], &after = cast.problem.outputs[0],
             &read = chain.links[1].problem.inputs[0];
  if (before.strides == after.strides) {
    input.offset = input.offset - after.offset + before.offset;
  } else if (read == after && input.view() == read) {
    input.set_view(before);
  } else {
    return std::nullopt;
  }
  input.dtype = DType::f32;
  input.buffer = BufferRef::of(cast.sources[0]);
  return gemm;
}

bool changes_precision(const Expr& expr, Reg reg) {
  return expr[reg].opcode == Opcode::cast && size_of(expr[reg].type) >= 2 && is_float(expr[reg].type);
}

/// The outermost sum that has `term` as a plain addend, with no other reader on the way.
Reg enclosing_sum(const Expr& expr, Reg term) {
  for (;;) {
    Reg user = -1;
    int64_t uses = 0;
    for (Reg reg = term + 1; reg <= expr.result(); ++reg) {
      const int64_t count = std::count(expr[reg].args.begin(), expr[reg].args.end(), term);
      if (count > 0) {
        user = reg;
        uses += count;
      }
    }
    if (uses != 1 || (expr[user].opcode != Opcode::add && !changes_precision(expr, user))) return term;
    term = user;
  }
}

/// The one instruction that `matches`, or -1.
template <class Predicate>
Reg only(const Expr& expr, const Predicate& matches) {
  const std::vector<Instruction>& code = expr.code();
  if (std::count_if(code.begin(), code.end(), matches) != 1) return -1;
  return static_cast<Reg>(std::find_if(code.begin(), code.end(), matches) - code.begin());
}

bool is_plain(const GemmDesc& gemm) {
  const Source& source = gemm.sources[0];
  if (source.window.size() == 3) return false;
  return gemm.batch_axes == 0 && source.groups == 1 && source.has_known_weights() && !gemm.second_gemm;
}

/// The one load by which `outer` reads the result of `inner`, element for element, or -1.
Reg load_of_result(const Epilogue& outer, const Epilogue& inner) {
  const auto operand = [&](const Instruction& load) { return outer.operands[static_cast<size_t>(load.integer)]; };
  const Reg load = only(outer.expr, [&](const Instruction& step) {
    return step.opcode == Opcode::load && operand(step).buffer == inner.output.buffer;
  });
  return load >= 0 && operand(outer.expr[load]).view() == inner.output.view() ? load : -1;
}

/// `outer`, with the maths of `inner` in place of the load `term`, and with its operands after its own. `sums` gives
/// what replaces the `acc` of `inner`.
Epilogue with_inlined(Epilogue outer, Reg term, Epilogue inner, const std::function<Reg(Expr&, DType)>& sums) {
  // It is not rounded: a large bias may be there to cancel most of a sum.
  if (changes_precision(inner.expr, inner.expr.result())) inner.expr.finish(inner.expr[inner.expr.result()].args[0]);
  const auto inlined = [&](Expr& merged) {
    return merged.splice(inner.expr, [&](const Instruction& leaf) {
      return leaf.opcode == Opcode::acc ? sums(merged, leaf.type)
                                        : merged.load(leaf.integer + std::ssize(outer.operands), leaf.type);
    });
  };
  outer.expr = transformed(outer.expr, [&](Expr& merged, const Instruction& step, Reg position) {
    const bool is_term = position == term || (step.opcode == Opcode::cast && outer.expr[position].args[0] == term);
    return is_term ? std::optional(merged.cast(inlined(merged), step.type)) : std::nullopt;
  });
  outer.operands.insert(outer.operands.end(), inner.operands.begin(), inner.operands.end());
  return outer;
}

/// Merges f(b + x + (a + y)), where a and b are GEMMs, into one GEMM over both their K ranges, if nothing else needs a
/// + y. This fuses a ResNet's shortcut convolution.
bool merge_sum(GemmDesc& first, const GemmDesc& second) {
  if (first.epilogue.is_stored() || first.sources.size() != 1 || first.element != second.element ||
      size_of(first.element) == 1)
    return false;
  const Expr &inner = first.epilogue.expr, &outer = second.epilogue.expr;
  const auto is_acc = [](const Instruction& i) { return i.opcode == Opcode::acc; };
  const Reg inner_acc = only(inner, is_acc), outer_acc = only(outer, is_acc);
  const Reg term = load_of_result(second.epilogue, first.epilogue);
  if (inner_acc < 0 || outer_acc < 0 || term < 0 || enclosing_sum(inner, inner_acc) != inner.result() ||
      enclosing_sum(outer, outer_acc) != enclosing_sum(outer, term)) {
    return false;
  }
  first.epilogue = with_inlined(second.epilogue, term, first.epilogue,
                                [](Expr& expr, DType type) { return expr.constant(type, -0.0); });
  first.sources.push_back(second.sources[0]);
  return true;
}

/// The same for 8-bit layers, whose sums have different scales. The first is still rounded to 8 bits, in registers.
bool merge_shortcut(GemmDesc& first, const GemmDesc& second) {
  if (first.epilogue.is_stored() || first.sources.size() != 1 || first.element != second.element ||
      first.sources[0].weights.dtype != second.sources[0].weights.dtype || size_of(first.element) != 1 ||
      size_of(first.epilogue.output.dtype) != 1 || load_of_result(second.epilogue, first.epilogue) < 0) {
    return false;
  }
  first.shortcut = std::exchange(first.epilogue, second.epilogue);
  first.sources.push_back(second.sources[0]);
  return true;
}

bool append_second_gemm(GemmDesc& first, const GemmDesc& second) {
  const Source& source = second.sources[0];
  const std::optional<View> written = as_matrix(first.epilogue.output, 0), read = as_matrix(source.input, 0);
  if (size_of(first.element) != size_of(second.element) || is_float(first.element) != is_float(second.element))
    return false;
  if (!source.window.empty() || !written || !(written == read)) return false;
  first.second_gemm = {source, second.epilogue};
  return true;
}

/// Whether they are products of the same rows, whose weights a tile can load side by side.
bool can_multiply_together(const GemmDesc& first, const GemmDesc& second) {
  const Source &left = first.sources[0], &right = second.sources[0];
  const auto is_matrix = [](const Source& source) { return source.window.empty() && source.groups == 1; };
  const bool are_packed = left.has_known_weights() && right.has_known_weights();
  return left.input.buffer == right.input.buffer && left.input.view() == right.input.view() && is_matrix(left) &&
         is_matrix(right) && left.weights.type() == right.weights.type() && first.batch_axes + second.batch_axes == 0 &&
         !first.splits_operands() && (are_packed || (unpacked_matrix(left) && unpacked_matrix(right)));
}

/// Whether it still reads one of the chain's intermediate results, which are never stored.
bool reads_a_link(const GemmDesc& gemm) {
  const auto loads_a_link = [&](const Epilogue& epilogue) {
    return std::ranges::any_of(loaded_operands(epilogue.expr), [&](int64_t i) {
      const BufferRef& buffer = epilogue.operands[i].buffer;
      return buffer.is_link() &&
             !(&epilogue == &gemm.epilogue && gemm.shortcut && buffer == gemm.shortcut->output.buffer);
    });
  };
  const auto is_linked = [](const Source& source) {
    return source.input.buffer.is_link() || source.weights.buffer.is_link();
  };
  return std::ranges::any_of(gemm.sources, is_linked) || loads_a_link(gemm.epilogue) ||
         (gemm.second_gemm && loads_a_link(gemm.second_gemm->epilogue)) ||
         (gemm.shortcut && loads_a_link(*gemm.shortcut));
}

}  // namespace

std::optional<GemmDesc> adapted(std::optional<GemmDesc> gemm) {
  if (!gemm || !gemm->suits_tensor_cores()) return std::nullopt;
  if (gemm->sources[0].window.size() == 3) return adapted_volume(std::move(*gemm));
  if (!gemm->make_planar()) return std::nullopt;
  Source& source = gemm->sources[0];
  if (source.channels() == 0 || gemm->columns() == 0 || source.taps() == 0) return std::nullopt;
  const Window& window = source.window;
  for (size_t i = 0; i < window.size(); ++i) {
    // Padding alone could give outputs from an empty image, which no tensor map describes.
    const bool pads_a_window = (window[i].before + window[i].after).upper() >= window[i].span();
    if (pads_a_window && source.input.shape[2 - i].lower() < 1) return std::nullopt;
  }
  if (window.empty() || source.taps() > 1 || is_padded(window)) return gemm;
  const Shape sizes = {source.input.shape[0], window[1].outputs, window[0].outputs, source.input.shape[3]};
  source.input.set_view(source.input.sliced({0, 0, 0, 0}, {1, window[1].stride, window[0].stride, 1}, sizes));
  source.window.clear();
  return gemm;
}

std::optional<GemmDesc> describe(const Problem& problem, size_t links, bool takes_prologue) {
  if (problem.links.empty()) return adapted(GemmDesc::of(problem));
  const size_t first = problem.links[0].problem.is_pointwise() ? 1 : 0;
  if (first >= links) return std::nullopt;
  std::optional<GemmDesc> gemm = first == 0 ? adapted(GemmDesc::of(problem, 0)) : with_cast_before(problem);
  if (!gemm && takes_prologue) gemm = adapted(GemmDesc::of_preprocessed(problem));
  for (size_t i = first + 1; gemm && i < links; ++i) {
    const std::optional<GemmDesc> next = adapted(GemmDesc::of(problem, i));
    if (!next || !is_plain(*gemm) || !is_plain(*next)) return std::nullopt;
    const bool follows = problem.links[i].reads(0, i - 1);
    if (!(follows ? append_second_gemm(*gemm, *next) : merge_sum(*gemm, *next) || merge_shortcut(*gemm, *next)))
      return std::nullopt;
  }
  return gemm && !reads_a_link(*gemm) ? gemm : std::nullopt;
}

std::optional<GemmDesc> describe_gated(const Problem& chain, size_t first) {
  if (chain.links.size() != first + 2) return std::nullopt;
  const std::optional<GemmDesc> gate = adapted(GemmDesc::of(chain, first));
  std::optional<GemmDesc> gemm = adapted(GemmDesc::of(chain, first + 1));
  if (!gate || !gemm || gate->epilogue.is_stored() || !can_multiply_together(*gate, *gemm)) return std::nullopt;
  const Reg term = load_of_result(gemm->epilogue, gate->epilogue);
  if (term < 0) return std::nullopt;
  const int64_t operand = gemm->epilogue.expr[term].integer;
  gemm->gate = {gate->sources[0].weights, operand};
  gemm->epilogue = with_inlined(gemm->epilogue, term, gate->epilogue,
                                [&](Expr& expr, DType type) { return expr.load(operand, type); });
  return gemm;
}

}  // namespace camshaft::core::cuda::wgmma
