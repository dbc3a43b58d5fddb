#include "backends/cuda/gemm/sm90/gemm.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/expr_edits.h"
#include "backends/cuda/codegen/print_expr.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "runtime/preprocessing.h"

namespace camshaft::core::cuda::wgmma {
namespace {

void set_view(Bound& operand, const View& view) { static_cast<View&>(operand) = view; }

void insert_unit_axis(View& view, size_t axis) {
  view.shape.insert(view.shape.begin() + static_cast<ptrdiff_t>(axis), 1);
  view.strides.insert(view.strides.begin() + static_cast<ptrdiff_t>(axis), 0);
}

template <class Change>
void change_views(Epilogue& epilogue, const Change& change) {
  change(epilogue.output);
  for (Bound& operand : epilogue.operands) {
    if (epilogue.expr.loads(&operand - epilogue.operands.data())) change(operand);
  }
}

/// Batch axes along which the weights do not differ are just more rows, so they move behind those along which they do.
void arrange_matmul(Product& product) {
  Source& source = product.sources[0];
  const View weights = source.weights;
  const size_t rank = weights.rank();
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  const auto shared = std::stable_partition(
      order.begin(), order.end() - 2, [&](int64_t axis) { return !(weights.strides[static_cast<size_t>(axis)] == 0); });
  product.batch_axes = static_cast<size_t>(shared - order.begin());
  const auto reorder = [&](Bound& operand) { set_view(operand, operand.transposed(order)); };
  reorder(source.input);
  reorder(source.weights);
  change_views(product.epilogue, reorder);

  source.weights.shape.resize(product.batch_axes);
  source.weights.strides.resize(product.batch_axes);
  source.weights.shape.insert(source.weights.shape.end(), {weights.shape[rank - 1], 1, 1, weights.shape[rank - 2]});
  source.weights.strides.insert(source.weights.strides.end(),
                                {weights.strides[rank - 1], 0, 0, weights.strides[rank - 2]});
}

bool arrange_conv(Product& product, const ops::Conv& conv) {
  Source& source = product.sources[0];
  const size_t rank = conv.window.rank();
  if (rank > 2 || !is_static(source.weights.shape)) return false;
  if (rank == 1) {
    const auto widen = [](Bound& operand) { insert_unit_axis(operand, 1); };
    widen(source.input);
    widen(source.weights);
    change_views(product.epilogue, widen);
  }
  source.groups = conv.groups;
  std::array<Slide, 2> window;
  bool is_pointwise = true;
  for (size_t i = 0; i < rank; ++i) {
    const size_t axis = rank - 1 - i;
    Slide& slide = window[i];
    slide = {source.weights.shape[2 - i].value(),
             conv.window.strides[axis],
             conv.window.dilations[axis],
             conv.window.before[axis],
             conv.window.after[axis],
             product.epilogue.output.shape[2 - i]};
    is_pointwise &= slide.taps == 1 && slide.before == 0 && slide.after == 0;
    // Padding alone could give outputs from an empty image, which no tensor map describes.
    const bool pads_a_window = (slide.before + slide.after).upper() > (slide.taps - 1) * slide.dilation;
    if (slide.taps == 0 || (pads_a_window && source.input.shape[2 - i].lower() < 1)) return false;
  }
  if (is_pointwise) {
    const Shape& shape = source.input.shape;
    set_view(source.input, source.input.sliced({0, 0, 0, 0}, {1, window[1].stride, window[0].stride, 1},
                                               {shape[0], window[1].outputs, window[0].outputs, shape[3]}));
  } else {
    source.window = window;
  }
  return true;
}

bool can_multiply(DType input, DType weights, bool allow_tf32) {
  using enum DType;
  if (input == i8 || input == u8) return weights == i8 || weights == u8;
  return input == weights && (input == f16 || input == bf16 || input == f8e4m3 || (input == f32 && allow_tf32));
}

/// A link as a product whose operands are numbered as the chain's are. Those that other links make keep `kLinked`.
constexpr size_t kLinked = size_t{1} << 32;

size_t chain_index(const Link::Source& source) { return source.is_link ? kLinked + source.index : source.index; }

std::optional<Product> describe_link(const Link& link) {
  std::optional<Product> product = describe_layer(link.problem);
  if (!product) return std::nullopt;
  const auto renumber = [&](Bound& operand) { operand.index = chain_index(link.sources[operand.index]); };
  renumber(product->sources[0].input);
  renumber(product->sources[0].weights);
  std::for_each(product->epilogue.operands.begin(), product->epilogue.operands.end(), renumber);
  product->epilogue.is_stored = link.output >= 0;
  product->epilogue.output.index = static_cast<size_t>(std::max(link.output, 0));
  return product;
}

/// Makes `reader` read the input of `cast`, which converts FP32 and does nothing else.
bool absorb_cast(Product& product, const Link& cast, const Operand& read) {
  const Problem& layer = cast.problem;
  const std::vector<Instruction>& code = layer.epilogue.code();
  Bound& input = product.sources[0].input;
  if (cast.output >= 0 || input.index != kLinked || layer.inputs.size() != 1 || code.size() != 2 ||
      code[1].opcode != Opcode::cast || size_of(product.element) != 2 || layer.inputs[0].dtype != DType::f32) {
    return false;
  }
  const Operand &before = layer.inputs[0], &after = layer.outputs[0];
  if (before.strides == after.strides) {
    input.offset = input.offset - after.offset + before.offset;
  } else if (static_cast<const View&>(read) == after && static_cast<const View&>(input) == read) {
    set_view(input, before);
  } else {
    return false;
  }
  input.dtype = DType::f32;
  input.index = chain_index(cast.sources[0]);
  return true;
}

/// The same for an image's preprocessing.
bool absorb_preprocessing(Product& product, const Problem& chain) {
  const std::optional<Preprocessing> found = find_preprocessing(chain);
  if (!found || !product.sources[0].window) return false;
  const Link& link = chain.links[0];
  const auto bound = [&](size_t input) { return Bound{link.problem.inputs[input], chain_index(link.sources[input])}; };
  product.sources[0].input = bound(found->image);
  Prologue prologue{with_acc_at(link.problem.epilogue, found->load), {}};
  for (const int64_t input : loaded_operands(prologue.expr))
    prologue.per_channel.push_back(bound(static_cast<size_t>(input)));
  product.prologue = std::move(prologue);
  return true;
}

bool changes_precision(const Expr& expr, Reg reg) {
  return expr[reg].opcode == Opcode::cast && size_of(expr[reg].type) >= 2 && is_float(expr[reg].type);
}

/// The largest sum of which `term` is a plain term, and which alone uses it.
Reg enclosing_sum(const Expr& expr, Reg term) {
  for (;;) {
    Reg user = -1;
    int64_t uses = 0;
    for (Reg reg = term + 1; reg <= expr.result(); ++reg) {
      const int64_t count = std::count(expr[reg].args.begin(), expr[reg].args.end(), term);
      if (count > 0) user = reg, uses += count;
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

bool is_plain(const Product& product) {
  const Source& source = product.sources[0];
  return product.batch_axes == 0 && source.groups == 1 && has_known_weights(source) && !product.second_gemm;
}

/// `outer`, with `inner` less its accumulator in place of the load `term`. The operands of `inner` move up by `shift`.
Expr with_terms_of(const Expr& outer, Reg term, Expr inner, int64_t shift) {
  // The terms alone are not rounded: a large bias may be there to cancel most of the product.
  if (changes_precision(inner, inner.result())) inner.finish(inner[inner.result()].args[0]);
  Expr merged;
  const Reg terms = merged.splice(inner, [&](const Instruction& leaf) {
    return leaf.opcode == Opcode::acc ? merged.constant(leaf.type, -0.0) : merged.load(leaf.integer + shift, leaf.type);
  });
  std::vector<Reg> copies;
  for (Instruction instruction : outer.code()) {
    if (std::ssize(copies) == term || (instruction.opcode == Opcode::cast && instruction.args[0] == term)) {
      copies.push_back(merged.cast(terms, instruction.type));
      continue;
    }
    for (Reg& argument : instruction.args) argument = argument < 0 ? argument : copies[static_cast<size_t>(argument)];
    copies.push_back(merged.add(instruction));
  }
  return merged.finish(copies.back());
}

/// f(b + x + (a + y)) becomes one product along both depths, when nothing else needs a + y.
bool merge_sum(Product& first, Product second, size_t made_as) {
  if (first.epilogue.is_stored || first.sources.size() != 1 || first.element != second.element ||
      size_of(first.element) == 1)
    return false;
  const Expr &inner = first.epilogue.expr, &outer = second.epilogue.expr;
  const auto is_acc = [](const Instruction& i) { return i.opcode == Opcode::acc; };
  const auto is_first = [&](const Instruction& i) {
    return i.opcode == Opcode::load && second.epilogue.operands[static_cast<size_t>(i.integer)].index == made_as;
  };
  const Reg inner_acc = only(inner, is_acc), outer_acc = only(outer, is_acc), term = only(outer, is_first);
  if (inner_acc < 0 || outer_acc < 0 || term < 0 || enclosing_sum(inner, inner_acc) != inner.result() ||
      enclosing_sum(outer, outer_acc) != enclosing_sum(outer, term) ||
      !(static_cast<const View&>(second.epilogue.operands[static_cast<size_t>(outer[term].integer)]) ==
        first.epilogue.output)) {
    return false;
  }
  second.epilogue.expr = with_terms_of(outer, term, inner, std::ssize(second.epilogue.operands));
  second.epilogue.operands.insert(second.epilogue.operands.end(), first.epilogue.operands.begin(),
                                  first.epilogue.operands.end());
  first.epilogue = second.epilogue;
  first.sources.push_back(second.sources[0]);
  return true;
}

bool append_second_gemm(Product& first, const Product& second) {
  const Source& source = second.sources[0];
  const std::optional<View> written = as_matrix(first.epilogue.output, 0), read = as_matrix(source.input, 0);
  if (size_of(first.element) != size_of(second.element) || is_float(first.element) != is_float(second.element))
    return false;
  if (source.window || !written || !(written == read)) return false;
  first.second_gemm = {source, second.epilogue};
  return true;
}

bool reads_a_link(const Epilogue& epilogue) {
  return std::any_of(epilogue.operands.begin(), epilogue.operands.end(), [&](const Bound& operand) {
    return operand.index >= kLinked && epilogue.expr.loads(&operand - epilogue.operands.data());
  });
}

}  // namespace

Dim Product::batches() const { return element_count(std::span(epilogue.output.shape).first(batch_axes)); }

Dim Product::rows() const {
  return element_count(std::span(epilogue.output.shape).subspan(batch_axes, epilogue.output.rank() - 1 - batch_axes));
}

std::optional<Product> describe_layer(const Problem& problem) {
  const auto* conv = problem.op.as<ops::Conv>();
  if (conv == nullptr && !problem.op.is<ops::MatMul>()) return std::nullopt;
  Product product;
  product.element = problem.inputs[0].dtype;
  if (!can_multiply(product.element, problem.inputs[1].dtype, problem.allow_tf32)) return std::nullopt;
  for (size_t i = 0; i < problem.inputs.size(); ++i) product.epilogue.operands.push_back({problem.inputs[i], i});
  product.epilogue.expr = problem.epilogue;
  product.epilogue.output = {problem.outputs[0], 0};
  product.sources.push_back({product.epilogue.operands[0], product.epilogue.operands[1], std::nullopt});
  if (conv == nullptr) {
    arrange_matmul(product);
  } else if (!arrange_conv(product, *conv)) {
    return std::nullopt;
  }
  if (product.sources[0].channels() == 0 || product.columns() == 0) return std::nullopt;
  return product;
}

std::optional<Product> describe(const Problem& problem, size_t links, bool takes_prologue) {
  if (problem.links.empty()) return describe_layer(problem);
  const size_t first = problem.links[0].problem.is_pointwise() ? 1 : 0;
  if (first >= links) return std::nullopt;
  std::optional<Product> product = describe_link(problem.links[first]);
  if (!product) return std::nullopt;
  if (first == 1 && !absorb_cast(*product, problem.links[0], problem.links[1].problem.inputs[0]) &&
      !(takes_prologue && absorb_preprocessing(*product, problem))) {
    return std::nullopt;
  }
  for (size_t i = first + 1; i < links; ++i) {
    const std::optional<Product> next = describe_link(problem.links[i]);
    if (!next || !is_plain(*product) || !is_plain(*next)) return std::nullopt;
    const size_t previous = kLinked + i - 1;
    const bool follows = next->sources[0].input.index == previous;
    if (!(follows ? append_second_gemm(*product, *next) : merge_sum(*product, *next, previous))) return std::nullopt;
  }
  const auto is_linked = [](const Source& s) { return s.input.index >= kLinked || s.weights.index >= kLinked; };
  if (std::any_of(product->sources.begin(), product->sources.end(), is_linked) || reads_a_link(product->epilogue) ||
      (product->second_gemm && reads_a_link(product->second_gemm->epilogue))) {
    return std::nullopt;
  }
  return product;
}

View merged_axes(const View& view, size_t first, size_t last) {
  if (first == last) return {{1}, {0}, view.offset};
  const auto part = [&](const Shape& all) {
    return Shape(all.begin() + static_cast<ptrdiff_t>(first), all.begin() + static_cast<ptrdiff_t>(last));
  };
  View axes{part(view.shape), part(view.strides), view.offset};
  coalesce({&axes, 1});
  return axes;
}

std::optional<View> as_matrix(const View& view, size_t batch_axes) {
  const View batches = merged_axes(view, 0, batch_axes), rows = merged_axes(view, batch_axes, view.rank() - 1);
  if (batches.rank() != 1 || rows.rank() != 1) return std::nullopt;
  return View{{batches.shape[0], rows.shape[0], view.shape.back()},
              {batches.strides[0], rows.strides[0], view.strides.back()},
              view.offset};
}

bool has_aligned_rows(const View& view, int64_t elements) {
  return view.strides.back() == 1 && view.offset.divisible_by(elements) &&
         std::all_of(view.strides.begin(), view.strides.end() - 1,
                     [&](const Dim& s) { return s.divisible_by(elements); });
}

bool moves_in_vectors(const View& view, int64_t width) {
  return has_aligned_rows(view, width) && view.shape.back().divisible_by(width);
}

bool is_mappable(const View& view, DType dtype) {
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    const Dim& stride = view.strides[axis];
    if (stride.lower() < 0 || (stride == 0 && !(view.shape[axis] == 1))) return false;
  }
  return has_aligned_rows(view, static_cast<int64_t>(16 / size_of(dtype)));
}

bool has_known_weights(const Source& source) {
  const Bound& weights = source.weights;
  return weights.constant && is_static(weights.shape) && is_static(weights.strides) && weights.offset.is_static();
}

bool is_per_column(const Operand& operand) {
  return operand.constant && is_float(operand.dtype) && operand.dtype != DType::f64 && operand.offset.is_static() &&
         operand.shape.back().is_static() && operand.strides.back().is_static() &&
         std::all_of(operand.strides.begin(), operand.strides.end() - 1, [](const Dim& stride) { return stride == 0; });
}

}  // namespace camshaft::core::cuda::wgmma
