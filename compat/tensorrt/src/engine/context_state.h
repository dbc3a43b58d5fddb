// What an execution context has been given, and how that reaches the core's context.
#pragma once

#include <algorithm>

#include "camshaft/advice.h"
#include "camshaft/state.h"
#include "camshaft/transfer.h"
#include "engine/plan.h"
#include "plugins/plugin.h"

namespace camshaft::trt {

/// Failures throw. Once a shape has been seen, a run allocates nothing.
class ContextState {
 public:
  struct Slot {
    const Binding& binding;
    /// Of an input, as far as it has been given.
    Ints dims;
    void* address = nullptr;
    IOutputAllocator* allocator = nullptr;
    /// A shape tensor's values, if they were given by `setInputShapeBinding`.
    std::optional<Ints> values = {};
    /// What the core is given for an input; or for an output, the shape that it last reported.
    TensorView view = {};
    /// For an output that the core makes by updating a cache in place, that input.
    Slot* cache = nullptr;
  };

  explicit ContextState(const ICudaEngine& engine)
      : plan(engine.plan()), resources(engine), refits(plan.refits()), core(resources.make_context(plan.engine())) {
    for (const Binding& binding : plan.bindings) {
      slots.push_back({binding, binding.dims});
      has_shape_inputs_ |= binding.is_shape && binding.is_input;
    }
    const Engine engine_now = plan.engine();
    for (const StateInfo& state : engine_now.state_tensors())
      slot(state.output.c_str()).cache = &slot(state.name.c_str());
    for (const std::string& name : plan.debug_tensors) debug_states[name] = true;
  }

  const Plan& plan;
  ContextResources resources;
  /// From the caller's allocator. It outlives the core's context, which may be using it.
  std::shared_ptr<void> allocated;
  uint64_t refits;
  Context core;
  std::map<std::string, bool> debug_states;
  std::vector<Slot> slots;
  int32_t profile = 0;

  Slot& slot(const char* name) { return slots[plan.index_of(name)]; }

  static bool is_specified(const Slot& slot) {
    if (!slot.binding.is_input) return true;
    if (slot.binding.is_shape) return slot.values || slot.address != nullptr;
    return std::count(slot.dims.begin(), slot.dims.end(), -1) == 0;
  }
  bool is_specified() const {
    return std::all_of(slots.begin(), slots.end(), [](const Slot& s) { return is_specified(s); });
  }

  void set_shape(Slot& input, const Dims& dims) {
    const std::string& name = input.binding.name;
    const ShapeRange& range = plan.range(name.c_str(), profile);
    const Ints given = to_ints(dims);
    if (input.binding.is_shape) {
      if (given != input.dims) fail("\"{}\" is a shape tensor, whose own shape is {}", name, to_text(input.dims));
      return;
    }
    require_within(given, range, name, "shape");
    shapes_are_bound_ = shapes_are_bound_ && given == input.dims;
    input.dims = given;
  }

  void set_profile(int32_t index) {
    if (static_cast<size_t>(index) >= plan.ranges.size())
      fail("there is no profile {}: the engine has {}", index, plan.ranges.size());
    profile = index;
    shapes_are_bound_ = false;
  }

  /// As the caller sees it. A size that is not known yet is -1.
  Ints shape_of(Slot& slot) {
    if (slot.binding.is_input || !is_specified() || volume_is_static(slot.binding.dims)) return slot.dims;
    bind_shapes();
    return logical(slot.binding, slot.view.shape);
  }

  /// The bytes of an output, or -1 if its size is not known.
  int64_t bytes_of(const Slot& output, const Ints& stored) const {
    const auto width = static_cast<int64_t>(size_of(to_dtype(output.binding.type)));
    return volume_is_static(stored) ? volume(stored) * width : -1;
  }

  void take_bindings(int32_t batch, void* const* bindings) {
    if (bindings == nullptr) fail("the list of bindings is null");
    if (plan.max_batch > 0) {
      if (batch < 1 || batch > plan.max_batch)
        fail("the batch size is {}, but must be from 1 to {}", batch, plan.max_batch);
      shapes_are_bound_ = shapes_are_bound_ && batch == batch_;
      batch_ = batch;
    } else if (batch > 1) {
      require_explicit_items(batch);
    }
    for (size_t i = 0; i < slots.size(); ++i) {
      // Programs that bind by index read an output for shapes with getShapeBinding, and may give it device memory.
      if (!is_shape_output(slots[i])) slots[i].address = bindings[profile * slots.size() + i];
    }
  }

  /// Gives the core the inputs' shapes, and has it work out the outputs'.
  void bind_shapes() {
    if (shapes_are_bound_ && !has_shape_inputs_) return;
    for (Slot& slot : slots) {
      if (!slot.binding.is_input) continue;
      const std::string& name = slot.binding.name;
      if (!slot.binding.is_shape && !is_specified(slot))
        fail("input \"{}\" has a dynamic shape, so call set_input_shape for it first", name);
      if (slot.binding.is_shape) {
        bind_values(slot);
      } else {
        bind_shape(slot);
      }
    }
    for (Slot& slot : slots) {
      if (slot.binding.is_input || slot.binding.is_shape) continue;
      slot.view.shape = slot.cache != nullptr ? slot.cache->view.shape : core.output_shape(slot.binding.name);
    }
    shapes_are_bound_ = true;
  }

  void lend_memory(void* memory, size_t bytes) {
    memory_ = memory;
    memory_bytes_ = bytes;
    core.lend_memory(memory, bytes);
  }

  void allocate_memory(IGpuAllocator& allocator, size_t bytes) {
    void* memory =
        checked_callback("the GPU allocator", [&] { return allocator.allocateAsync(bytes, kAlignment, 0, nullptr); });
    if (memory == nullptr) fail("the GPU allocator gave no memory for {} bytes", bytes);
    allocated.reset(memory, [&allocator](void* given) { allocator.deallocateAsync(given, nullptr); });
    lend_memory(memory, bytes);
  }

  static bool is_shape_output(const Slot& slot) { return slot.binding.is_shape && !slot.binding.is_input; }

  Ints output_values(const Slot& output) {
    bind_shapes();
    Ints values;
    for (int64_t i = 0; i < volume(output.dims); ++i)
      values.push_back(core.output_shape(shape_element_name(output.binding.name, i)).at(1));
    if (!volume_is_static(values)) fail("\"{}\" is an output for shapes, but depends on data", output.binding.name);
    return values;
  }

  /// Writes the outputs for shapes that have an address.
  void write_shape_outputs() {
    for (const Slot& slot : slots) {
      if (!is_shape_output(slot) || slot.address == nullptr) continue;
      const Ints values = output_values(slot);
      if (slot.binding.type == DataType::kINT64) {
        std::copy(values.begin(), values.end(), static_cast<int64_t*>(slot.address));
      } else {
        std::copy(values.begin(), values.end(), static_cast<int32_t*>(slot.address));
      }
    }
  }

  bool& debug_state(const char* name) {
    const auto found = debug_states.find(std::string(require_text(name, "the name")));
    if (found == debug_states.end()) fail("\"{}\" is not a debug tensor. Call mark_debug on it before the build", name);
    return found->second;
  }

  void show_debug_tensors(IDebugListener& listener, cudaStream_t stream) {
    for (const auto& entry : debug_states) {
      if (!entry.second) continue;
      core.check();
      const TensorView& tensor = core.output(debug_output_name(entry.first));
      const bool succeeded = checked_callback("the debug listener", [&] {
        return listener.processDebugTensor(tensor.data, TensorLocation::kDEVICE, to_data_type(tensor.dtype),
                                           to_dims(tensor.shape), entry.first.c_str(), stream);
      });
      if (!succeeded) fail("the debug listener returned false for \"{}\"", entry.first);
    }
  }

  /// The values of an input that is a shape tensor.
  static Ints values_of(const Slot& input) {
    if (!is_specified(input)) fail("input \"{}\" is a shape tensor, and has no address yet", input.binding.name);
    Ints values = input.values.value_or(Ints());
    for (int64_t i = 0; !input.values && i < volume(input.dims); ++i) {
      const DataType type = input.binding.type;
      values.push_back(type == DataType::kINT64   ? static_cast<const int64_t*>(input.address)[i]
                       : type == DataType::kINT32 ? static_cast<const int32_t*>(input.address)[i]
                                                  : static_cast<const uint8_t*>(input.address)[i]);
    }
    return values;
  }

  /// Records the event, or else waits: an event that is never recorded counts as complete.
  void signal(cudaEvent_t event, cudaStream_t stream) {
    if (event == nullptr || plan.engine().device().id == "cpu" || !record_event(event, stream)) core.check();
  }

  void enqueue(cudaStream_t stream) {
    if (refits != plan.refits()) take_refitted_engine();
    bind_shapes();
    for (Slot& slot : slots) {
      if (slot.binding.is_shape) continue;
      if (slot.binding.is_input) {
        bind_input(slot);
      } else {
        bind_output(slot, stream);
      }
    }
    write_shape_outputs();
    core.enqueue(stream);
    for (Slot& slot : slots) {
      if (slot.allocator != nullptr) deliver(slot, stream);
    }
  }

 private:
  /// TensorRT 8's programs pass a batch size to explicit engines too. That is harmless if the inputs hold as many.
  void require_explicit_items(int32_t batch) const {
    const auto holds_batch = [&](const Slot& slot) {
      return slot.binding.is_input && !slot.dims.empty() && (slot.dims[0] >= batch || slot.dims[0] < 0);
    };
    const bool is_declared = !plan.engine().metadata().contains(kUndeclaredBatch);
    if (is_declared && std::any_of(slots.begin(), slots.end(), holds_batch)) return;
    fail(
        "the batch size is {}, but the engine has no implicit batch, and its inputs hold no such batch. Set the "
        "builder's max_batch_size, or give the inputs a batch axis and call execute_v2",
        batch);
  }

  void take_refitted_engine() {
    core.check();
    refits = plan.refits();
    core = resources.make_context(plan.engine());
    core.lend_memory(memory_, memory_bytes_);
    shapes_are_bound_ = false;
  }

  static bool volume_is_static(const Ints& dims) { return std::count(dims.begin(), dims.end(), -1) == 0; }

  void require_within(const Ints& given, const ShapeRange& range, const std::string& name,
                      std::string_view what) const {
    bool fits = given.size() == range.min.size();
    for (size_t i = 0; fits && i < given.size(); ++i)
      fits = given[i] >= range.min[i] && (given[i] <= range.max[i] || range.max[i] < 0);
    if (fits) return;
    Ints fixed = range.min;
    for (size_t i = 0; i < fixed.size(); ++i) fixed[i] = range.min[i] == range.max[i] ? fixed[i] : -1;
    std::string advice = what == "shape" ? shape_advice(fixed, given) : "";
    if (!advice.empty()) advice.insert(0, ". ");
    if (range.min == range.max)
      fail("input \"{}\" must have the {} {}, not {}{}", name, what, to_text(range.min), to_text(given), advice);
    fail("input \"{}\" cannot have the {} {}: profile {} allows from {} to {}{}", name, what, to_text(given), profile,
         to_text(range.min), to_text(range.max), advice);
  }

  /// Without the implicit batch and the padding of channels.
  Ints logical(const Binding& binding, const Ints& stored) const {
    Ints dims = binding.dims;
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i] < 0) dims[i] = stored.at(i + (plan.max_batch > 0 ? 1 : 0));
    }
    return dims;
  }

  void bind_shape(Slot& input) {
    require_within(input.dims, plan.range(input.binding.name.c_str(), profile), input.binding.name, "shape");
    // Shapes can be asked for before there are addresses, and the core reads nothing until it runs.
    input.view = {to_dtype(input.binding.type), Format::of(input.binding.format).padded(input.dims), this,
                  Memory::device};
    if (plan.max_batch > 0) input.view.shape.insert(input.view.shape.begin(), batch_);
    core.set_input(input.binding.name, input.view);
  }

  void bind_values(const Slot& input) {
    const Ints values = values_of(input);
    require_within(values, plan.range(input.binding.name.c_str(), profile), input.binding.name, "values");
    for (size_t i = 0; i < values.size(); ++i) {
      core.set_input(shape_element_name(input.binding.name, i), {DType::u8, {0, values[i]}, this, Memory::device});
    }
  }

  void bind_input(Slot& input) {
    input.view.data = input.address;
    core.set_input(input.binding.name, input.view);
  }

  void reallocate(Slot& output, int64_t bytes, cudaStream_t stream) {
    const char* name = output.binding.name.c_str();
    output.view.data = checked_callback("the output allocator", [&] {
      return output.allocator->reallocateOutputAsync(name, output.address, std::max<int64_t>(bytes, 1), kAlignment,
                                                     stream);
    });
    if (output.view.data == nullptr) fail("the allocator of output \"{}\" gave no memory for {} bytes", name, bytes);
  }

  /// TensorRT wants one address for both. With two, the output starts as a copy.
  void bind_cache(const Slot& output, int64_t bytes, cudaStream_t stream) {
    TensorView& cache = output.cache->view;
    if (cache.data != output.view.data)
      copy_on_device(plan.engine().device(), output.view.data, cache.data, bytes, stream);
    cache.data = output.view.data;
    core.set_input(output.cache->binding.name, cache);
  }

  void bind_output(Slot& output, cudaStream_t stream) {
    const int64_t bytes = bytes_of(output, output.view.shape);
    output.view.data = output.allocator != nullptr ? nullptr : output.address;
    if (output.allocator != nullptr && bytes >= 0) reallocate(output, bytes, stream);
    if (output.allocator == nullptr && output.address == nullptr && bytes != 0) {
      fail("output \"{}\" has neither an address nor an allocator", output.binding.name);
    }
    if (output.cache != nullptr) return bind_cache(output, bytes, stream);
    // TensorRT's callers give no size, and promise that there is room.
    core.set_output(output.binding.name, output.view.data, bytes >= 0 ? bytes : SIZE_MAX / 2, Memory::device);
  }

  void deliver(Slot& output, cudaStream_t stream) {
    const std::string& name = output.binding.name;
    const Ints stored = output.cache != nullptr ? output.view.shape : core.output(name).shape;
    if (output.view.data == nullptr) {
      reallocate(output, bytes_of(output, stored), stream);
      core.check();
      copy_to_device(plan.engine(), core.output(name), output.view.data);
    }
    const Dims dims = to_dims(logical(output.binding, stored));
    checked_callback("the output allocator's notify_shape", [&] { output.allocator->notifyShape(name.c_str(), dims); });
  }

  void* memory_ = nullptr;
  size_t memory_bytes_ = 0;
  int32_t batch_ = 1;
  bool has_shape_inputs_ = false, shapes_are_bound_ = false;
};

}  // namespace camshaft::trt
