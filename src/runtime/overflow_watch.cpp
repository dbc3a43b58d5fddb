#include "runtime/overflow_watch.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/padded_rows.h"

namespace camshaft::core {

class OverflowWatch::CheckpointKernel final : public Kernel {
 public:
  CheckpointKernel(OverflowWatch& watch, size_t profile, size_t index)
      : watch_(watch), profile_(profile), index_(index) {}

  void launch(const Launch& launch) const override {
    const std::vector<Checkpoint>& all = watch_.checkpoints_[profile_];
    if (watch_.probe_) {
      watch_.probe_(all[index_], launch);
    } else if (watch_.on_device_) {
      watch_.scan_on_device(profile_, all[index_].scans, launch, index_ + 1 == all.size());
    } else {
      watch_.scan_on_host(profile_, all[index_].scans, launch);
    }
  }

 private:
  OverflowWatch& watch_;
  size_t profile_;
  size_t index_;
};

OverflowWatch::OverflowWatch(const Plan& plan, Queue& queue)
    : plan_(plan), queue_(queue), checkpoints_(plan.profile_plans.size()), kernels_(plan.profile_plans.size()) {
  bool is_guarded = false;
  for (size_t profile = 0; profile < checkpoints_.size(); ++profile) {
    use_checkpoints(profile, plan.profile_plans[profile].guard.checkpoints);
    is_guarded = is_guarded || !checkpoints_[profile].empty();
  }
  auto* device = dynamic_cast<StreamQueue*>(&queue);
  if (is_guarded && device != nullptr) on_device_.emplace(plan.program(), *plan.backend, *device);
}

OverflowWatch::~OverflowWatch() = default;

void OverflowWatch::use_checkpoints(size_t profile, const std::vector<Checkpoint>& checkpoints) {
  checkpoints_[profile] = checkpoints;
  kernels_[profile].clear();
  for (size_t i = 0; i < checkpoints.size(); ++i) {
    kernels_[profile].push_back(std::make_unique<CheckpointKernel>(*this, profile, i));
  }
  ++generation_;
}

const Kernel& OverflowWatch::kernel(size_t profile, size_t checkpoint) const { return *kernels_[profile][checkpoint]; }

void OverflowWatch::make_room(Symbols symbols) {
  if (on_device_ && !probe_ && on_device_->make_room(symbols)) ++generation_;
}

void OverflowWatch::pin() {
  if (on_device_) on_device_->pin();
}

void OverflowWatch::release_outgrown() {
  if (on_device_) on_device_->release_outgrown();
}

bool OverflowWatch::must_wait() const {
  return on_device_ && !probe_ && wary_runs_ > 0 && runs_in_flight_ >= on_device_->capacity();
}

void OverflowWatch::note_start(std::span<void* const> inputs) {
  ++runs_in_flight_;
  if (on_device_) on_device_->note_inputs(inputs);
}

void OverflowWatch::note_idle() {
  wary_runs_ -= std::min(wary_runs_, runs_in_flight_);
  runs_in_flight_ = 0;
}

void OverflowWatch::scan_on_host(size_t profile, std::span<const Scan> scans, const Launch& launch) {
  bool is_tripped = false;
  for (size_t i = 0; i < scans.size() && !is_tripped && !on_host_; ++i) {
    is_tripped = find_suspects(scan_range(scans[i], launch.inputs[i], launch.symbols)) != 0;
  }
  if (!is_tripped) return;
  std::vector<Tensor> inputs;
  for (const Port& port : plan_.program().inputs) {
    void* data = launch.inputs[scans.size() + inputs.size()];
    inputs.push_back(Tensor::copy_of({port.type.dtype, eval(port.type.shape, launch.symbols), data}));
  }
  on_host_ = {profile, std::move(inputs)};
}

void OverflowWatch::scan_on_device(size_t profile, std::span<const Scan> scans, const Launch& launch, bool ends_run) {
  std::array<ScanRange, Checkpoint::kMostScans> ranges;
  const Program& program = plan_.profile_plans[profile].program;
  const PaddedRows padded(program);
  for (size_t i = 0; i < scans.size(); ++i) {
    ScanRange& range = ranges[i] = scan_range(scans[i], launch.inputs[i], launch.symbols);
    range.row_bytes = padded.row_elements(scans[i].buffer, launch.symbols) * range.width;
    // The count follows the model's inputs.
    if (range.row_bytes > 0 && range.count > 0) range.padding = static_cast<const int32_t*>(launch.inputs.back());
  }
  const size_t count = std::max<size_t>(scans.size(), 1);
  const std::span<void* const> model_inputs = launch.inputs.subspan(scans.size(), program.inputs.size());
  on_device_->scan(profile, std::span(ranges).first(count), model_inputs, launch.symbols, ends_run);
}

Suspicions OverflowWatch::take() {
  if (on_host_) return {{*std::exchange(on_host_, std::nullopt)}};
  if (!on_device_ || !on_device_->has_any()) return {};
  queue_.synchronize();
  note_idle();
  return on_device_->take();
}

void OverflowWatch::discard() {
  queue_.synchronize();
  runs_in_flight_ = 0;
  on_host_.reset();
  if (on_device_) on_device_->discard();
}

void OverflowWatch::abandon_run() {
  if (on_device_ && !probe_) on_device_->end_run();
  queue_.synchronize();
  // The next run is not to answer for this one, but earlier runs on a stream must still be judged.
  if (runs_in_flight_ <= 1) discard();
}

}  // namespace camshaft::core
