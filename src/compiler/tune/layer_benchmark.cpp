#include "compiler/tune/layer_benchmark.h"

#include <algorithm>
#include <cmath>

#include "base/difference.h"
#include "compiler/plan/kernel_maker.h"
#include "compiler/tune/tuning_values.h"
#include "ops/quantize_rows.h"

namespace camshaft::core {
namespace {

using Direction = Queue::Direction;

constexpr size_t kWorkspace = 0;
/// A prime, so that the repeats of the pattern line up with no row or tile.
constexpr int64_t kNoiseLength = 16381;
constexpr int64_t kNoiseStarts = 4096;

Tensor make_noise(DType dtype) {
  std::vector<double> values(kNoiseLength + kNoiseStarts);
  uint64_t state = 1;
  for (double& value : values) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const double unit = std::ldexp(static_cast<double>(state >> 40), -24);
    // Wide integers may be indices, so they stay small.
    const double span = dtype == DType::boolean || size_of(dtype) > 1 ? 2 : 128;
    value = is_float(dtype) ? 2 * unit - 1 : std::floor(unit * span) - (dtype == DType::i8 ? span / 2 : 0);
  }
  return tensor_of_doubles(dtype, {std::ssize(values)}, values);
}

}  // namespace

bool rounds_to_bytes(const Problem& problem) {
  const auto rounds = [](const Instruction& i) { return i.opcode == Opcode::round; };
  // In a chain, the maths may follow an op as a link of its own.
  const Expr& maths = problem.links.empty() ? problem.epilogue : problem.links.back().problem.epilogue;
  const bool here = !problem.is_pointwise() && !maths.empty() && size_of(maths.type()) == 1 &&
                    std::ranges::any_of(maths.code(), rounds);
  return here || problem.op.is<ops::QuantizeRows>() ||
         std::any_of(problem.links.begin(), problem.links.end(),
                     [](const Link& link) { return rounds_to_bytes(link.problem); });
}

namespace {

double allowance(const Problem& problem) {
  double most = problem.allow_tf32 ? rounding_allowance(DType::f16) : 0;
  if (rounds_to_bytes(problem)) most = kRoundedByteAllowance;
  for (const auto* operands : {&problem.inputs, &problem.outputs}) {
    for (const Operand& operand : *operands) most = std::max(most, rounding_allowance(operand.dtype));
  }
  for (const Link& link : problem.links) most = std::max(most, allowance(link.problem));
  return most;
}

}  // namespace

LayerBenchmark::LayerBenchmark(const Backend& backend, const Program& program, Symbols symbols)
    : backend_(backend),
      program_(program),
      symbols_(symbols),
      queue_(backend.queue()),
      scope_(*queue_),
      memory_(backend, *queue_) {}

void LayerBenchmark::fill(size_t id) {
  const Buffer& buffer = program_.buffers[id];
  const size_t region = regions_.try_emplace(id, regions_.size() + 1).first->second;
  const size_t bytes = buffer.bytes(symbols_);
  auto* data = static_cast<char*>(memory_.reserve(region, bytes));
  if (const std::optional<Tensor> values = tuning_values(*layer_, id, program_, symbols_))
    return queue_->copy(data, values->data(), bytes, Direction::to_device);
  Tensor& noise = noise_[static_cast<size_t>(buffer.dtype)];
  if (noise.size() == 0) noise = make_noise(buffer.dtype);
  const size_t width = size_of(buffer.dtype);
  size_t filled = std::min(bytes, kNoiseLength * width);
  if (filled == 0) return;
  queue_->copy(data, static_cast<char*>(noise.data()) + region * 257 % kNoiseStarts * width, filled,
               Direction::to_device);
  for (; filled < bytes; filled *= 2)
    queue_->copy(data + filled, data, std::min(filled, bytes - filled), Direction::on_device);
}

Call LayerBenchmark::call(const Step& step) {
  const Layer& layer = *step.layer;
  const auto address = [&](size_t id) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.kind == Buffer::Kind::constant) {
      if (!constants_.contains(id)) constants_[id] = place_constant(backend_, *queue_, buffer.constant);
      return constants_[id].get();
    }
    if (!regions_.contains(id)) fill(id);
    return memory_.address(regions_[id]);
  };
  pointers_.clear();
  for (const size_t id : layer.inputs)
    pointers_.push_back(step.kernel->packs(pointers_.size()) ? nullptr : address(id));
  for (const size_t id : layer.outputs) pointers_.push_back(address(id));
  const std::span<void* const> all = pointers_;
  void* workspace = memory_.reserve(kWorkspace, step.kernel->workspace_bytes(symbols_));
  return {step.kernel,
          {all.first(layer.inputs.size()), all.last(layer.outputs.size()), symbols_, workspace, queue_.get(),
           queue_->fault(), 1}};
}

/// Each output whole, or where that is large, evenly spread windows of it that take in both ends.
std::vector<Tensor> LayerBenchmark::sample_outputs() {
  constexpr int64_t kWindows = 64;
  constexpr int64_t kWindowLength = 1 << 15;
  std::vector<Tensor> samples;
  for (const size_t id : layer_->outputs) {
    const Buffer& buffer = program_.buffers[id];
    const int64_t count = buffer.elements.eval(symbols_);
    const int64_t windows = count > kWindows * kWindowLength ? kWindows : 1;
    const int64_t length = windows > 1 ? kWindowLength : count;
    const auto width = static_cast<int64_t>(size_of(buffer.dtype));
    const Tensor& sample = samples.emplace_back(buffer.dtype, Ints{windows * length});
    for (int64_t i = 0; i < windows && length > 0; ++i) {
      const int64_t start = i == 0 ? 0 : (count - length) * i / (windows - 1);
      queue_->copy(static_cast<char*>(sample.data()) + i * length * width,
                   static_cast<char*>(memory_.address(regions_.at(id))) + start * width, length * width,
                   Direction::to_host);
    }
  }
  queue_->synchronize();
  return samples;
}

void LayerBenchmark::begin(const Layer& layer, const std::vector<Step>& trusted) {
  layer_ = &layer;
  regions_.clear();
  constants_.clear();
  weight_copies_.clear();
  for (const Step& step : trusted) step.kernel->launch(call(step).launch);
  expected_ = sample_outputs();
}

double LayerBenchmark::milliseconds(const Kernel& kernel) {
  const Call usual = call({layer_, &kernel});
  const std::optional<double> cold = backend_.is_host() ? std::nullopt : milliseconds_from_dram(usual);
  return cold ? *cold : queue_->measure(usual);
}

/// A decoder's weights never stay in the GPU's cache, as they do when one layer is repeated. That would favour small
/// layers over a chain of them. So the repeats take turns with enough copies of the weights to overflow it.
std::optional<double> LayerBenchmark::milliseconds_from_dram(const Call& usual) {
  constexpr int64_t kOverflowBytes = 160 << 20, kMostCopies = 24;
  std::vector<size_t> weights;
  int64_t bytes = 0;
  for (size_t i = 0; i < layer_->inputs.size(); ++i) {
    if (!layer_->problem.inputs[i].shared || usual.launch.inputs[i] == nullptr) continue;
    weights.push_back(i);
    bytes += static_cast<int64_t>(program_.buffers[layer_->inputs[i]].bytes(symbols_));
  }
  if (bytes == 0 || bytes >= kOverflowBytes) return std::nullopt;
  const int64_t copies = std::min(ceil_div(kOverflowBytes, bytes), kMostCopies);
  std::vector<std::vector<void*>> inputs(copies, {usual.launch.inputs.begin(), usual.launch.inputs.end()});
  for (int64_t copy = 1; copy < copies; ++copy) {
    for (const size_t i : weights) {
      const size_t size = program_.buffers[layer_->inputs[i]].bytes(symbols_);
      std::shared_ptr<void>& memory = weight_copies_[{layer_->inputs[i], copy}];
      if (!memory) {
        memory = backend_.allocate(size);
        queue_->copy(memory.get(), usual.launch.inputs[i], size, Direction::on_device);
      }
      inputs[copy][i] = memory.get();
    }
  }
  std::vector<Call> calls(round_up(8, copies), usual);
  for (size_t i = 0; i < calls.size(); ++i) calls[i].launch.inputs = inputs[i % copies];
  const std::unique_ptr<Recording> recording = queue_->record(calls);
  if (!recording) return std::nullopt;
  double least = INFINITY;
  for (int trial = 0; trial < 3; ++trial) {
    recording->replay();  // It lets the host get ahead of the device.
    queue_->start_timer();
    recording->replay();
    least = std::min(least, queue_->stop_timer());
  }
  return least / static_cast<double>(calls.size());
}

double LayerBenchmark::error(const Kernel& kernel) {
  for (const size_t id : layer_->outputs) fill(id);
  kernel.launch(call({layer_, &kernel}).launch);
  const std::vector<Tensor> actual = sample_outputs();
  double worst = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    Difference difference(rounds_to_bytes(layer_->problem));
    difference.add(actual[i].dtype(), actual[i].data(), expected_[i].data(), actual[i].size());
    worst = std::max(worst, difference.relative());
  }
  constexpr double kBothSidesRound = 2;
  return worst == 0 ? 0 : worst / (kBothSidesRound * allowance(layer_->problem));
}

}  // namespace camshaft::core
