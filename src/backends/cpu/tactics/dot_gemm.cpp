// INT8 and BF16 GEMMs and convolutions. Neighbours along K share a 4-byte word, so the problem becomes an int32 one
// with a shorter K, whose multiplication is a dot-product instruction. tactics/gemm.cpp runs that.
#include <cstring>
#include <limits>
#include <numeric>

#include "backends/cpu/parts/operands.h"
#include "backends/cpu/tactics/gemm.h"
#include "base/error.h"
#include "ops/conv.h"
#include "ops/matmul.h"

namespace camshaft::core::cpu {
namespace {

constexpr size_t kMostInputs = 32;

/// One operand as words along K: in place if its layout allows, else through a copy.
class PackedOperand {
 public:
  /// K is `axis`, which holds `groups` runs, each padded to whole words. `part` is the type within a word.
  PackedOperand(const Machine& machine, const Operand& operand, size_t axis, int64_t groups, DType part,
                Symbols symbols)
      : threads_(machine.threads), words_{operand, DType::i32, operand.constant} {
    const int64_t parts = 4 / width_of(part);
    const Dim run = floor_div(operand.shape[axis], groups), words = ceil_div(run, Dim(parts));
    words_.shape[axis] = words * groups;
    is_padded_ = !run.divisible_by(parts);
    if (part == operand.dtype && !is_padded_ && !operand.constant && use_in_place(operand, axis, parts)) return;

    // The copy is dense with K innermost, and does not repeat what is broadcast.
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
    words_.offset = 0;
    target.offset = 0;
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
  bool use_in_place(const Operand& operand, size_t axis, int64_t parts) {
    if (operand.strides[axis] != 1 || !operand.offset.divisible_by(parts)) return false;
    for (size_t i = 0; i < operand.rank(); ++i) {
      if (i != axis && !operand.strides[i].divisible_by(parts)) return false;
      if (i != axis) words_.strides[i] = floor_div(operand.strides[i], parts);
    }
    words_.offset = floor_div(operand.offset, parts);
    return true;
  }

  int threads_;
  Operand words_;
  Dim bytes_;
  bool is_padded_;
  std::optional<Mapper> copier_;
};

int64_t groups_of(const Op& op) { return op.is<ops::Conv>() ? op.as<ops::Conv>()->groups : 1; }

/// How the words are multiplied. It is the last knob.
enum class Method : uint8_t { pairs, winograd, guarded, vnni, halves, amx };

const TileLoops* loops_of(const DotLoops& dots, Method method, DType type) {
  const auto by_sign = [&](const ByteLoops& loops) { return type == DType::i8 ? loops.signed_a : loops.unsigned_a; };
  switch (method) {
    case Method::guarded:
      return by_sign(dots.guarded);
    case Method::vnni:
      return by_sign(dots.vnni);
    case Method::halves:
      return dots.halves;
    case Method::amx:
      return type == DType::bf16 ? dots.amx_halves : by_sign(dots.amx);
    default:
      return dots.pairs;
  }
}

/// Knobs for the tiles that work in vector registers.
GemmKnobs vector_knobs(const Machine& machine) { return {usual_vectors(machine.simd), 120, 512, 1, 128}; }

/// Whether no bytes could make a sum that is too large for Winograd. Each column's weights are adjacent.
bool suits_winograd(std::span<const int16_t> weights, int64_t columns, DType input) {
  const size_t k_size = weights.size() / columns;
  for (; !weights.empty(); weights = weights.subspan(k_size)) {
    int64_t above = 0, below = 0;
    for (const int16_t weight : weights.first(k_size)) (weight > 0 ? above : below) += std::abs(weight);
    if ((input == DType::u8 ? 255 * std::max(above, below) : 128 * (above + below)) >= kLargestWinogradSum)
      return false;
  }
  return true;
}

class DotGemmKernel : public Kernel {
 public:
  DotGemmKernel(const Machine& machine, const KernelRequest& request)
      : DotGemmKernel(machine, request, request.problem, static_cast<Method>(request.tactic.knobs.back())) {}

  size_t workspace_bytes(Symbols symbols) const override {
    BumpAllocator workspace;
    cut(workspace, symbols);
    return workspace.used() + inner_->workspace_bytes(symbols);
  }

  bool packs(size_t input) const override { return input == 1 && packs_weights_; }

  void launch(const Launch& launch) const override {
    BumpAllocator workspace(launch.workspace);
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
  static DType part_of(Method method, const Operand& operand) {
    return method == Method::pairs || method == Method::winograd ? DType::i16 : operand.dtype;
  }

  DotGemmKernel(const Machine& machine, const KernelRequest& request, const Problem& problem, Method method)
      : input_(machine, problem.inputs[0], problem.inputs[0].rank() - 1, groups_of(problem.op),
               part_of(method, problem.inputs[0]), request.symbols),
        weights_(machine, problem.inputs[1], problem.inputs[1].rank() - (problem.op.is<ops::Conv>() ? 1 : 2), 1,
                 part_of(method, problem.inputs[1]), request.symbols) {
    Problem words = problem;
    words.inputs[0] = input_.operand();
    words.inputs[1] = weights_.operand();
    std::vector<const Tensor*> constants(problem.inputs.size() + 1);
    Tensor weights;
    if (is_fixed(problem.inputs[1])) {
      const DType part = part_of(method, problem.inputs[1]);
      weights = Tensor(part, {weights_.bytes(request.symbols) / width_of(part)});
      weights_.provide(request.constants[1]->data(), static_cast<std::byte*>(weights.data()), request.symbols);
      constants[1] = &weights;
    }
    const DType type = problem.inputs[0].dtype;
    if (type == DType::i8 && method == Method::vnni) correct(words, weights.as<const int8_t>());
    if (type == DType::i8 && method == Method::guarded) {
      for (int8_t& weight : weights.as<int8_t>()) weight = static_cast<int8_t>(weight ^ 0x80);
    }
    Tactic tactic = request.tactic;
    const KernelRequest inner{words, tactic, constants, {}, request.symbols};
    if (method == Method::winograd) {
      if (suits_winograd(weights.as<const int16_t>(), problem.inputs[1].shape[0].value(), type)) {
        inner_ = make_pair_winograd(machine, inner);
      }
      tactic.knobs = vector_knobs(machine).list();
    }
    if (!inner_) inner_ = make_dot_gemm(machine, inner, *loops_of(machine.simd.dots, method, type));
    packs_weights_ = inner_->packs(1);
  }

  /// VNNI adds 128 to signed activations, so this has the epilogue subtract 128 times each column's sum of weights.
  void correct(Problem& words, std::span<const int8_t> weights) {
    const Shape& shape = words.outputs[0].shape;
    const size_t column_axis = words.op.is<ops::Conv>() ? 0 : shape.size() - 1;
    const int64_t columns = shape.back().value(), pitch = 4 * words.inputs[1].strides[column_axis].value();
    const int64_t k_size = pitch != 0 ? pitch : std::ssize(weights);
    for (int64_t column = 0; column < columns; ++column) {
      const int8_t* first = weights.data() + column * pitch;
      corrections_.push_back(static_cast<int32_t>(-128 * std::accumulate(first, first + k_size, int64_t{0})));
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

  std::pair<std::byte*, std::byte*> cut(BumpAllocator& workspace, Symbols symbols) const {
    return {workspace.take(input_.bytes(symbols)), workspace.take(packs_weights_ ? 0 : weights_.bytes(symbols))};
  }

  PackedOperand input_, weights_;
  std::vector<int32_t> corrections_;
  std::unique_ptr<Kernel> inner_;
  bool packs_weights_ = false;
};

bool fits_words(const Problem& problem) {
  if (!problem.op.is<ops::MatMul>() && !problem.op.is<ops::Conv>()) return false;
  if (problem.inputs.size() > kMostInputs || problem.epilogue.loads(0) || problem.epilogue.loads(1)) return false;
  // Weights that are broadcast along K would not be summed in full.
  const Operand& weights = problem.inputs[1];
  for (size_t axis = problem.op.is<ops::Conv>() ? 0 : weights.rank() - 2; axis < weights.rank(); ++axis) {
    if (weights.strides[axis] == 0 && weights.shape[axis] != 1) return false;
  }
  return true;
}

/// Whether the sums are corrected for a zero point, which suggests that few activations are near zero.
bool has_zero_point(const Problem& problem) {
  const std::vector<Instruction>& code = problem.epilogue.code();
  return std::any_of(code.begin(), code.end(),
                     [](const Instruction& step) { return step.opcode == Opcode::sub && step.type == DType::i32; });
}

class OfferList {
 public:
  OfferList(const Machine& machine, const Problem& problem, Symbols symbols)
      : machine_(machine), problem_(problem), symbols_(symbols) {}

  /// `speed` is its peak rate, as a multiple of FP32's.
  void add(Method method, std::string variant, double speed, GemmKnobs knobs) {
    const TileLoops* loops = loops_of(machine_.simd.dots, method, problem_.inputs[0].dtype);
    if (loops == nullptr) return;
    if (loops->gather != nullptr) {
      if (groups_of(problem_.op) != 1 || problem_.inputs[0].shape.back().lower() == 0) return;
      knobs.k_block = std::numeric_limits<int32_t>::max();
    }
    // Narrow groups fill only part of each vector.
    const int64_t columns = problem_.outputs[0].shape.back().eval(symbols_) / groups_of(problem_.op);
    const auto lanes = static_cast<double>(machine_.simd.lanes());
    const double waste = std::max(1.0, 2 * lanes / std::max(static_cast<double>(columns), 1.0));
    const double work = waste * problem_.flops(symbols_) / machine_.flops() / speed;
    add(method,
        {std::move(variant), work + problem_.bytes(symbols_) / Machine::cache_bytes() / 2, false, knobs.list()});
  }

  void add(Method method, Offer offer) {
    offer.knobs.back() = static_cast<int32_t>(method);
    offers_.push_back(std::move(offer));
  }

  void add_amx(double speed) {
    add(Method::amx, "amx_64x128", speed * 0.99, {2, 64, 0, 0, 128});
    add(Method::amx, "amx_128x384", speed, {2, 128, 0, 0, 384});
  }

  const Offers& offers() const { return offers_; }

 private:
  const Machine& machine_;
  const Problem& problem_;
  Symbols symbols_;
  Offers offers_;
};

Offers int8_offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  const DotLoops& dots = machine.simd.dots;
  if (dots.pairs == nullptr || !fits_words(problem)) return {};
  const Operand &input = problem.inputs[0], &weights = problem.inputs[1];
  if (!is_integer(input.dtype) || size_of(input.dtype) != 1) return {};
  // Signed activations need 128 added to one operand, and so constant weights that all batches share.
  const bool is_shared = problem.op.is<ops::Conv>() || std::all_of(weights.strides.begin(), weights.strides.end() - 2,
                                                                   [](const Dim& stride) { return stride == 0; });
  const bool takes_quads = weights.dtype == DType::i8 && (input.dtype == DType::u8 || (is_fixed(weights) && is_shared));
  const GemmKnobs knobs = vector_knobs(machine);
  OfferList list(machine, problem, symbols);
  if (weights.dtype == DType::i8) list.add_amx(12);
  if (takes_quads && dots.vnni.unsigned_a != nullptr) {
    list.add(Method::vnni, "quads", 3, knobs);
    return list.offers();
  }
  list.add(Method::pairs, "pairs", 1.1, knobs);
  if (takes_quads) list.add(Method::guarded, "guarded", has_zero_point(problem) ? 1 : 1.3, knobs);
  if (problem.op.is<ops::Conv>() && is_fixed(weights) && weights.shape.back().divisible_by(2)) {
    for (Offer& offer : winograd_offers(machine, problem, floor_div(weights.shape.back(), 2), symbols)) {
      offer.variant = "winograd_" + offer.variant;
      offer.work *= 1.5;
      list.add(Method::winograd, std::move(offer));
    }
  }
  return list.offers();
}

Offers bf16_offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  if (!fits_words(problem) || problem.inputs[0].dtype != DType::bf16 || problem.inputs[1].dtype != DType::bf16) {
    return {};
  }
  OfferList list(machine, problem, symbols);
  // AMX keeps one running sum for all of K, which loses accuracy when that is very long.
  constexpr int64_t kMostKForAmx = 1 << 18;
  if (problem.inputs[0].shape.back().upper() <= kMostKForAmx) list.add_amx(6);
  list.add(Method::halves, "pairs", machine.simd.dots.halves_speed, vector_knobs(machine));
  return list.offers();
}

}  // namespace

const Family int8_family = {"int8", int8_offers, make_kernel<DotGemmKernel>};
const Family bf16_family = {"bf16", bf16_offers, make_kernel<DotGemmKernel>};

}  // namespace camshaft::core::cpu
