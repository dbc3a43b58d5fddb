// Plugins of C++ used from Python, and plugins of Python used by the library. For those, camshaft.trt._plugins gives
// both generations one form, which is adapted here as an IPluginV2DynamicExt.
#include <algorithm>
#include <cstring>
#include <deque>

#include "bindings.h"

namespace camshaft::trt::python {
namespace {

/// Fields given by Python as (name, address, type, length). It keeps the data alive.
class Fields {
 public:
  explicit Fields(nb::handle given) {
    for (const nb::handle f : given) {
      fields_.emplace_back(names_.emplace_back(nb::cast<const char*>(f[0])).c_str(), nb::cast<Address>(f[1]).value,
                           nb::cast<PluginFieldType>(f[2]), nb::cast<int32_t>(f[3]));
    }
    collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
  }
  const PluginFieldCollection* get() const { return &collection_; }

 private:
  std::deque<std::string> names_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_{};
};

nb::list list_of(const PluginFieldCollection* fields) {
  nb::list list;
  for (int32_t i = 0; fields != nullptr && i < fields->nbFields; ++i) {
    const PluginField& f = fields->fields[i];
    list.append(nb::make_tuple(f.name, Address{const_cast<void*>(f.data)}, f.type, f.length));
  }
  return list;
}

nb::object item(DataType type) { return nb::cast(type); }
nb::object item(const void* address) { return nb::cast(Address{const_cast<void*>(address)}); }
nb::object item(const PluginTensorDesc& d) { return helper("PluginTensorDesc")(d.dims, d.type, d.format, d.scale); }
nb::object item(const DynamicPluginTensorDesc& d) {
  return helper("DynamicPluginTensorDesc")(item(d.desc), d.min, d.max, d.opt);
}
nb::object item(const DimsExprs& shape) {
  nb::list sizes;
  for (int32_t i = 0; i < shape.nbDims; ++i) sizes.append(nb::cast(shape.d[i], nb::rv_policy::reference));
  return helper("DimsExprs")(sizes);
}

template <class Item>
nb::list items(const Item* first, int32_t count) {
  nb::list list;
  for (int32_t i = 0; i < count; ++i) list.append(item(first[i]));
  return list;
}

std::string text_of(nb::handle object, const char* attribute) { return nb::str(object.attr(attribute)).c_str(); }

class PythonPlugin final : public IPluginV2DynamicExt, public ITakesShapeInputs, public Callback {
 public:
  explicit PythonPlugin(const nb::object& bridge)
      : Callback(bridge),
        name_(text_of(bridge, "name")),
        version_(text_of(bridge, "version")),
        space_(text_of(bridge, "namespace")),
        outputs_(nb::cast<int32_t>(bridge.attr("num_outputs"))) {
    bridge.inc_ref();
  }

  const char* getPluginType() const noexcept override { return name_.c_str(); }
  const char* getPluginVersion() const noexcept override { return version_.c_str(); }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  void setPluginNamespace(const char* name) noexcept override { space_ = name; }
  int32_t getNbOutputs() const noexcept override { return outputs_; }
  int32_t initialize() noexcept override {
    return failed_ ? 1 : attempt(1, [&] {
      const nb::object status = method("initialize")();
      return status.is_none() ? 0 : nb::cast<int32_t>(status);
    });
  }
  void terminate() noexcept override {
    attempt([&] { method("terminate")(); });
  }

  void destroy() noexcept override {
    attempt([&] { nb::steal(target()).attr("destroy")(); });
    delete this;
  }
  IPluginV2DynamicExt* clone() const noexcept override {
    return attempt<PythonPlugin*>(nullptr, [&] { return new PythonPlugin(method("clone")()); });
  }
  void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator* allocator) noexcept override {
    failed_ |= !attempt([&] {
      const bool is_pythons = dynamic_cast<Callback*>(allocator) != nullptr;
      method("attach")(is_pythons ? target_of(allocator) : nb::cast(allocator, nb::rv_policy::reference));
    });
  }

  void detachFromContext() noexcept override {
    attempt([&] { method("detach")(); });
  }

  size_t getSerializationSize() const noexcept override {
    return attempt<size_t>(SIZE_MAX, [&] {
      const Buffer buffer(method("serialize")());
      return bytes_.assign(static_cast<const char*>(buffer.data()), buffer.size()).size();
    });
  }
  void serialize(void* buffer) const noexcept override { std::memcpy(buffer, bytes_.data(), bytes_.size()); }

  DataType getOutputDataType(int32_t index, const DataType* in, int32_t count) const noexcept override {
    // No tensor can be of the type that stands for failure, so the build stops.
    return attempt(DataType::kE8M0, [&] { return nb::cast<DataType>(method("output_type")(index, items(in, count))); });
  }
  DimsExprs getOutputDimensions(int32_t index, const DimsExprs* in, int32_t count,
                                IExprBuilder& builder) noexcept override {
    return getOutputShape(index, in, count, nullptr, 0, builder);
  }
  DimsExprs getOutputShape(int32_t index, const DimsExprs* in, int32_t count, const DimsExprs* values,
                           int32_t value_count, IExprBuilder& builder) noexcept override {
    return attempt(DimsExprs{-1, {}}, [&] {
      DimsExprs shape{};
      for (const nb::handle size : method("output_shape")(index, items(in, count), items(values, value_count),
                                                          nb::cast(builder, nb::rv_policy::reference))) {
        if (shape.nbDims == Dims::MAX_DIMS) throw nb::value_error("an output may have at most 8 dimensions");
        shape.d[shape.nbDims++] = nb::cast<const IDimensionExpr*>(size);
      }
      return shape;
    });
  }
  bool supportsFormatCombination(int32_t position, const PluginTensorDesc* all, int32_t in,
                                 int32_t out) noexcept override {
    return attempt(
        false, [&] { return static_cast<bool>(nb::bool_(method("supports")(position, items(all, in + out), in))); });
  }
  void configurePlugin(const DynamicPluginTensorDesc* in, int32_t inputs, const DynamicPluginTensorDesc* out,
                       int32_t outputs) noexcept override {
    inputs_ = inputs;
    failed_ |= !attempt([&] { method("configure")(items(in, inputs), items(out, outputs)); });
  }
  size_t getWorkspaceSize(const PluginTensorDesc* in, int32_t inputs, const PluginTensorDesc* out,
                          int32_t outputs) const noexcept override {
    return attempt<size_t>(
        0, [&] { return nb::cast<size_t>(method("workspace")(items(in, inputs), items(out, outputs))); });
  }
  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, const void* const* in_data,
                  void* const* out_data, void* workspace, cudaStream_t stream) noexcept override {
    return failed_ ? 1 : attempt(1, [&] {
      method("enqueue")(items(in, inputs_), items(out, outputs_), items(in_data, inputs_), items(out_data, outputs_),
                        Address{workspace}, Address{stream});
      return 0;
    });
  }

 private:
  std::string name_, version_, space_;
  mutable std::string bytes_;
  int32_t inputs_ = 0, outputs_;
  bool failed_ = false;
};

/// It is never freed, since the registry may be asked for it until the process ends.
class PythonCreator final : public IPluginCreator, public Callback {
 public:
  PythonCreator(const nb::object& bridge, const char* space)
      : Callback(bridge),
        name_(text_of(bridge, "name")),
        version_(text_of(bridge, "version")),
        space_(space),
        fields_(bridge.attr("fields")) {
    bridge.inc_ref();
  }

  const char* getPluginName() const noexcept override { return name_.c_str(); }
  const char* getPluginVersion() const noexcept override { return version_.c_str(); }
  const char* getPluginNamespace() const noexcept override { return space_.c_str(); }
  void setPluginNamespace(const char* name) noexcept override { space_ = name; }
  const PluginFieldCollection* getFieldNames() noexcept override { return fields_.get(); }
  IPluginV2* createPlugin(const char* name, const PluginFieldCollection* fields) noexcept override {
    return attempt<PythonPlugin*>(nullptr, [&] { return new PythonPlugin(method("create")(name, list_of(fields))); });
  }
  IPluginV2* deserializePlugin(const char* name, const void* data, size_t size) noexcept override {
    return attempt<PythonPlugin*>(nullptr,
                                  [&] { return new PythonPlugin(method("deserialize")(name, nb::bytes(data, size))); });
  }

 private:
  std::string name_, version_, space_;
  Fields fields_;
};

/// One of the two.
struct NativePlugin {
  std::shared_ptr<IPluginV2> v2;
  std::shared_ptr<IPluginV3> v3;
};

nb::object own(IPluginV2* plugin) {
  return plugin != nullptr ? nb::cast(NativePlugin{{plugin, [](IPluginV2* p) { p->destroy(); }}, {}}) : nb::none();
}

using Creator = IPluginCreatorInterface;

/// The bridge of a creator that is Python's, else a handle to the C++ one.
nb::object expose(Creator* creator) {
  if (const auto* callback = dynamic_cast<Callback*>(creator)) return nb::borrow(callback->target());
  return nb::cast(creator, nb::rv_policy::reference);
}

nb::object create(Creator& creator, const char* name, nb::handle given, TensorRTPhase phase) {
  const Fields fields(given);
  if (auto* v2 = dynamic_cast<IPluginCreator*>(&creator)) return own(v2->createPlugin(name, fields.get()));
  IPluginV3* plugin = dynamic_cast<IPluginCreatorV3One&>(creator).createPlugin(name, fields.get(), phase);
  return plugin != nullptr ? nb::cast(NativePlugin{{}, std::shared_ptr<IPluginV3>(plugin)}) : nb::none();
}

ILayer* add_plugin(INetworkDefinition& network, nb::handle inputs, nb::handle shape_inputs, nb::handle plugin) {
  const nb::object native =
      nb::isinstance<NativePlugin>(plugin) ? nb::borrow(plugin) : own(new PythonPlugin(nb::borrow(plugin)));
  const auto& [v2, v3] = nb::cast<const NativePlugin&>(native);
  const std::vector<ITensor*> data = tensors_in(inputs), shapes = tensors_in(shape_inputs);
  const auto count = static_cast<int32_t>(data.size());
  if (v3) return network.addPluginV3(data.data(), count, shapes.data(), static_cast<int32_t>(shapes.size()), *v3);
  return network.addPluginV2(data.data(), count, *v2, shapes.data(), static_cast<int32_t>(shapes.size()));
}

/// The bridge of a layer's plugin that is Python's, else a handle to the layer's own C++ one.
nb::object plugin_of(ILayer& layer) {
  const auto leave = [](void*) {};
  if (auto* v3 = dynamic_cast<IPluginV3Layer*>(&layer)) return nb::cast(NativePlugin{{}, {&v3->getPlugin(), leave}});
  auto* v2 = dynamic_cast<IPluginV2Layer*>(&layer);
  if (v2 == nullptr) throw nb::attribute_error("the layer is of another type");
  if (const auto* callback = dynamic_cast<Callback*>(&v2->getPlugin())) return nb::borrow(callback->target());
  return nb::cast(NativePlugin{{&v2->getPlugin(), leave}, {}});
}

IPluginV2& second_generation(const NativePlugin& plugin) {
  if (!plugin.v2) throw nb::attribute_error("only a plugin of the second generation has this attribute");
  return *plugin.v2;
}

}  // namespace

void bind_plugins(nb::module_& module) {
  nb::class_<IGpuAllocator>(module, "NativeAllocator")
      .def("allocate", [](IGpuAllocator& a, uint64_t size, uint64_t alignment,
                          AllocatorFlags flags) { return Address{a.allocate(size, alignment, flags)}; })
      .def("deallocate", [](IGpuAllocator& a, Address memory) { return a.deallocate(memory.value); });
  nb::class_<IDimensionExpr>(module, "IDimensionExpr")
      .def("is_size_tensor", &IDimensionExpr::isSizeTensor)
      .def("is_constant", &IDimensionExpr::isConstant)
      .def("get_constant_value", &IDimensionExpr::getConstantValue);
  nb::class_<IExprBuilder>(module, "IExprBuilder")
      .def("declare_size_tensor", &IExprBuilder::declareSizeTensor, nb::rv_policy::reference)
      .def("constant", &IExprBuilder::constant, nb::rv_policy::reference)
      .def("operation", &IExprBuilder::operation, nb::rv_policy::reference);
  nb::class_<NativePlugin>(module, "NativePlugin", nb::dynamic_attr())
      .def_prop_ro("plugin_type", [](NativePlugin& p) { return second_generation(p).getPluginType(); })
      .def_prop_ro("plugin_version", [](NativePlugin& p) { return second_generation(p).getPluginVersion(); })
      .def_prop_rw(
          "plugin_namespace", [](NativePlugin& p) { return second_generation(p).getPluginNamespace(); },
          [](NativePlugin& p, const char* name) { second_generation(p).setPluginNamespace(name); })
      .def_prop_ro("num_outputs", [](NativePlugin& p) { return second_generation(p).getNbOutputs(); })
      .def_prop_ro("tensorrt_version", [](NativePlugin& p) { return second_generation(p).getTensorRTVersion(); })
      .def_prop_ro("serialization_size", [](NativePlugin& p) { return second_generation(p).getSerializationSize(); })
      .def("clone",
           [](NativePlugin& p) {
             return p.v2 ? own(p.v2->clone()) : nb::cast(NativePlugin{{}, std::shared_ptr<IPluginV3>(p.v3->clone())});
           })
      .def("serialize", [](NativePlugin& p) {
        std::string bytes(second_generation(p).getSerializationSize(), '\0');
        p.v2->serialize(bytes.data());
        return nb::bytes(bytes.data(), bytes.size());
      });
  nb::class_<Creator>(module, "NativeCreator")
      .def("describe",
           [](Creator& c) {
             return nb::make_tuple(c.getPluginName(), c.getPluginVersion(), c.getPluginNamespace(),
                                   list_of(c.getFieldNames()), dynamic_cast<IPluginCreator*>(&c) != nullptr);
           })
      .def("create", create)
      .def("deserialize", [](Creator& c, const char* name, nb::handle bytes) {
        const Buffer buffer(bytes);
        return own(dynamic_cast<IPluginCreator&>(c).deserializePlugin(name, buffer.data(), buffer.size()));
      });
  module.def("add_plugin", add_plugin, nb::rv_policy::reference, nb::keep_alive<0, 1>());
  module.def("uses_host", [] { return !IBuilder(*getLogger()).platformHasFastFp16(); });
  module.def("plugin_of", plugin_of);
  module.def("deregister_library", [](Address library) { getPluginRegistry()->deregisterLibrary(library.value); });
  module.def("init_plugins", [](const char* space) { return initLibNvInferPlugins(nullptr, space); });
  module.def("load_library", [](const char* path) { return Address{getPluginRegistry()->loadLibrary(path)}; });
  module.def("find_creator", [](const char* name, const char* version, const char* space) {
    return expose(getPluginRegistry()->getCreator(name, version, space));
  });
  module.def("register_creator", [](const nb::object& bridge, const char* space) {
    return getPluginRegistry()->registerCreator(*new PythonCreator(bridge, space), space);
  });
  module.def("deregister_creator", [](nb::handle exposed) {
    int32_t count = 0;
    Creator* const* all = getPluginRegistry()->getAllCreators(&count);
    const auto* found = std::find_if(all, all + count, [&](Creator* c) { return expose(c).is(exposed); });
    return found != all + count && getPluginRegistry()->deregisterCreator(**found);
  });
  module.def("all_creators", [] {
    int32_t count = 0;
    Creator* const* all = getPluginRegistry()->getAllCreators(&count);
    nb::list list;
    for (int32_t i = 0; i < count; ++i) list.append(expose(all[i]));
    return list;
  });
}

}  // namespace camshaft::trt::python
