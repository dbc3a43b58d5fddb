// Running a plugin as one of the core's layers.
#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

#include "plugins/plugin.h"
#include "support/bytes.h"

namespace camshaft::trt {
namespace {

constexpr const char* kKernelType = "TensorRT plugin 2";
/// In plans of release 0.1, whose settings have integers of a fixed width.
constexpr const char* kFormerKernelType = "TensorRT plugin";

/// The plugins of the builds in progress, by their settings.
class PreparedPlugins {
 public:
  static PreparedPlugins& instance() {
    static PreparedPlugins prepared;
    return prepared;
  }

  /// The entry lasts as long as the result.
  std::shared_ptr<void> add(const std::string& settings, const std::shared_ptr<Plugin>& plugin) {
    const std::lock_guard lock(mutex_);
    const auto entry = plugins_.emplace(settings, plugin);
    return {nullptr, [this, entry, plugin](void*) {
              const std::lock_guard erasing(mutex_);
              plugins_.erase(entry);
            }};
  }

  std::shared_ptr<Plugin> find(std::string_view settings) {
    const std::lock_guard lock(mutex_);
    const auto found = plugins_.find(settings);
    return found != plugins_.end() ? found->second : nullptr;
  }

 private:
  std::mutex mutex_;
  std::multimap<std::string, std::shared_ptr<Plugin>, std::less<>> plugins_;
};

void write_setup(ByteWriter& out, const PluginSetup& setup) {
  write_items(out, setup.id.name, setup.id.version, setup.id.space, setup.layer, setup.max_batch, setup.tensors.inputs);
  out.count(setup.tensors.all.size());
  for (const DynamicPluginTensorDesc& t : setup.tensors.all) {
    write_items(out, t.desc.type, t.desc.format, std::bit_cast<int32_t>(t.desc.scale));
    for (const Dims& dims : {t.desc.dims, t.min, t.max, t.opt}) write_items(out, to_ints(dims));
  }
}

PluginSetup read_setup(ByteReader& in) {
  PluginSetup setup;
  read_items(in, setup.id.name, setup.id.version, setup.id.space, setup.layer, setup.max_batch, setup.tensors.inputs);
  setup.tensors.all.resize(in.count());
  for (DynamicPluginTensorDesc& t : setup.tensors.all) {
    int32_t scale = 0;
    Ints dims, min, max, opt;
    read_items(in, t.desc.type, t.desc.format, scale, dims, min, max, opt);
    t = {{to_dims(dims), t.desc.type, t.desc.format, std::bit_cast<float>(scale)},
         to_dims(min),
         to_dims(max),
         to_dims(opt)};
  }
  return setup;
}

class PluginRunner final : public PluginKernel {
 public:
  PluginRunner(PluginSetup setup, std::shared_ptr<Plugin> plugin)
      : setup_(std::move(setup)), plugin_(std::move(plugin)), now_(setup_.tensors), addresses_(now_.all.size()) {}

  size_t workspace_bytes(const PluginCall& call) override {
    if (take_shapes(call) || !workspace_) {
      workspace_ = checked_callback("the plugin's get_workspace_size",
                                    [&] { return plugin_->workspace_bytes(now_, std::max(setup_.max_batch, 1)); });
    }
    return *workspace_;
  }

  void attach(const void* context) override { instances_[context] = attached(); }
  void detach(const void* context) noexcept override { instances_.erase(context); }

  void run(const PluginCall& call) override try {
    if (take_shapes(call)) workspace_.reset();
    // A run that the build makes has no context, and so gets an instance for itself alone.
    Instance temporary = instances_.contains(call.context) ? Instance() : attached();
    Instance& instance = temporary.plugin ? temporary : instances_.at(call.context);
    const auto same = [](const PluginTensorDesc& a, const DynamicPluginTensorDesc& b) {
      return std::equal(a.dims.d, a.dims.d + a.dims.nbDims, b.desc.dims.d);
    };
    if (!std::equal(instance.tensors.begin(), instance.tensors.end(), now_.all.begin(), now_.all.end(), same)) {
      instance.plugin->reshape(now_);
      instance.tensors = now_.plain();
    }
    for (size_t i = 0; i < addresses_.size(); ++i) addresses_[i] = view(call, i).data;
    const auto batch = static_cast<int32_t>(setup_.max_batch > 0 ? call.outputs[0].shape[0] : 1);
    const PluginTensorDesc* tensors = instance.tensors.data();
    const int32_t status = instance.plugin->enqueue(tensors, tensors + now_.inputs, batch, addresses_.data(),
                                                    addresses_.data() + now_.inputs, call);
    if (status != 0) fail("the plugin's enqueue() returned {}", status);
  } catch (const Error& error) {
    fail("layer \"{}\": {}", setup_.layer, error.what());
  }

 private:
  struct Instance {
    std::shared_ptr<Plugin> plugin;
    /// As it last saw them.
    std::vector<PluginTensorDesc> tensors;
  };

  Instance attached() const {
    const std::shared_ptr<Plugin> own =
        checked_callback("attaching the plugin to a context", [&] { return plugin_->attach(); });
    return {own ? own : plugin_, {}};
  }

  static const TensorView& view(const PluginCall& call, size_t i) {
    return i < call.inputs.size() ? call.inputs[i] : call.outputs[i - call.inputs.size()];
  }

  /// Fills in the dynamic sizes, and says whether any has changed.
  bool take_shapes(const PluginCall& call) {
    if (call.inputs.size() + call.outputs.size() != now_.all.size()) fail("the plan is damaged; build it again");
    bool changed = false;
    for (size_t i = 0; i < now_.all.size(); ++i) {
      const Dims& declared = setup_.tensors.all[i].desc.dims;
      for (int32_t axis = 0; axis < declared.nbDims; ++axis) {
        if (declared.d[axis] >= 0) continue;
        const int64_t size = view(call, i).shape.at(axis);
        changed |= std::exchange(now_.all[i].desc.dims.d[axis], size) != size;
      }
    }
    return changed;
  }

  PluginSetup setup_;
  std::shared_ptr<Plugin> plugin_;
  std::map<const void*, Instance> instances_;
  TensorDescs now_;
  std::vector<void*> addresses_;
  std::optional<size_t> workspace_;
};

template <ByteReader::Integers kIntegers>
std::unique_ptr<PluginKernel> make_runner(std::string_view settings) {
  ByteReader in(settings, kIntegers);
  PluginSetup setup = read_setup(in);
  std::shared_ptr<Plugin> plugin = PreparedPlugins::instance().find(settings);
  if (!plugin) plugin = Plugin::deserialize(setup.id, setup.layer, in.section());
  return std::make_unique<PluginRunner>(std::move(setup), std::move(plugin));
}

}  // namespace

void register_plugin_kernels() {
  register_plugin(kKernelType, make_runner<ByteReader::Integers::variable>);
  register_plugin(kFormerKernelType, make_runner<ByteReader::Integers::fixed>);
}

Values add_plugin_kernel(Lowering& lowering, const PluginSetup& setup, const std::shared_ptr<Plugin>& plugin,
                         const Values& inputs, const std::vector<PluginOutput>& outputs) {
  ByteWriter out;
  if (!lowering.is_preview()) {
    write_setup(out, setup);
    out.text(plugin->serialize());
    register_plugin_kernels();
    lowering.keep_alive.push_back(PreparedPlugins::instance().add(out.bytes(), plugin));
  }
  return add_plugin(lowering.graph, kKernelType, out.bytes(), inputs, outputs, setup.layer);
}

}  // namespace camshaft::trt
