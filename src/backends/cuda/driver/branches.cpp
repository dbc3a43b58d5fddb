#include "backends/cuda/driver/branches.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "runtime/ancestry.h"
#include "runtime/footprint.h"

namespace camshaft::core::cuda {
namespace {

constexpr size_t kMostBranches = 4;
/// The microseconds that a product, and any other kernel, takes however little it does.
constexpr double kProductLatency = 3, kOtherLatency = 1.2;
/// The microseconds that it costs to wait for another branch.
constexpr double kCrossing = 2;
/// Branches must save more than the estimate's error.
constexpr double kWorthwhile = 0.94;

/// One call's use of one buffer. Without a footprint, it is the whole buffer.
struct Access {
  const void* buffer = nullptr;
  bool writes = false;
  std::optional<Footprint> footprint = {};

  bool conflicts_with(const Access& other) const {
    return buffer == other.buffer && (writes || other.writes) &&
           (!footprint || !other.footprint || footprint->may_meet(*other.footprint));
  }
};

struct Work {
  std::vector<Access> accesses;
  /// The microseconds for which it would fill the GPU.
  double load = 0;
  double latency = kOtherLatency;

  bool conflicts_with(const Work& other) const {
    return std::ranges::any_of(accesses, [&](const Access& mine) {
      return std::ranges::any_of(other.accesses, [&](const Access& theirs) { return mine.conflicts_with(theirs); });
    });
  }
};

Work work_of(const Call& call, const Target& target) {
  constexpr double kTensorCoreGain = 8;
  const Launch& launch = call.launch;
  const auto* known = dynamic_cast<const ProblemKernel*>(call.kernel);
  Work work;
  const auto add = [&](std::span<void* const> buffers, bool writes) {
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (buffers[i] == nullptr) continue;
      Access& access = work.accesses.emplace_back(Access{buffers[i], writes});
      if (known == nullptr) continue;
      access.footprint.emplace((writes ? known->problem().outputs : known->problem().inputs)[i], launch.symbols);
    }
  };
  add(launch.inputs, false);
  add(launch.outputs, true);
  if (call.kernel->workspace_bytes(launch.symbols) > 0) work.accesses.push_back({launch.workspace, true});
  if (known == nullptr) {
    // Such as overflow scans, which share their queue's log.
    work.accesses.push_back({launch.queue, true});
    return work;
  }
  const double bytes = known->problem().bytes(launch.symbols), flops = known->problem().flops(launch.symbols);
  work.load =
      std::max(bytes / target.bytes_per_microsecond, flops / target.fp32_flops_per_microsecond / kTensorCoreGain);
  if (flops > bytes) work.latency = kProductLatency;
  return work;
}

/// Puts each call in the branch where it could start soonest.
class Scheduler {
 public:
  explicit Scheduler(std::vector<Work> work) : work_(std::move(work)), needs_(work_.size()), waits_(work_.size()) {
    for (size_t call = 0; call < work_.size(); ++call) place(call);
  }

  bool beats_a_straight_line() const {
    const double straight = std::accumulate(
        work_.begin(), work_.end(), 0.0, [](double sum, const Work& each) { return sum + each.latency + each.load; });
    return std::ranges::max(ends_) < kWorthwhile * straight;
  }
  std::vector<Predecessors> take() { return std::move(plan_); }

 private:
  void place(size_t call) {
    std::vector<size_t> needed;
    for (size_t earlier = call; earlier-- > 0;) {
      if (needs_.follows(call, earlier) || !work_[call].conflicts_with(work_[earlier])) continue;
      needs_.add(call, earlier);
      needed.push_back(earlier);
    }
    // The branch of the latest call that it needs wins ties.
    size_t branch = needed.empty() ? 0 : branches_[needed[0]];
    for (size_t other = 0; other < lasts_.size(); ++other) {
      if (start_in(other, needed) + kCrossing < start_in(branch, needed)) branch = other;
    }
    const double start = start_in(branch, needed);
    // Branches hide each other's latency, but share the GPU.
    busy_until_ += work_[call].load;
    ends_.push_back(std::max(start + work_[call].latency + work_[call].load, busy_until_));
    branches_.push_back(branch);

    Predecessors& predecessors = plan_.emplace_back(Predecessors{lasts_[branch], {}});
    if (lasts_[branch]) waits_.add(call, *lasts_[branch]);
    for (const size_t earlier : needed) {
      if (waits_.follows(call, earlier)) continue;
      waits_.add(call, earlier);
      predecessors.others.push_back(earlier);
    }
    lasts_[branch] = call;
  }

  double start_in(size_t branch, std::span<const size_t> needed) const {
    double start = lasts_[branch] ? ends_[*lasts_[branch]] : 0;
    for (const size_t earlier : needed)
      start = std::max(start, ends_[earlier] + (branches_[earlier] == branch ? 0 : kCrossing));
    return start;
  }

  std::vector<Work> work_;
  /// What each call depends on, and what it has been made to wait for.
  Ancestry needs_, waits_;
  /// The last call of each branch.
  std::array<std::optional<size_t>, kMostBranches> lasts_ = {};
  /// By call: its branch, and when it should end.
  std::vector<size_t> branches_;
  std::vector<double> ends_;
  double busy_until_ = 0;
  std::vector<Predecessors> plan_;
};

}  // namespace

std::vector<Predecessors> plan_branches(std::span<const Call> calls, const Target& target) {
  if (calls.size() > 1 && calls.size() <= Ancestry::kMostSteps) {
    std::vector<Work> work;
    for (const Call& call : calls) work.push_back(work_of(call, target));
    Scheduler scheduler(std::move(work));
    if (scheduler.beats_a_straight_line()) return scheduler.take();
  }
  std::vector<Predecessors> line(calls.size());
  for (size_t call = 1; call < calls.size(); ++call) line[call].in_branch = call - 1;
  return line;
}

}  // namespace camshaft::core::cuda
