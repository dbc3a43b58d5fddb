// Products and convolutions of 8-bit integers. Neighbouring steps of the depth share a 4-byte word, as four bytes or as
// two int16, which makes the problem an int32 one with a shorter depth and another multiplication.
#include <cstring>
#include <numeric>

#include "backends/cpu/parts/operands.h"
#include "backends/cpu/tactics/gemm.h"
#include "base/error.h"
#include "ops/conv.h"
#include "ops/matmul.h"

namespace camshaft::core::cpu {
namespace {

constexpr size_t kMostInputs = 32;

/// One operand as words along its depth: as it lies if that is possible, else through a copy.
class Words {
 public:
  /// The depth is `axis`, which holds `groups` runs, each padded to whole words. `part` is the type within a word.
  Words(const Machine& machine, const Operand& operand, size_t axis, int64_t groups, DType part, Symbols symbols)
      : threads_(machine.threads), words_{operand, DType::i32, operand.constant} {
    const int64_t parts = 4 / width_of(part);
    const Dim run = floor_div(operand.shape[axis], groups), words = ceil_div(run, Dim(parts));
    words_.shape[axis] = words * groups;
    is_padded_ = !run.divisible_by(parts);
    if (part == operand.dtype && !is_padded_ && !operand.constant && use_in_place(operand, axis)) return;

    // The copy is dense with the depth innermost, and does not repeat what is broadcast.
    Operand source = operand, target{operand, part};
    Dim count = words_.shape[axis];
    for (size_t i = operand.rank(); i-- > 0;) {
      if (i == axis) continue;
      if (operand.strides[i] == 0) source.shape[i] = 1;
      words_.strides[i] = source.shape[i] == 1 ? 0 : count;
      target.strides[i] = words_.strides[i] * parts;
      count = count * source.shape[i];
    }
    words_.strides[axis] = words_.shape[axis] == 1 ? 0 : 1;
    words_.offset = target.offset = 0;
    bytes_ = count * 4;
    source.shape[axis] = run;
    target.strides[axis] = 1;
    if (groups > 1) {
      source.shape.emplace_back(groups);
      source.strides.push_back(run * operand.strides[axis]);
      target.strides.push_back(words * parts);
    }
    target.shape = source.shape;
    copier_ = pointwise_mapper(machine.simd, load_expr(0, operand.dtype, part), {&source, 1}, target, symbols);
  }

  const Operand& operand() const { return words_; }
  int64_t bytes(Symbols symbols) const { return bytes_.eval(symbols); }

  /// Returns the words' buffer, which is `spare` if a copy is needed.
  void* provide(void* data, std::byte* spare, Symbols symbols) const {
    if (!copier_) return data;
    if (is_padded_) std::memset(spare, 0, bytes(symbols));
    map_all(Mapper::Bound(*copier_, {&data, 1}, spare, symbols), threads_);
    return spare;
  }

 private:
  bool use_in_place(const Operand& operand, size_t axis) {
    if (operand.strides[axis] != 1 || !operand.offset.divisible_by(4)) return false;
    for (size_t i = 0; i < operand.rank(); ++i) {
      if (i != axis && !operand.strides[i].divisible_by(4)) return false;
      if (i != axis) words_.strides[i] = floor_div(operand.strides[i], 4);
    }
    words_.offset = floor_div(operand.offset, 4);
    return true;
  }

  int threads_;
  Operand words_;
  Dim bytes_;
  bool is_padded_;
  std::optional<Mapper> copier_;
};

int64_t groups_of(const Op& op) { return op.is<ops::Conv>() ? op.as<ops::Conv>()->groups : 1; }

/// Whether the four-byte instruction applies. It takes unsigned activations; signed ones are raised by 128, and what
/// that adds to each column is worked out ahead, from weights that are constant and the same for all batches.
bool takes_quads(const Machine& machine, const Problem& problem) {
  const Operand& weights = problem.inputs[1];
  if (machine.simd.integers.quads == nullptr || weights.dtype != DType::i8) return false;
  const bool is_shared = problem.op.is<ops::Conv>() || std::all_of(weights.strides.begin(), weights.strides.end() - 2,
                                                                   [](const Dim& stride) { return stride == 0; });
  return problem.inputs[0].dtype == DType::u8 || (is_fixed(weights) && is_shared);
}

class Int8Kernel : public Kernel {
 public:
  Int8Kernel(const Machine& machine, const KernelRequest& request)
      : Int8Kernel(machine, request, request.problem, takes_quads(machine, request.problem)) {}

  size_t workspace_bytes(Symbols symbols) const override {
    Carver workspace;
    cut(workspace, symbols);
    return workspace.used() + inner_->workspace_bytes(symbols);
  }

  bool packs(size_t input) const override { return input == 1 && packs_weights_; }

  void launch(const Launch& launch) const override {
    Carver workspace(launch.workspace);
    const auto [input, weights] = cut(workspace, launch.symbols);
    std::array<void*, kMostInputs + 1> inputs;
    std::copy(launch.inputs.begin(), launch.inputs.end(), inputs.begin());
    inputs[0] = input_.provide(inputs[0], input, launch.symbols);
    if (!packs_weights_) inputs[1] = weights_.provide(inputs[1], weights, launch.symbols);
    inputs[launch.inputs.size()] = const_cast<int32_t*>(corrections_.data());
    Launch inner = launch;
    inner.inputs = std::span(inputs).first(launch.inputs.size() + 1);
    inner.workspace = workspace.take(0);
    inner_->launch(inner);
  }

 private:
  Int8Kernel(const Machine& machine, const KernelRequest& request, const Problem& problem, bool quads)
      : input_(machine, problem.inputs[0], problem.inputs[0].rank() - 1, groups_of(problem.op),
               quads ? problem.inputs[0].dtype : DType::i16, request.symbols),
        weights_(machine, problem.inputs[1], problem.inputs[1].rank() - (problem.op.is<ops::Conv>() ? 1 : 2), 1,
                 quads ? DType::i8 : DType::i16, request.symbols) {
    Problem words = problem;
    words.inputs[0] = input_.operand();
    words.inputs[1] = weights_.operand();
    std::vector<const Tensor*> constants(problem.inputs.size() + 1);
    Tensor weights;
    if (is_fixed(problem.inputs[1])) {
      weights = Tensor(DType::i8, {weights_.bytes(request.symbols)});
      weights_.provide(request.constants[1]->data(), static_cast<std::byte*>(weights.data()), request.symbols);
      constants[1] = &weights;
    }
    const bool is_raised = quads && problem.inputs[0].dtype == DType::i8;
    if (is_raised) correct(words, weights.as<const int8_t>());
    const IntegerLoops& loops = machine.simd.integers;
    inner_ = make_word_gemm(machine, {words, request.tactic, constants, {}, request.symbols},
                            *(is_raised ? loops.raised_quads
                              : quads   ? loops.quads
                                        : loops.pairs));
    packs_weights_ = inner_->packs(1);
  }

  /// Has the epilogue take off 128 times each column's sum of weights.
  void correct(Problem& words, std::span<const int8_t> weights) {
    const Shape& shape = words.outputs[0].shape;
    const size_t column_axis = words.op.is<ops::Conv>() ? 0 : shape.size() - 1;
    const int64_t columns = shape.back().value(), pitch = 4 * words.inputs[1].strides[column_axis].value();
    const int64_t depth = pitch != 0 ? pitch : std::ssize(weights);
    for (int64_t column = 0; column < columns; ++column) {
      const int8_t* first = weights.data() + column * pitch;
      corrections_.push_back(static_cast<int32_t>(-128 * std::accumulate(first, first + depth, int64_t{0})));
    }
    View view{shape, Shape(shape.size()), 0};
    view.strides.back() = columns > 1 ? 1 : 0;
    Expr expr;
    const Reg raised = expr.acc(DType::i32);
    const Reg sum = expr.apply(Opcode::add, raised, expr.load(std::ssize(words.inputs), DType::i32));
    words.epilogue = expr.finish(expr.splice(
        words.epilogue, [&](const Instruction& leaf) { return leaf.opcode == Opcode::acc ? sum : expr.add(leaf); }));
    words.inputs.push_back({view, DType::i32});
  }

  std::pair<std::byte*, std::byte*> cut(Carver& workspace, Symbols symbols) const {
    return {workspace.take(input_.bytes(symbols)), workspace.take(packs_weights_ ? 0 : weights_.bytes(symbols))};
  }

  Words input_, weights_;
  std::vector<int32_t> corrections_;
  std::unique_ptr<Kernel> inner_;
  bool packs_weights_ = false;
};

Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  if (!problem.op.is<ops::MatMul>() && !problem.op.is<ops::Conv>()) return {};
  const Operand &input = problem.inputs[0], &weights = problem.inputs[1];
  if (machine.simd.integers.pairs == nullptr || !is_integer(input.dtype) || size_of(input.dtype) != 1) return {};
  if (problem.inputs.size() > kMostInputs || problem.epilogue.loads(0) || problem.epilogue.loads(1)) return {};
  // Weights that repeat along the depth would not be summed in full.
  for (size_t axis = problem.op.is<ops::Conv>() ? 0 : weights.rank() - 2; axis < weights.rank(); ++axis) {
    if (weights.strides[axis] == 0 && weights.shape[axis] != 1) return {};
  }
  const bool quads = takes_quads(machine, problem);
  const int vectors = usual_vectors(machine.simd);
  // Narrow groups fill only part of each vector.
  const int64_t columns = problem.outputs[0].shape.back().eval(symbols) / groups_of(problem.op);
  const double waste =
      std::max(1.0, 2 * static_cast<double>(machine.simd.lanes()) / std::max(static_cast<double>(columns), 1.0));
  const double work = waste * problem.flops(symbols) / machine.flops() / (quads ? 3 : 1.5);
  return {{quads ? "quads" : "pairs",
           work + problem.bytes(symbols) / Machine::cache_bytes() / 2,
           false,
           {vectors, 144, 512, 1}}};
}

}  // namespace

const Implementation int8_implementation = {"int8", offers, make_kernel<Int8Kernel>};

}  // namespace camshaft::core::cpu
