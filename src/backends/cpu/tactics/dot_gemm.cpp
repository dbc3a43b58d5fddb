// INT8 and BF16 GEMMs and convolutions. Neighbours along K share a 4-byte word, so the problem becomes an int32 one
// with a shorter K, whose multiplication is a dot-product instruction. tactics/gemm.cpp runs that.
#include <algorithm>
#include <limits>
#include <numeric>

#include "backends/cpu/parts/packed_operand.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/tactics/gemm.h"
#include "base/error.h"
#include "ops/conv.h"
#include "ops/matmul.h"

namespace camshaft::core::cpu {
namespace {

constexpr size_t kMostInputs = 32;

int64_t groups_of(const Op& op) { return op.is<ops::Conv>() ? op.as<ops::Conv>()->groups : 1; }

/// How the words are multiplied. It is the last knob.
enum class Method : uint8_t { pairs, winograd, guarded, vnni, halves, amx, vnni_gathered, centred };

const TileLoops* loops_of(const DotLoops& dots, Method method, DType type) {
  const auto by_sign = [&](const ByteLoops& loops) { return type == DType::i8 ? loops.signed_a : loops.unsigned_a; };
  switch (method) {
    case Method::guarded:
      return by_sign(dots.guarded);
    case Method::centred:
      return dots.centred;
    case Method::vnni:
      return by_sign(dots.vnni);
    case Method::vnni_gathered:
      return dots.vnni_gathered;
    case Method::halves:
      return dots.halves;
    case Method::amx:
      return type == DType::bf16 ? dots.amx_halves : by_sign(dots.amx);
    default:
      return dots.vnni_pairs != nullptr ? dots.vnni_pairs : dots.pairs;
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

/// The product: the problem itself, or a chain's second link.
const Problem& product_of(const Problem& problem) { return problem.links.empty() ? problem : problem.links[1].problem; }

/// Whether it is a chain of an image's quantisation and a convolution, whose pixels have to be copied into words
/// anyway.
bool quantizes_for_stem(const Problem& chain) {
  if (chain.links.size() != 2 || !chain.links[0].problem.is_pointwise() || chain.links[0].output >= 0) return false;
  const Link& stem = chain.links[1];
  if (!stem.problem.op.is<ops::Conv>() || groups_of(stem.problem.op) != 1 || !stem.reads(0, 0)) return false;
  const View &written = chain.links[0].problem.outputs[0], &read = stem.problem.inputs[0];
  return written == read && read.is_dense() && read.shape.back() == 3 &&
         std::ranges::count(stem.sources, true, &Link::Source::is_link) == 1;
}

/// It computes ranges of pixels with any method but Winograd.
class DotGemmKernel : public PixelKernel {
 public:
  DotGemmKernel(const Machine& machine, const KernelRequest& request)
      : DotGemmKernel(machine, request, product_of(request.problem), static_cast<Method>(request.tactic.knobs.back())) {
  }

  size_t workspace_bytes(Symbols symbols) const override {
    BumpAllocator workspace;
    cut(workspace, symbols);
    return workspace.used() + inner_->workspace_bytes(symbols);
  }

  bool packs(size_t input) const override { return input == first_weights_ && packs_weights_; }

  void launch(const Launch& launch) const override {
    fill(launch);
    with_words(launch, [&](const Launch& words) { inner_->launch(words); });
  }

  void prepare(const Launch& launch) const override {
    fill(launch);
    with_words(launch, [&](const Launch& words) { by_pixels().prepare(words); });
  }

  void compute(const Launch& launch, int64_t first_pixel, int64_t end_pixel, int slot) const override {
    with_words(launch, [&](const Launch& words) { by_pixels().compute(words, first_pixel, end_pixel, slot); });
  }

 private:
  const PixelKernel& by_pixels() const { return static_cast<const PixelKernel&>(*inner_); }

  /// Makes the copies that are needed.
  void fill(const Launch& launch) const {
    BumpAllocator workspace(launch.workspace);
    const auto [input, weights] = cut(workspace, launch.symbols);
    input_.fill(launch.inputs, input, launch.symbols);
    if (!packs_weights_) weights_.fill(launch.inputs.subspan(first_weights_), weights, launch.symbols);
  }

  template <class Use>
  void with_words(const Launch& launch, const Use& use) const {
    BumpAllocator workspace(launch.workspace);
    const auto [input, weights] = cut(workspace, launch.symbols);
    std::array<void*, kMostInputs + 1> inputs;
    inputs[0] = input_.copies() ? input : launch.inputs[0];
    const std::span<void* const> others = launch.inputs.subspan(first_weights_);
    std::ranges::copy(others, inputs.begin() + 1);
    if (!packs_weights_ && weights_.copies()) inputs[1] = weights;
    inputs[others.size() + 1] = const_cast<int32_t*>(corrections_.data());
    Launch words = launch;
    words.inputs = std::span(inputs).first(others.size() + 2);
    words.workspace = workspace.take(0);
    use(words);
  }

  static DType part_of(Method method, const Operand& operand) {
    return method == Method::pairs || method == Method::winograd ? DType::i16 : operand.dtype;
  }

  DotGemmKernel(const Machine& machine, const KernelRequest& request, const Problem& problem, Method method)
      : first_weights_(request.problem.inputs.size() - problem.inputs.size() + 1),
        input_(machine, problem.inputs[0], problem.inputs[0].rank() - 1, groups_of(problem.op),
               part_of(method, problem.inputs[0]), request.symbols,
               request.problem.links.empty() ? nullptr : &request.problem.links[0].problem),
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
      void* given = request.constants[first_weights_]->data();
      weights_.fill({&given, 1}, static_cast<std::byte*>(weights.data()), request.symbols);
      constants[1] = &weights;
    }
    const DType type = problem.inputs[0].dtype;
    if (type == DType::i8 && (method == Method::vnni || method == Method::vnni_gathered))
      correct(words, weights.as<const int8_t>());
    if (method == Method::centred || (type == DType::i8 && method == Method::guarded)) {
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

  /// The weights' place among the inputs. The product's other operands follow them.
  size_t first_weights_;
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
    const auto results = static_cast<double>(element_count(problem_.outputs[0].shape).eval(symbols_));
    const double rows = results / std::max(static_cast<double>(columns), 1.0);
    // AMX takes K in steps of 64 bytes.
    const double least_depth = method == Method::amx ? 64.0 / size_of(problem_.inputs[0].dtype) : 0;
    const double work = waste * std::max(problem_.flops(symbols_), 2 * least_depth * results) / speed;
    // Each result is stored by its tile, and read again by the epilogue. These count as so many FP32 operations.
    const bool guards = method == Method::guarded || method == Method::centred;
    const double finishing = (guards ? 31 : 23) * results;
    // Gathering goes over each row once, and guarding it again. Each pass takes some cycles to start.
    const double passes = loops->gather == nullptr ? 0 : guards ? 3 : 1;
    const double each_pass = problem_.flops(symbols_) / std::max(static_cast<double>(columns), 1.0) + 32 * lanes * rows;
    const double maths = (work + passes * each_pass + finishing) / machine_.flops();
    add(method,
        {std::move(variant), maths + problem_.bytes(symbols_) / Machine::cache_bytes() / 2, false, knobs.list()});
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
  if (quantizes_for_stem(problem)) return int8_offers(machine, product_of(problem), symbols);
  const DotLoops& dots = machine.simd.dots;
  if (dots.pairs == nullptr || !fits_words(problem)) return {};
  const Operand &input = problem.inputs[0], &weights = problem.inputs[1];
  if (!is_integer(input.dtype) || size_of(input.dtype) != 1) return {};
  // Signed activations need 128 added to one operand, and so constant weights that all batches share.
  const bool is_shared = problem.op.is<ops::Conv>() || std::all_of(weights.strides.begin(), weights.strides.end() - 2,
                                                                   [](const Dim& stride) { return stride == 0; });
  const bool may_raise = is_fixed(weights) && is_shared;
  const bool takes_quads = weights.dtype == DType::i8 && (input.dtype == DType::u8 || may_raise);
  const GemmKnobs knobs = vector_knobs(machine);
  OfferList list(machine, problem, symbols);
  if (weights.dtype == DType::i8) list.add_amx(12);
  const bool has_vnni = dots.vnni.unsigned_a != nullptr;
  if (takes_quads && has_vnni) {
    const bool is_signed = input.dtype == DType::i8;
    list.add(Method::vnni, "quads", is_signed ? 3.3 : 3.8, knobs);
    // These sums stay in the first-level cache until the epilogue, which pays where they are short.
    const int32_t panel = knobs.vectors * static_cast<int32_t>(machine.simd.lanes());
    list.add(Method::vnni, "quads_60", is_signed ? 3.31 : 3.81, {knobs.vectors, 60, 512, 1, panel});
    if (is_signed && input.shape.back().lower() >= 4 * machine.simd.lanes())
      list.add(Method::vnni_gathered, "quads_gathered", 3.8, {knobs.vectors, 66, 0, 1, panel});
  } else {
    list.add(Method::pairs, "pairs", has_vnni ? 1.9 : 1.1 * dots.speed_without_vnni, knobs);
    const bool is_off_zero = input.dtype == DType::u8 && has_zero_point(problem);
    // An image's channels vary together, so their pairs are often large wherever the centre is.
    const bool is_often_large = is_off_zero && (!may_raise || input.shape.back().upper() < 8);
    const bool centres = is_off_zero && !is_often_large;
    // Centring costs as much as one more row in each block. Smaller blocks stay in the first-level cache.
    const GemmKnobs blocks =
        centres ? GemmKnobs{knobs.vectors, 130, 0, 1, 128} : GemmKnobs{knobs.vectors, 60, 0, 1, 64};
    const double speed = (is_often_large ? 0.5 : 1.3) * dots.speed_without_vnni;
    if (takes_quads) list.add(centres ? Method::centred : Method::guarded, "guarded", speed, blocks);
  }
  if (problem.op.is<ops::Conv>() && is_fixed(weights) && weights.shape.back().divisible_by(2)) {
    for (Offer& offer : winograd_offers(machine, problem, floor_div(weights.shape.back(), 2), symbols)) {
      offer.variant = "winograd_" + offer.variant;
      offer.work *= has_vnni ? 1 : 1.5;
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
