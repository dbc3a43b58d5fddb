#include "runtime/overflow_watch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace camshaft::core {
namespace {

/// A scan's notes begin with these. The values of the input symbols follow.
enum Note : uint8_t { kProfile, kEvidence, kFirstSymbol };

}  // namespace

class OverflowWatch::CheckpointKernel final : public Kernel {
 public:
  CheckpointKernel(OverflowWatch& watch, size_t profile, size_t checkpoint)
      : watch_(watch),
        profile_(profile),
        checkpoint_(checkpoint),
        scans_(watch.plan_.profile_plans[profile].guard.checkpoints[checkpoint].scans) {}

  void launch(const Launch& launch) const override {
    if (watch_.probe_) return watch_.probe_(checkpoint_, launch);
    if (watch_.device_ == nullptr) return watch_.scan_on_host(profile_, scans_, launch);
    watch_.scan_on_device(profile_, scans_, launch);
  }

  void mute(size_t scan, Suspects suspects) {
    scans_[scan].suspects &= ~(suspects & kNonFinite);
    if ((suspects & kTooLarge) != 0) scans_[scan].limit *= 2;
  }

 private:
  OverflowWatch& watch_;
  size_t profile_, checkpoint_;
  std::vector<Scan> scans_;
};

OverflowWatch::OverflowWatch(const Plan& plan, Queue& queue)
    : plan_(plan),
      queue_(queue),
      device_(dynamic_cast<StreamQueue*>(&queue)),
      kernels_(plan.profile_plans.size()),
      evidence_(*plan.backend, queue) {
  evidence_.defer_frees(true);
  bool is_guarded = false;
  for (size_t profile = 0; profile < kernels_.size(); ++profile) {
    for (size_t i = 0; i < plan.profile_plans[profile].guard.checkpoints.size(); ++i) {
      kernels_[profile].push_back(std::make_unique<CheckpointKernel>(*this, profile, i));
      is_guarded = true;
    }
  }
  const Program& program = plan.program();
  for (size_t id = 0; id < program.symbol_count; ++id) {
    if (program.is_input_symbol[id]) input_symbols_.push_back(id);
  }
  const size_t order_bytes = Checkpoint::kMostScans * sizeof(ScanRange) +
                             program.inputs.size() * sizeof(ScanOrder::Saved) +
                             (kFirstSymbol + input_symbols_.size()) * sizeof(int64_t);
  saves_inputs_ = is_guarded && device_ != nullptr && order_bytes <= ScanOrder::kMostBytes;
  saved_.resize(saves_inputs_ ? program.inputs.size() : 0);
  notes_.resize(kFirstSymbol + (saves_inputs_ ? input_symbols_.size() : 0));
}

OverflowWatch::~OverflowWatch() = default;

const Kernel& OverflowWatch::kernel(size_t profile, size_t checkpoint) const { return *kernels_[profile][checkpoint]; }

void OverflowWatch::mute(size_t profile, size_t checkpoint, size_t scan, Suspects suspects) {
  kernels_[profile][checkpoint]->mute(scan, suspects);
}

int64_t OverflowWatch::input_bytes(size_t input, Symbols symbols) const {
  const Type& type = plan_.program().inputs[input].type;
  auto bytes = static_cast<int64_t>(size_of(type.dtype));
  for (const Dim& size : type.shape) bytes *= size.eval(symbols);
  return bytes;
}

size_t OverflowWatch::evidence_bytes(Symbols symbols) const {
  size_t bytes = 0;
  for (size_t i = 0; i < saved_.size(); ++i) bytes += round_up(input_bytes(i, symbols), ScanOrder::kAlignment);
  return bytes;
}

bool OverflowWatch::make_room(Symbols symbols) {
  const size_t bytes = evidence_bytes(symbols);
  if (probe_ || bytes <= evidence_.bytes()) return false;
  evidence_.reserve(0, bytes);
  return true;
}

void OverflowWatch::scan_on_host(size_t profile, std::span<const Scan> scans, const Launch& launch) {
  bool is_tripped = false;
  for (size_t i = 0; i < scans.size() && !is_tripped && !host_suspicion_; ++i) {
    is_tripped = find_suspects(scan_range(scans[i], launch.inputs[i], launch.symbols)) != 0;
  }
  if (!is_tripped) return;
  std::vector<Tensor> inputs;
  for (const Port& port : plan_.program().inputs) {
    void* data = launch.inputs[scans.size() + inputs.size()];
    inputs.push_back(Tensor::copy_of({port.type.dtype, eval(port.type.shape, launch.symbols), data}));
  }
  host_suspicion_ = {profile, std::move(inputs)};
}

void OverflowWatch::scan_on_device(size_t profile, std::span<const Scan> scans, const Launch& launch) {
  std::array<ScanRange, Checkpoint::kMostScans> ranges;
  for (size_t i = 0; i < scans.size(); ++i) ranges[i] = scan_range(scans[i], launch.inputs[i], launch.symbols);
  for (size_t i = 0; i < saved_.size(); ++i) {
    saved_[i] = {launch.inputs[scans.size() + i], input_bytes(i, launch.symbols)};
  }
  notes_[kProfile] = static_cast<int64_t>(profile);
  notes_[kEvidence] = std::bit_cast<int64_t>(evidence_.address(0));
  for (size_t i = kFirstSymbol; i < notes_.size(); ++i) notes_[i] = launch.symbols[input_symbols_[i - kFirstSymbol]];
  device_->scan({std::span(ranges).first(scans.size()), saved_, evidence_.address(0), notes_});
}

Suspicion OverflowWatch::read_evidence(const Ints& notes) const {
  Suspicion suspicion{static_cast<size_t>(notes[kProfile])};
  if (!saves_inputs_) return suspicion;
  Ints symbols(plan_.program().symbol_count);
  for (size_t i = 0; i < input_symbols_.size(); ++i) symbols[input_symbols_[i]] = notes[kFirstSymbol + i];
  const char* next = std::bit_cast<const char*>(notes[kEvidence]);
  std::vector<Tensor>& inputs = suspicion.inputs.emplace();
  for (const Port& port : plan_.program().inputs) {
    const Tensor& input = inputs.emplace_back(port.type.dtype, eval(port.type.shape, symbols));
    queue_.copy(input.data(), next, input.bytes(), Queue::Direction::to_host);
    next += round_up(static_cast<int64_t>(input.bytes()), ScanOrder::kAlignment);
  }
  queue_.synchronize();
  return suspicion;
}

std::optional<Suspicion> OverflowWatch::take() {
  if (device_ == nullptr) return std::exchange(host_suspicion_, std::nullopt);
  const std::optional<Ints> notes = device_->scan_finding();
  if (!notes) return std::nullopt;
  Suspicion suspicion = read_evidence(*notes);
  queue_.synchronize();
  device_->clear_scan_finding();
  return suspicion;
}

}  // namespace camshaft::core
