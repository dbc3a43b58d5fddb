#include "runtime/plugins.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/memory.h"
#include "camshaft/plugin.h"
#include "ops/plugin.h"
#include "runtime/stream_queue.h"

namespace camshaft {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, PluginFactory, std::less<>> factories;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

void register_plugin(const std::string& type, PluginFactory factory) {
  const std::lock_guard lock(registry().mutex);
  registry().factories[type] = std::move(factory);
}

namespace core {
namespace {

PluginFactory factory_for(std::string_view type) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().factories.find(type);
  if (found == registry().factories.end() || !found->second) {
    fail("no plugin \"{}\" is registered in this process. Load its library, or call register_plugin, first", type);
  }
  return found->second;
}

class CallersKernel final : public Kernel {
 public:
  CallersKernel(std::unique_ptr<PluginKernel> kernel, const Problem& problem, Memory memory)
      : kernel_(std::move(kernel)), operands_(problem.inputs), inputs_(problem.inputs.size()) {
    operands_.insert(operands_.end(), problem.outputs.begin(), problem.outputs.end());
    for (const Operand& operand : operands_) views_.push_back({operand.dtype, Ints(operand.rank()), nullptr, memory});
  }

  size_t workspace_bytes(Symbols symbols) const override {
    const std::lock_guard lock(mutex_);
    return kernel_->workspace_bytes(shaped(symbols));
  }

  void launch(const Launch& launch) const override {
    const std::lock_guard lock(mutex_);
    PluginCall call = shaped(launch.symbols);
    for (size_t i = 0; i < views_.size(); ++i) {
      views_[i].data = i < inputs_ ? launch.inputs[i] : launch.outputs[i - inputs_];
    }
    call.workspace = launch.workspace;
    call.context = launch.queue;
    if (const auto* queue = dynamic_cast<const StreamQueue*>(launch.queue)) call.stream = queue->stream();
    kernel_->run(call);
  }

  /// The attachment lasts as long as the result.
  std::shared_ptr<void> attach(const Queue& queue) const {
    const std::lock_guard lock(mutex_);
    kernel_->attach(&queue);
    return {nullptr, [this, &queue](void*) {
              const std::lock_guard detaching(mutex_);
              kernel_->detach(&queue);
            }};
  }

 private:
  PluginCall shaped(Symbols symbols) const {
    for (size_t i = 0; i < views_.size(); ++i) {
      std::transform(operands_[i].shape.begin(), operands_[i].shape.end(), views_[i].shape.begin(),
                     [&](const Dim& size) { return size.eval(symbols); });
      views_[i].data = nullptr;
    }
    return {std::span(views_).first(inputs_), std::span(views_).subspan(inputs_)};
  }

  std::unique_ptr<PluginKernel> kernel_;
  std::vector<Operand> operands_;
  size_t inputs_;
  mutable std::mutex mutex_;
  mutable std::vector<TensorView> views_;
};

}  // namespace

std::unique_ptr<Kernel> make_plugin_kernel(const Problem& problem, const Backend& backend) {
  const ops::Plugin& op = *problem.op.as<ops::Plugin>();
  std::unique_ptr<PluginKernel> kernel = factory_for(bytes_of(op.type))(bytes_of(op.settings));
  if (!kernel) fail("the factory of the plugin \"{}\" gave no kernel", bytes_of(op.type));
  return std::make_unique<CallersKernel>(std::move(kernel), problem, backend.is_host() ? Memory::host : Memory::device);
}

std::vector<std::shared_ptr<void>> attach_plugins(const Plan& plan, const Queue& queue) {
  std::vector<std::shared_ptr<void>> attachments;
  std::set<const Kernel*> seen;
  for (const auto& profile_plan : plan.profile_plans) {
    for (const auto& block : profile_plan.layers) {
      for (const ReadyLayer& layer : block) {
        const auto* kernel = dynamic_cast<const CallersKernel*>(layer.kernel.get());
        if (kernel != nullptr && seen.insert(kernel).second) attachments.push_back(kernel->attach(queue));
      }
    }
  }
  return attachments;
}

bool has_plugin(const Block& block) {
  return std::any_of(block.layers.begin(), block.layers.end(),
                     [](const Layer& layer) { return layer.problem.op.is<ops::Plugin>(); });
}

}  // namespace core
}  // namespace camshaft
