// Nearest-neighbour upsampling by two and the convolution after it, as four convolutions of the small image.
// Neighbouring taps read the same pixel, so their weights are added beforehand. Which taps do so depends on the phase:
// whether the output's row, and its column, is even or odd.
#include <algorithm>
#include <cmath>

#include "backends/cuda/gemm/sm90/choose.h"
#include "backends/cuda/gemm/sm90/describe.h"
#include "backends/cuda/gemm/sm90/kernel.h"
#include "base/numeric.h"
#include "ir/expr_edit.h"

namespace camshaft::core::cuda {
namespace wgmma {
namespace {

constexpr int64_t kFactor = 2, kMostMerged = kFactor * kFactor;

struct Phase {
  GemmDesc gemm;
  /// The convolution's own.
  Bound weights;
  /// {across, down}: its tap t becomes tap (t + lead) / kFactor.
  std::array<int64_t, 2> leads = {};
};

/// The image whose pixels the chain's first link repeats, to make `upsampled`.
std::optional<Bound> small_image(const Problem& chain, const Bound& upsampled) {
  const Problem& copy = chain.links[0].problem;
  if (!copy.is_pointwise() || copy.epilogue != bare_load(0, upsampled.dtype)) return std::nullopt;
  const Shape& shape = upsampled.shape;
  const View& written = copy.outputs[0];
  const std::optional<Dim> height = exact_div(shape[1], kFactor), width = exact_div(shape[2], kFactor);
  if (!height || !width || !written.is_dense() || !upsampled.is_dense() || written.offset != upsampled.offset ||
      element_count(written.shape) != element_count(shape)) {
    return std::nullopt;
  }
  Bound image = bound_operands(chain, 0)[0];
  const std::optional<View> view = image.reshaped({shape[0], *height, kFactor, *width, kFactor, shape[3]});
  if (!view || view->strides[2] != 0 || view->strides[4] != 0) return std::nullopt;
  const Shape& strides = view->strides;
  image.set_view(
      {{shape[0], *height, *width, shape[3]}, {strides[0], strides[1], strides[3], strides[5]}, view->offset});
  return image;
}

bool keeps_size(const WindowAxis& axis) {
  return axis.stride == 1 && axis.dilation == 1 && axis.taps > kFactor && axis.before.is_static() &&
         axis.before.value() >= 0 && axis.before.value() < axis.taps && axis.before + axis.after + 1 == axis.taps;
}

/// An infinity that meets weights of both signs gives NaN, and their sum leaves it infinite. So the epilogue must not
/// turn either into a number, as a ReLU would.
bool keeps_infinities(const Expr& epilogue) {
  using enum Opcode;
  return std::ranges::all_of(epilogue.code(), [](const Instruction& step) {
    const bool is_linear = step.opcode == add || step.opcode == sub || step.opcode == mul || step.opcode == cast;
    return is_common_float(step.type) && (is_linear || info(step.opcode).arity == 0);
  });
}

/// The merged weights, and then the factor that undoes their scaling, are numbered after the chain's inputs.
Phase phase_of(GemmDesc gemm, const Bound& image, const std::array<int64_t, 2>& place, size_t inputs) {
  Phase phase{.weights = gemm.sources[0].weights};
  Source& source = gemm.sources[0];
  source.input = image;
  for (size_t i = 0; i < 2; ++i) {
    WindowAxis& axis = source.window[i];
    const int64_t before = (axis.before.value() + kFactor - 1 - place[i]) / kFactor;
    phase.leads[i] = before * kFactor + place[i] - axis.before.value();
    const int64_t taps = ceil_div(phase.leads[i] + axis.taps, kFactor);
    axis = {.taps = taps, .before = before, .after = taps - 1 - before, .outputs = image.shape[2 - i]};
  }
  source.weights.set_view(View::dense({gemm.columns(), source.window[1].taps, source.window[0].taps, image.shape[3]}));
  source.weights.buffer.index = inputs;

  Epilogue& epilogue = gemm.epilogue;
  const Shape sizes = {image.shape[0], image.shape[1], image.shape[2], gemm.columns()};
  epilogue.change_views([&](Bound& operand) {
    operand.set_view(operand.sliced({0, place[1], place[0], 0}, {1, kFactor, kFactor, 1}, sizes));
  });
  epilogue.operands.push_back({{{sizes, {0, 0, 0, 0}, 0}, DType::f32, true}, {.index = inputs + 1}});
  epilogue.expr = transformed(epilogue.expr, [&](Expr& copy, const Instruction& step, Reg) -> std::optional<Reg> {
    if (step.opcode != Opcode::acc) return std::nullopt;
    const Reg acc = copy.add(step);
    return copy.apply(Opcode::mul, acc, copy.load(std::ssize(epilogue.operands) - 1, step.type));
  });
  phase.gemm = std::move(gemm);
  return phase;
}

std::vector<Phase> phases_of(const Problem& chain) {
  if (chain.links.size() != 2 || chain.links[0].output >= 0) return {};
  const Link& link = chain.links[1];
  if (!link.problem.op.is<ops::Conv>() || link.problem.inputs[0].rank() != 4 || link.problem.epilogue.loads(0))
    return {};
  const auto is_link = [](const Link::Source& source) { return source.is_link; };
  if (!link.reads(0, 0) || std::ranges::count_if(link.sources, is_link) != 1) return {};
  const std::optional<GemmDesc> gemm = adapted(GemmDesc::of(chain, 1));
  if (!gemm || !is_common_float(gemm->element) || !keeps_infinities(gemm->epilogue.expr)) return {};
  const Source& source = gemm->sources[0];
  if (source.groups > 1 || !source.has_known_weights() || source.window.empty() ||
      !std::ranges::all_of(source.window, keeps_size)) {
    return {};
  }
  const std::optional<Bound> image = small_image(chain, source.input);
  if (!image) return {};
  std::vector<Phase> phases;
  for (int64_t i = 0; i < kMostMerged; ++i)
    phases.push_back(phase_of(*gemm, *image, {i % kFactor, i / kFactor}, chain.inputs.size()));
  return phases;
}

/// The phase's weights, and what the sums must be multiplied by. That is 1 unless the weights could overflow FP16.
std::vector<Tensor> merged_weights(const Phase& phase, Constants constants) {
  const Tensor given = convert(gather_constant(phase.weights, constants, {0, 1, 2, 3}), DType::f32);
  const std::span<const float> terms = given.as<const float>();
  const auto is_huge = [](float term) { return std::abs(term) > 65504.F / kMostMerged; };
  const float factor = std::ranges::any_of(terms, is_huge) ? kMostMerged : 1;
  const float share = 1 / factor;
  const Tensor merged(DType::f32, eval(phase.gemm.sources[0].weights.shape));
  const Ints strides = dense_strides(merged.shape());
  const int64_t channels = given.shape()[3];
  Ints at(3);
  const float* from = terms.data();
  do {
    const int64_t down = (at[1] + phase.leads[1]) / kFactor, across = (at[2] + phase.leads[0]) / kFactor;
    float* const to = &merged.as<float>()[at[0] * strides[0] + down * strides[1] + across * strides[2]];
    for (int64_t channel = 0; channel < channels; ++channel) to[channel] += from[channel] * share;
    from += channels;
  } while (core::advance(at, std::span(given.shape()).first(3)));
  return {convert(merged, phase.weights.dtype), tensor_of_doubles(DType::f32, {1}, std::array<double, 1>{factor})};
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::vector<Phase> phases = target.has_wgmma() ? phases_of(problem) : std::vector<Phase>();
  if (phases.empty() || phases[0].gemm.is_too_small_to_split(symbols)) return {};
  std::vector<Tactic> all = choose_tactics(phases[0].gemm, symbols, target);
  for (const Phase& phase : phases)
    std::erase_if(all, [&](const Tactic& tactic) { return !make_config(phase.gemm, Tiling::of(tactic), target); });
  for (Tactic& tactic : all) tactic.cost *= static_cast<double>(phases.size());
  return all;
}

KernelSpecs specs(const Problem& problem, const Tactic& tactic, const Target& target) {
  KernelSpecs all;
  for (const Phase& phase : phases_of(problem)) {
    std::ranges::move(gemm_specs(make_config(phase.gemm, Tiling::of(tactic), target).value()), std::back_inserter(all));
    all.back().derive_constants([phase](Constants constants) { return merged_weights(phase, constants); });
  }
  return all;
}

}  // namespace
}  // namespace wgmma

extern const Family wgmma_upsampled_family = {"wgmma_upsampled", wgmma::tactics, wgmma::specs, 2};

}  // namespace camshaft::core::cuda
