#include "backends/cuda/driver/recording.h"

#include <algorithm>
#include <vector>

#include "backends/cuda/driver/branches.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

/// Nodes are added one by one rather than captured from a stream, which other threads of the process could disturb.
class GraphRecording final : public Recording, private LaunchSink {
 public:
  GraphRecording(GpuQueue& queue, std::span<const Call> calls) : queue_(queue), calls_(calls.size()) {
    const Driver& cu = driver();
    Handle made = nullptr;
    check(cu.GraphCreate(&made, 0), "making a graph");
    graph_ = queue.device().own(cu.GraphDestroy, made);
    find_next_weights(calls);
    const std::vector<Predecessors> predecessors = plan_branches(calls, queue.device().target());
    for (size_t i = 0; i < calls.size(); ++i) append_call(i, calls[i], predecessors[i]);
    check(cu.GraphInstantiateWithFlags(&made, graph_.get(), 0), "making a graph");
    executable_ = queue.device().own(cu.GraphExecDestroy, made);
  }

  void update(size_t index, const Call& call) override {
    current_ = &calls_[index];
    updated_ = 0;
    queue_.divert(call, *this);
    if (updated_ != current_->nodes.size()) fail("a kernel made fewer launches than it had recorded");
  }

  void replay() override { queue_.launch_graph(executable_.get()); }

 private:
  struct End {
    Handle node;
    /// The next kernel may start before this one has ended.
    bool may_overlap;
  };
  struct RecordedCall {
    std::vector<Handle> nodes;
    /// What comes after the call waits for these: its last node, or if it has none, whatever it would have waited for.
    std::vector<End> ends;
    ByteRange next_weights;
  };

  /// Each set of weights goes to the weighted kernel before it, since those are the kernels that prefetch.
  void find_next_weights(std::span<const Call> calls) {
    ByteRange next;
    for (size_t i = calls.size(); i-- > 0;) {
      calls_[i].next_weights = next;
      if (const auto* weighted = dynamic_cast<const WeightedKernel*>(calls[i].kernel)) {
        next = weighted->weights(calls[i].launch).value_or(next);
      }
    }
  }

  ByteRange next_weights() const override { return current_->next_weights; }

  void add(const KernelNode& node, bool is_cooperative) override {
    if (!executable_) return append(node, is_cooperative);
    if (updated_ == current_->nodes.size()) fail("a kernel made more launches than it had recorded");
    check(driver().GraphExecKernelNodeSetParams(executable_.get(), current_->nodes[updated_++], &node),
          "updating a graph");
  }

  /// Adds `call`'s nodes, after those of its predecessors.
  void append_call(size_t index, const Call& call, const Predecessors& predecessors) {
    current_ = &calls_[index];
    if (predecessors.in_branch) current_->ends = calls_[*predecessors.in_branch].ends;
    // Overlapping another branch's end gains nothing measurable.
    for (const size_t other : predecessors.others) {
      for (const End& end : calls_[other].ends) {
        if (std::ranges::count(current_->ends, end.node, &End::node) == 0) current_->ends.push_back({end.node, false});
      }
    }
    queue_.divert(call, *this);
  }

  void append(const KernelNode& node, bool is_cooperative) {
    const Driver& cu = driver();
    const bool may_overlap =
        queue_.device().target().has_dependent_launch() && cu.GraphAddDependencies != nullptr && !is_cooperative;
    std::vector<Handle> finished, overlapped;
    for (const End& end : current_->ends) (may_overlap && end.may_overlap ? overlapped : finished).push_back(end.node);
    Handle added = nullptr;
    check(cu.GraphAddKernelNode(&added, graph_.get(), finished.data(), finished.size(), &node),
          "adding a kernel to a graph");
    for (const Handle earlier : overlapped)
      check(cu.GraphAddDependencies(graph_.get(), &earlier, &added, &kProgrammaticEdge, 1), "linking a graph");
    if (is_cooperative) {
      const LaunchAttribute attribute{LaunchAttribute::Id::cooperative, {1}};
      check(cu.GraphKernelNodeSetAttribute(added, attribute.id, attribute.value), "adding a kernel to a graph");
    }
    current_->ends = {{added, may_overlap}};
    current_->nodes.push_back(added);
  }

  GpuQueue& queue_;
  std::shared_ptr<void> graph_, executable_;
  std::vector<RecordedCall> calls_;
  RecordedCall* current_ = nullptr;
  size_t updated_ = 0;
};

/// One call, launched anew at each replay.
class DirectCall final : public Recording {
 public:
  DirectCall(GpuQueue& queue, const Call& call)
      : queue_(queue),
        inputs_(call.launch.inputs.begin(), call.launch.inputs.end()),
        outputs_(call.launch.outputs.begin(), call.launch.outputs.end()),
        symbols_(call.launch.symbols.begin(), call.launch.symbols.end()),
        call_(call) {
    call_.launch.inputs = inputs_;
    call_.launch.outputs = outputs_;
    call_.launch.symbols = symbols_;
  }

  void update(size_t /*index*/, const Call& call) override {
    std::copy(call.launch.inputs.begin(), call.launch.inputs.end(), inputs_.begin());
    std::copy(call.launch.outputs.begin(), call.launch.outputs.end(), outputs_.begin());
    call_.launch.workspace = call.launch.workspace;
  }

  void replay() override {
    const GpuQueue::Stretch stretch(queue_);
    call_.kernel->launch(call_.launch);
  }

 private:
  GpuQueue& queue_;
  std::vector<void*> inputs_, outputs_;
  Ints symbols_;
  Call call_;
};

bool is_direct(const Call& call) { return dynamic_cast<const DirectKernel*>(call.kernel) != nullptr; }

/// Graphs, with direct calls between them.
class SplitRecording final : public Recording {
 public:
  SplitRecording(GpuQueue& queue, std::span<const Call> calls) {
    for (auto first = calls.begin(); first != calls.end();) {
      starts_.push_back(static_cast<size_t>(first - calls.begin()));
      if (is_direct(*first)) {
        parts_.push_back(std::make_unique<DirectCall>(queue, *first++));
        continue;
      }
      const auto end = std::find_if(first, calls.end(), is_direct);
      parts_.push_back(std::make_unique<GraphRecording>(queue, std::span(first, end)));
      first = end;
    }
  }

  void update(size_t index, const Call& call) override {
    const auto part =
        static_cast<size_t>(std::upper_bound(starts_.begin(), starts_.end(), index) - starts_.begin()) - 1;
    parts_[part]->update(index - starts_[part], call);
  }

  void replay() override {
    for (const auto& part : parts_) part->replay();
  }

 private:
  std::vector<std::unique_ptr<Recording>> parts_;
  std::vector<size_t> starts_;
};

}  // namespace

std::unique_ptr<Recording> record_graph(GpuQueue& queue, std::span<const Call> calls) {
  if (std::any_of(calls.begin(), calls.end(), is_direct)) return std::make_unique<SplitRecording>(queue, calls);
  return std::make_unique<GraphRecording>(queue, calls);
}

}  // namespace camshaft::core::cuda
