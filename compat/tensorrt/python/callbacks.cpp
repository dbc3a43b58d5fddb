#include "bindings.h"

namespace camshaft::trt::python {
namespace {

class Logger final : public ILogger, public Callback {
 public:
  using Callback::Callback;
  void log(Severity severity, const char* message) noexcept override {
    attempt([&] {
      const auto size = static_cast<Py_ssize_t>(std::char_traits<char>::length(message));
      method("log")(severity, nb::steal(PyUnicode_DecodeUTF8(message, size, "replace")));
    });
  }
};

/// The library only reports to it, so the other calls are for Python's own use.
class Recorder final : public IErrorRecorder, public Callback {
 public:
  using Callback::Callback;
  bool reportError(ErrorCode code, ErrorDesc description) noexcept override {
    return attempt(false, [&] { return static_cast<bool>(nb::bool_(method("report_error")(code, description))); });
  }
  int32_t getNbErrors() const noexcept override { return 0; }
  ErrorCode getErrorCode(int32_t) const noexcept override { return ErrorCode::kUNSPECIFIED_ERROR; }
  ErrorDesc getErrorDesc(int32_t) const noexcept override { return ""; }
  bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override {}
  RefCount incRefCount() noexcept override { return 1; }
  RefCount decRefCount() noexcept override { return 1; }
};

class Profiler final : public IProfiler, public Callback {
 public:
  using Callback::Callback;
  void reportLayerTime(const char* layer, float milliseconds) noexcept override {
    attempt([&] { method("report_layer_time")(layer, milliseconds); });
  }
};

class Monitor final : public IProgressMonitor, public Callback {
 public:
  using Callback::Callback;
  void phaseStart(const char* phase, const char* parent, int32_t steps) noexcept override {
    attempt([&] { method("phase_start")(phase, parent, steps); });
  }
  bool stepComplete(const char* phase, int32_t step) noexcept override {
    return attempt(false, [&] { return static_cast<bool>(nb::bool_(method("step_complete")(phase, step))); });
  }
  void phaseFinish(const char* phase) noexcept override {
    attempt([&] { method("phase_finish")(phase); });
  }
};

class Allocator final : public IOutputAllocator, public Callback {
 public:
  using Callback::Callback;
  void* reallocateOutputAsync(const char* name, void* current, uint64_t size, uint64_t alignment,
                              cudaStream_t stream) noexcept override {
    return attempt<void*>(nullptr, [&] {
      return nb::cast<Address>(
                 method("reallocate_output_async")(name, Address{current}, size, alignment, Address{stream}))
          .value;
    });
  }
  void notifyShape(const char* name, const Dims& dims) noexcept override {
    attempt([&] { method("notify_shape")(name, dims); });
  }
};

class GpuAllocator final : public IGpuAllocator, public Callback {
 public:
  using Callback::Callback;
  void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept override {
    return allocateAsync(size, alignment, flags, nullptr);
  }
  bool deallocate(void* memory) noexcept override { return deallocateAsync(memory, nullptr); }
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t stream) noexcept override {
    return attempt<void*>(nullptr, [&] {
      return nb::cast<Address>(method("allocate_async")(size, alignment, flags, Address{stream})).value;
    });
  }
  bool deallocateAsync(void* memory, cudaStream_t stream) noexcept override {
    return attempt([&] { method("deallocate_async")(Address{memory}, Address{stream}); });
  }
};

class Listener final : public IDebugListener, public Callback {
 public:
  using Callback::Callback;
  bool processDebugTensor(const void* data, TensorLocation location, DataType type, const Dims& shape, const char* name,
                          cudaStream_t stream) override {
    return attempt([&] {
      method("process_debug_tensor")(Address{const_cast<void*>(data)}, location, type, shape, name, Address{stream});
    });
  }
};

class Selector final : public IAlgorithmSelector, public Callback {
 public:
  using Callback::Callback;
  int32_t selectAlgorithms(const IAlgorithmContext& context, const IAlgorithm* const* choices, int32_t count,
                           int32_t* selection) noexcept override {
    return attempt(-1, [&] {
      int32_t chosen = 0;
      for (const nb::handle index :
           method("select_algorithms")(nb::cast(context, nb::rv_policy::copy), copies(choices, count))) {
        if (chosen == count) throw nb::value_error("select_algorithms gave more indices than there are choices");
        selection[chosen++] = nb::cast<int32_t>(index);
      }
      return chosen;
    });
  }
  void reportAlgorithms(const IAlgorithmContext* const* contexts, const IAlgorithm* const* choices,
                        int32_t count) noexcept override {
    attempt([&] { method("report_algorithms")(copies(contexts, count), copies(choices, count)); });
  }

 private:
  /// Callers keep what they are given.
  template <class Item>
  static nb::list copies(const Item* const* items, int32_t count) {
    nb::list list;
    for (int32_t i = 0; i < count; ++i) list.append(nb::cast(*items[i], nb::rv_policy::copy));
    return list;
  }
};

class Calibrator final : public IInt8Calibrator, public Callback {
 public:
  using Callback::Callback;
  int32_t getBatchSize() const noexcept override {
    return attempt(1, [&] { return nb::cast<int32_t>(method("get_batch_size")()); });
  }
  bool getBatch(void* bindings[], const char* names[], int32_t count) noexcept override {
    return attempt(false, [&] {
      nb::list wanted;
      for (int32_t i = 0; i < count; ++i) wanted.append(names[i]);
      const nb::object batch = helper("next_batch")(target(), wanted);
      if (nb::len(batch) == 0) return false;
      for (int32_t i = 0; i < count; ++i) bindings[i] = nb::cast<Address>(batch[i]).value;
      return true;
    });
  }
  const void* readCalibrationCache(size_t& length) noexcept override {
    cache_ = attempt(std::string(), [&] {
      const nb::object bytes = method("read_calibration_cache")();
      if (bytes.is_none()) return std::string();
      const Buffer buffer(bytes);
      return std::string(static_cast<const char*>(buffer.data()), buffer.size());
    });
    length = cache_.size();
    return cache_.empty() ? nullptr : cache_.data();
  }
  void writeCalibrationCache(const void* cache, size_t length) noexcept override {
    attempt([&] {
      const nb::object view = nb::steal(PyMemoryView_FromObject(nb::bytes(cache, length).ptr()));
      method("write_calibration_cache")(view);
    });
  }
  CalibrationAlgoType getAlgorithm() noexcept override {
    return attempt(CalibrationAlgoType::kENTROPY_CALIBRATION_2,
                   [&] { return nb::cast<CalibrationAlgoType>(method("get_algorithm")()); });
  }

 private:
  std::string cache_;
};

template <class Adapter>
Adapter& keep_for_good(nb::handle target) {
  static auto& known = *new std::map<PyObject*, Adapter>();
  const auto [entry, is_new] = known.try_emplace(target.ptr(), target);
  if (is_new) target.inc_ref();
  return entry->second;
}

template <class Adapter>
Adapter* keep(nb::handle owner, const std::string& role, nb::handle target) {
  Adapter* adapter = target.is_none() ? nullptr : new Adapter(target);
  nb::object kept = nb::none();
  if (adapter != nullptr)
    kept = nb::make_tuple(target, nb::capsule(adapter, [](void* p) noexcept { delete static_cast<Adapter*>(p); }));
  nb::setattr(owner, ("_" + role).c_str(), kept);
  return adapter;
}

}  // namespace

void Callback::print_failure() const noexcept {
  try {
    throw;
  } catch (nb::python_error& error) {
    noteCallbackFailure(nb::repr(error.value()).c_str());
    error.restore();
  } catch (const std::exception& error) {
    noteCallbackFailure("its result is not of the type that TensorRT's interface asks for");
    PyErr_Format(PyExc_TypeError, "a callback's result is not what TensorRT's interface asks for: %s", error.what());
  }
  PyErr_WriteUnraisable(target_.ptr());
}

ILogger& logger_for(nb::handle logger) {
  if (!nb::hasattr(logger, "log")) throw nb::type_error("expected a Logger, or an ILogger of your own");
  return keep_for_good<Logger>(logger);
}

IErrorRecorder* recorder_for(nb::handle recorder) {
  return recorder.is_none() ? nullptr : &keep_for_good<Recorder>(recorder);
}

IGpuAllocator* gpu_allocator_for(nb::handle allocator) {
  return allocator.is_none() ? nullptr : &keep_for_good<GpuAllocator>(allocator);
}

IDebugListener* listener_for(nb::handle owner, nb::handle target) { return keep<Listener>(owner, "listener", target); }
IProfiler* profiler_for(nb::handle owner, nb::handle target) { return keep<Profiler>(owner, "profiler", target); }
IProgressMonitor* monitor_for(nb::handle owner, nb::handle target) { return keep<Monitor>(owner, "monitor", target); }
IAlgorithmSelector* selector_for(nb::handle owner, nb::handle target) {
  return keep<Selector>(owner, "selector", target);
}
IInt8Calibrator* calibrator_for(nb::handle owner, nb::handle target) {
  return keep<Calibrator>(owner, "calibrator", target);
}

IOutputAllocator* allocator_for(nb::handle owner, const char* output, nb::handle target) {
  return keep<Allocator>(owner, std::string("allocator of ") + output, target);
}

}  // namespace camshaft::trt::python
