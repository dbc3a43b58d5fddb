// Gathers along axes and the maths between them, such as a resize, in one pass (gather/gathered_maths.cuh).
#include <algorithm>

#include "backends/cuda/family.h"
#include "backends/cuda/operands/tensors.h"
#include "base/error.h"
#include "ops/movement.h"

namespace camshaft::core::cuda {
namespace {

constexpr size_t kAxes = 4;
constexpr int kThreads = 256;
/// Each output element recomputes all that it depends on, so the cost can explode. This bounds one thread's share.
constexpr double kMostInstructions = 4000;

/// A chain as one expression tree, with every operand's axes put in the memory order of the chain's result.
class Tree {
 public:
  static std::optional<Tree> of(const Problem& problem) {
    const auto is_gather = [](const Link& link) { return link.problem.op.is<ops::Gather>(); };
    const size_t rank = problem.outputs[0].rank();
    if (problem.outputs.size() != 1 || rank == 0 || rank > kAxes ||
        !(problem.op.is<ops::Gather>() || std::any_of(problem.links.begin(), problem.links.end(), is_gather))) {
      return std::nullopt;
    }
    Tree tree(problem);
    for (const Link& link : tree.links_) {
      if (!tree.suits(link)) return std::nullopt;
    }
    return tree;
  }

  Bound output() const { return ordered(links_.back().problem.outputs[0], {BufferRef::Kind::output}); }
  int width() const { return std::min(vector_width(output()), 8); }
  /// An estimate for one thread.
  double instructions() const { return 30 + instructions(links_.size() - 1, width()); }

  void describe(KernelSpec& spec) const {
    for (size_t i = 0; i < links_.size(); ++i) {
      const Problem& layer = links_[i].problem;
      for (size_t k = 0; k < layer.inputs.size(); ++k) {
        const Link::Source& source = links_[i].sources[k];
        if (!source.is_link)
          spec.add(fmt::format("in{}", source.index), tensor(ordered(layer.inputs[k], BufferRef::of(source))));
      }
      const std::string body = layer.op ? gather_body(spec, i) : maths_body(spec, i);
      spec.declare_global(fmt::format("template <int N, class P>\nDEVICE Vec<{}, N> {}(const P& p, At at) {{\n{}}}\n",
                                      type_name(layer.outputs[0].dtype),
                                      i + 1 < links_.size() ? fmt::format("link{}", i) : "result", body));
    }
  }

 private:
  explicit Tree(const Problem& problem)
      : links_(problem.links), order_(in_memory_order(problem.outputs[0], axis_range(0, problem.outputs[0].rank()))) {
    if (!links_.empty()) return;
    Link& only = links_.emplace_back(Link{problem});
    for (size_t k = 0; k < problem.inputs.size(); ++k) only.sources.push_back({false, k});
  }

  bool suits(const Link& link) const {
    const Problem& layer = link.problem;
    for (size_t k = 0; k < layer.inputs.size(); ++k) {
      const View& read = layer.inputs[k];
      if (read.rank() != order_.size()) return false;
      if (!link.sources[k].is_link) continue;
      const View& written = links_[link.sources[k].index].problem.outputs[0];
      if (!(read == written) || ((!layer.op || k > 0) && read.shape != layer.outputs[0].shape)) return false;
    }
    if (layer.outputs[0].rank() != order_.size()) return false;
    const auto* gather = layer.op.as<ops::Gather>();
    if (gather == nullptr) return layer.is_pointwise();
    for (size_t axis = 0; axis < order_.size(); ++axis) {
      // A bad index is clamped, which needs somewhere to go.
      const bool fits = gather->from[axis] == ops::kIndexed ? layer.inputs[0].shape[axis].lower() > 0
                                                            : gather->from[axis] == static_cast<int64_t>(axis);
      if (!fits) return false;
    }
    return true;
  }

  Bound ordered(const Operand& operand, const BufferRef& buffer = {}) const {
    Bound bound{operand, buffer};
    bound.set_view(operand.transposed(order_));
    return bound;
  }

  /// Whether neighbouring results are neighbours in the gather's data too.
  bool gathers_runs(const Problem& layer) const {
    const auto is_uniform = [&](const Operand& index) { return index.strides[order_.back()] == 0; };
    return layer.op.as<ops::Gather>()->from[order_.back()] != ops::kIndexed &&
           std::all_of(layer.inputs.begin() + 1, layer.inputs.end(), is_uniform);
  }

  double instructions(size_t index, int count) const {
    const Link& link = links_[index];
    const auto reading = [&](size_t k, int elements) {
      if (link.sources[k].is_link) return instructions(link.sources[k].index, elements);
      const Bound operand = ordered(link.problem.inputs[k]);
      return 4 + (operand.strides.back() == 0 ? 0 : 4. * ceil_div(elements, vector_width(operand)));
    };
    const bool is_gather = static_cast<bool>(link.problem.op);
    const int each = is_gather && !gathers_runs(link.problem) ? 1 : count;
    double total = is_gather ? (8 + reading(0, each)) * count / each
                             : static_cast<double>(link.problem.epilogue.code().size()) * count / 2;
    for (size_t k = is_gather ? 1 : 0; k < link.sources.size(); ++k) total += reading(k, count);
    return total;
  }

  static std::string read(const Link::Source& source, std::string_view count, std::string_view at) {
    return source.is_link ? fmt::format("link{}<{}>(p, {})", source.index, count, at)
                          : fmt::format("load<{}>(p.in{}, {})", count, source.index, at);
  }

  std::string maths_body(KernelSpec& spec, size_t index) const {
    const Link& link = links_[index];
    const Expr& expr = link.problem.epilogue;
    spec.declare_global(print_expr(fmt::format("Maths{}", index), expr, maths_for(expr.type())));
    std::string text, arguments;
    for (const int64_t k : loaded_operands(expr)) {
      text += fmt::format("  const auto x{} = {};\n", k, read(link.sources[k], "N", "at"));
      arguments += fmt::format(", widen(x{}.at[i])", k);
    }
    return text + fmt::format(
                      "  Wide<{0}> y[N];\n  UNROLL for (int i = 0; i < N; ++i) y[i] = Maths{1}::apply(0{2});\n"
                      "  return narrow_all<{0}>(y);\n",
                      type_name(expr.type()), index, arguments);
  }

  std::string gather_body(KernelSpec& spec, size_t index) const {
    const Link& link = links_[index];
    const Problem& layer = link.problem;
    const bool runs = gathers_runs(layer);
    std::string text, moves;
    size_t k = 0;
    for (int64_t axis = 0; axis < std::ssize(order_); ++axis) {
      if (layer.op.as<ops::Gather>()->from[axis] != ops::kIndexed) continue;
      const size_t place = std::find(order_.begin(), order_.end(), axis) - order_.begin() + kAxes - order_.size();
      ++k;
      spec.size(fmt::format("size{}_{}", index, k), layer.inputs[0].shape[axis]);
      text += fmt::format("  const auto x{} = {};\n", k, read(link.sources[k], runs ? "1" : "N", "at"));
      moves += fmt::format(" from.i{0} = p.faults.template checked<int>(x{1}.at[i], p.size{2}_{1});", place, k, index);
    }
    text += fmt::format("  const auto source = [&](int i) {{ At from = at; from.i3 += i;{} return from; }};\n", moves);
    if (runs) return text + fmt::format("  return {};\n", read(link.sources[0], "N", "source(0)"));
    return text +
           fmt::format("  Vec<{}, N> y;\n  UNROLL for (int i = 0; i < N; ++i) y.at[i] = {}.at[0];\n  return y;\n",
                       type_name(layer.outputs[0].dtype), read(link.sources[0], "1", "source(i)"));
  }

  std::vector<Link> links_;
  Ints order_;
};

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Tree> tree = Tree::of(problem);
  if (!tree || tree->instructions() > kMostInstructions) return {};
  const auto threads = static_cast<double>(element_count(tree->output().shape).eval(symbols)) / tree->width();
  const double compute = 2 * threads * tree->instructions() / target.fp32_flops_per_microsecond;
  return {{.variant = fmt::format("width{}", tree->width()),
           .cost = std::max(streaming_cost(problem, symbols, target, 0.8), kLaunchCost + compute)}};
}

KernelSpecs specs(const Problem& problem, const Tactic& /*tactic*/, const Target& /*target*/) {
  const Tree tree = Tree::of(problem).value();
  Shape shape = tree.output().shape;
  shape.insert(shape.begin(), kAxes - shape.size(), 1);
  shape.back() = floor_div(shape.back(), tree.width());
  KernelSpec spec = four_axes_spec("gather/gathered_maths.cuh");
  spec.define("kThreads", kThreads);
  spec.define("kWidth", tree.width());
  tree.describe(spec);
  spec.add("out", tensor(tree.output()));
  spec.fault_report("faults");
  for (size_t axis = 1; axis < kAxes; ++axis) spec.size(fmt::format("pieces{}", axis), shape[axis]);
  spec.size("pieces", element_count(shape));
  spec.add_stage({"gathered_maths", ceil_div(element_count(shape), kThreads), kThreads});
  return {spec};
}

}  // namespace

// A bilinear resize is two gathers and a sum for each of two axes.
extern const Family gathered_maths_family = {"gathered_maths", tactics, specs, 6};

}  // namespace camshaft::core::cuda
