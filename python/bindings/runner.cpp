#include "runner.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace camshaft::python {
namespace {

std::optional<int> gpu_of(const Engine& engine) {
  constexpr std::string_view kPrefix = "cuda:";
  const std::string& id = engine.device().id;
  return id.starts_with(kPrefix) ? std::optional(std::stoi(id.substr(kPrefix.size()))) : std::nullopt;
}

std::string_view key_of(nb::handle key, std::string_view role) {
  Py_ssize_t size = 0;
  const char* name = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
  if (name == nullptr) {
    PyErr_Clear();
    throw Error(std::string(role) + " names must be strings, got " + nb::repr(key).c_str());
  }
  return {name, static_cast<size_t>(size)};
}

std::string names_of(const std::vector<TensorInfo>& tensors) {
  std::string names;
  for (const TensorInfo& tensor : tensors) names += (names.empty() ? "\"" : ", \"") + tensor.name + "\"";
  return names;
}

int64_t count_of(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

bool is_known(const std::vector<int64_t>& shape) { return std::find(shape.begin(), shape.end(), -1) == shape.end(); }

/// Whether the address ranges that two arrays span meet.
bool overlap(const TensorView& a, const TensorView& b) {
  const auto range = [](const TensorView& view) {
    int64_t first = 0, last = view.strides.empty() ? count_of(view.shape) - 1 : 0;
    for (size_t axis = 0; axis < view.strides.size(); ++axis) {
      const int64_t reach = view.strides[axis] * (view.shape[axis] - 1);
      first += std::min<int64_t>(reach, 0);
      last += std::max<int64_t>(reach, 0);
    }
    const auto base = reinterpret_cast<intptr_t>(view.data);
    const auto width = static_cast<int64_t>(size_of(view.dtype));
    return std::pair(base + first * width, base + (last + 1) * width);
  };
  if (a.memory != b.memory || count_of(a.shape) == 0 || count_of(b.shape) == 0) return false;
  return range(a).first < range(b).second && range(b).first < range(a).second;
}

void require_fit(const TensorView& buffer, DType dtype, const std::vector<int64_t>& shape, const Borrower& borrower) {
  if (buffer.dtype != dtype) {
    borrower.refuse("the buffer is " + std::string(name_of(buffer.dtype)) + ", expected " +
                    std::string(name_of(dtype)));
  }
  if (is_known(shape) && buffer.shape != shape) {
    borrower.refuse("the buffer has shape " + shape_text(buffer.shape) + ", expected " + shape_text(shape));
  }
  if (!buffer.strides.empty()) borrower.refuse("the buffer must be contiguous and row-major");
}

nb::dict to_dict(Outputs outputs) {
  nb::dict arrays;
  for (auto& [name, tensor] : outputs) arrays[text(name)] = to_numpy(std::move(tensor));
  return arrays;
}

/// Calls `work` without the GIL.
template <class Work>
auto unlocked(const Work& work) {
  const Interruptible unlocked;
  return work();
}

}  // namespace

BorrowedInputs::BorrowedInputs(const Engine& engine, const nb::dict& arrays, Stream stream) {
  const std::optional<int> gpu = gpu_of(engine);
  owners.reserve(arrays.size());
  for (const auto& [key, array] : arrays) {
    const std::string_view name = key_of(key, "input");
    Borrowed borrowed = borrow(array, {"input", name, gpu, stream});
    on_device = on_device || borrowed.view.memory == Memory::device;
    views.emplace(name, std::move(borrowed.view));
    owners.push_back(std::move(borrowed.owner));
  }
}

/// One call's sole use of the context. It leaves no output bound to an array that may go away.
class Runner::Turn {
 public:
  explicit Turn(Runner& runner) : runner_(runner) {
    if (runner.busy_)
      throw Error("this context is in use on another thread; give each thread its own, or use Engine.run");
    runner.busy_ = true;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    for (const TensorInfo& output : runner_.engine_.outputs()) {
      runner_.context_.set_output(output.name, nullptr, 0, Memory::host);
    }
    if (!runner_.engine_.state_tensors().empty()) runner_.context_.set_state(State(nullptr));
    runner_.busy_ = false;
  }

 private:
  Runner& runner_;
};

/// Where one output goes: to the caller's `array`, to a `fresh` one, or else to the context's own memory.
struct Runner::Result {
  const TensorInfo* info = nullptr;
  Memory memory = Memory::host;
  nb::object array;
  Borrowed buffer;
  std::optional<DeviceArray> fresh;
};

Runner::Runner(Engine engine)
    : engine_(std::move(engine)), context_(engine_.context()), pool_(std::make_shared<ResultPool>(engine_)) {}

void Runner::bind(const BorrowedInputs& inputs) {
  for (const StateInfo& tensor : engine_.state_tensors()) {
    if (inputs.views.contains(tensor.name))
      throw Error("\"" + tensor.name + "\" is state, not an input; use State.set");
  }
  for (const auto& [name, view] : inputs.views) context_.set_input(name, view);
  // An earlier call's binding must not stand in: its array may be gone.
  for (const TensorInfo& input : engine_.inputs()) {
    if (inputs.views.contains(input.name)) continue;
    throw Error("input \"" + input.name + "\" is missing; the model's inputs are " + names_of(engine_.inputs()));
  }
}

std::vector<Runner::Result> Runner::bind_results(const BorrowedInputs& inputs, const std::optional<nb::dict>& buffers,
                                                 std::optional<Stream> stream) {
  // An engine that cannot be captured may read an input to learn a shape, and only the run itself is ordered
  // after the work that makes that input.
  const bool must_run_first = inputs.on_device && !engine_.capturable();
  const auto shape_of = [&](std::string_view name) {
    return must_run_first ? std::vector<int64_t>{-1} : context_.output_shape(name);
  };
  std::vector<Result> results;
  for (const TensorInfo& info : engine_.outputs())
    results.push_back({&info, inputs.on_device ? Memory::device : Memory::host});

  for (const auto& [key, array] : buffers ? *buffers : nb::dict()) {
    const Borrower borrower{"output", key_of(key, "output"), gpu_of(engine_), stream.value_or(0), true};
    const auto result =
        std::find_if(results.begin(), results.end(), [&](auto& r) { return r.info->name == borrower.name; });
    if (result == results.end())
      borrower.refuse("no such output; the model's outputs are " + names_of(engine_.outputs()));
    Borrowed buffer = borrow(array, borrower);
    const TensorView& view = buffer.view;
    require_fit(view, result->info->dtype, shape_of(borrower.name), borrower);
    for (const auto& [name, input] : inputs.views) {
      if (overlap(view, input)) borrower.refuse("the buffer overlaps input \"" + name + "\"; use separate memory");
    }
    for (const Result& other : results) {
      if (!other.array.is_valid() || !overlap(view, other.buffer.view)) continue;
      borrower.refuse("the buffer overlaps output \"" + other.info->name + "\"; use separate memory");
    }
    context_.set_output(borrower.name, view.data, count_of(view.shape) * size_of(view.dtype), view.memory);
    *result = {result->info, view.memory, nb::borrow(array), std::move(buffer)};
  }

  for (Result& result : results) {
    if (result.array.is_valid() || result.memory == Memory::host) continue;
    const std::vector<int64_t> shape = shape_of(result.info->name);
    if (!is_known(shape)) continue;
    const Tensor& tensor = result.fresh.emplace(pool_->allocate(result.info->dtype, shape, stream)).tensor;
    context_.set_output(result.info->name, tensor.data(), tensor.bytes(), Memory::device);
  }
  return results;
}

nb::object Runner::finish(Result& result, std::optional<Stream> pending) {
  const std::string& name = result.info->name;
  if (result.array.is_valid()) {
    const std::vector<int64_t>& shape = context_.output(name).shape;
    if (shape == result.buffer.view.shape) return result.array;
    // A size that depends on data: the result is the front of the buffer.
    return result.array.attr("reshape")(-1)[nb::slice(count_of(shape))].attr("reshape")(tuple_of(shape));
  }
  if (!result.fresh) result.fresh = {unlocked([&] { return context_.copy_output(name, result.memory); })};
  DeviceArray array = std::move(*result.fresh);
  if (result.memory == Memory::host) return to_numpy(std::move(array.tensor));
  array.gpu = gpu_of(engine_).value_or(0);
  if (pending) {
    array.stream = *pending;
    array.wait = [self = shared_from_this()] { self->check(); };
  }
  return nb::cast(std::move(array));
}

nb::dict Runner::run(BorrowedInputs inputs, const std::optional<nb::dict>& buffers, std::optional<Stream> stream,
                     const State* state) {
  const Turn turn(*this);
  if (state != nullptr) context_.set_state(*state);
  if (!buffers && !stream && !inputs.on_device) return to_dict(unlocked([&] { return context_.run(inputs.views); }));

  bind(inputs);
  std::vector<Result> results = bind_results(inputs, buffers, stream);
  const bool ordered = stream || inputs.on_device ||
                       std::any_of(results.begin(), results.end(), [](auto& r) { return r.memory == Memory::device; });
  unlocked([&] {
    if (!ordered) return context_.run();
    // The arrays' makers have ordered this stream, and no other, after their own work.
    context_.enqueue(reinterpret_cast<void*>(stream.value_or(0)));  // NOLINT(performance-no-int-to-ptr)
    if (stream) return;
    context_.check();
    pool_->trim();
  });

  nb::dict arrays;
  for (Result& result : results) arrays[text(result.info->name)] = finish(result, stream);
  if (stream) {
    in_flight_ = std::move(inputs.owners);
    for (Result& result : results) in_flight_.push_back(std::move(result.buffer.owner));
  }
  return arrays;
}

void Runner::check() {
  const Turn turn(*this);
  const std::vector<nb::object> finished = std::exchange(in_flight_, {});
  unlocked([&] {
    context_.check();
    pool_->trim();
  });
}

std::vector<double> Runner::time(const nb::dict& inputs, int runs, bool by_layer) {
  const BorrowedInputs borrowed(engine_, inputs, 0);
  const Turn turn(*this);
  bind(borrowed);
  return unlocked([&] {
    if (borrowed.on_device) context_.enqueue(nullptr);  // Orders the timed runs after the inputs' makers.
    return by_layer ? context_.time_layers(runs) : context_.time(runs);
  });
}

nb::dict SharedEngine::run(const nb::dict& arrays, const State* state) {
  BorrowedInputs inputs(engine_, arrays, 0);
  if (!inputs.on_device) {
    return to_dict(
        unlocked([&] { return state != nullptr ? engine_.run(inputs.views, *state) : engine_.run(inputs.views); }));
  }

  if (idle_.empty()) idle_.push_back(std::make_shared<Runner>(engine_));
  std::shared_ptr<Runner> runner = std::move(idle_.back());
  idle_.pop_back();
  nb::dict results = runner->run(std::move(inputs), std::nullopt, std::nullopt, state);
  idle_.push_back(std::move(runner));
  return results;
}

}  // namespace camshaft::python
