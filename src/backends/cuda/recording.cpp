#include "backends/cuda/recording.h"

#include <vector>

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
    for (size_t i = 0; i < calls.size(); ++i) {
      current_ = &calls_[i];
      queue.divert(calls[i], *this);
    }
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
  struct RecordedCall {
    std::vector<Handle> nodes;
    ByteRange next_weights;
  };

  /// Each set of weights goes to the weighted kernel before it, since those are the kernels that prefetch.
  void find_next_weights(std::span<const Call> calls) {
    ByteRange next;
    for (size_t i = calls.size(); i-- > 0;) {
      calls_[i].next_weights = next;
      if (const auto* weighted = dynamic_cast<const WeightedKernel*>(calls[i].kernel)) {
        next = weighted->weights(calls[i].launch);
      }
    }
  }

  ByteRange next_weights() const override { return current_->next_weights; }

  void add(const KernelNode& node, unsigned cluster) override {
    if (!executable_) return append(node, cluster);
    if (updated_ == current_->nodes.size()) fail("a kernel made more launches than it had recorded");
    check(driver().GraphExecKernelNodeSetParams(executable_.get(), current_->nodes[updated_++], &node),
          "updating a graph");
  }

  void append(const KernelNode& node, unsigned cluster) {
    const Driver& cu = driver();
    const bool overlap = queue_.device().target().has_dependent_launch() && cu.GraphAddDependencies != nullptr;
    Handle added = nullptr;
    check(cu.GraphAddKernelNode(&added, graph_.get(), &last_, last_ != nullptr && !overlap ? 1 : 0, &node),
          "adding a kernel to a graph");
    if (cluster > 1) {
      const LaunchAttribute size{LaunchAttribute::Id::cluster_size, {cluster, 1, 1}};
      check(cu.GraphKernelNodeSetAttribute(added, size.id, size.value), "adding a kernel to a graph");
    }
    if (last_ != nullptr && overlap) {
      check(cu.GraphAddDependencies(graph_.get(), &last_, &added, &kProgrammaticEdge, 1), "linking a graph");
    }
    current_->nodes.push_back(last_ = added);
  }

  GpuQueue& queue_;
  std::shared_ptr<void> graph_, executable_;
  std::vector<RecordedCall> calls_;
  RecordedCall* current_ = nullptr;
  Handle last_ = nullptr;
  size_t updated_ = 0;
};

}  // namespace

std::unique_ptr<Recording> record_graph(GpuQueue& queue, std::span<const Call> calls) {
  return std::make_unique<GraphRecording>(queue, calls);
}

}  // namespace camshaft::core::cuda
