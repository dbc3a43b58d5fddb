#include "support/harness.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "backends/reference/reference.h"
#include "base/difference.h"
#include "base/error.h"
#include "build/chains.h"
#include "build/realize.h"
#include "build/trial.h"
#include "passes/pipeline.h"
#include "runtime/input_check.h"
#include "runtime/session.h"
#include "support/kernel_sources.h"

namespace camshaft::core::test {
namespace {

std::string setting(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

/// Every buffer's bytes, on the host.
using Memories = std::map<size_t, Tensor>;

constexpr size_t kGuardBytes = 1024;
constexpr uint8_t kPoison = 0xFF;  // NaN in every floating-point type.

Tensor poison(size_t bytes) {
  Tensor tensor(DType::u8, {static_cast<int64_t>(bytes)});
  std::memset(tensor.data(), kPoison, bytes);
  return tensor;
}

/// Device memory between guard bytes.
class Guarded {
 public:
  Guarded(const Backend& backend, Queue& queue, const Tensor& contents)
      : queue_(queue), image_(poison(contents.bytes() + 2 * kGuardBytes)), memory_(backend.allocate(image_.bytes())) {
    std::memcpy(static_cast<char*>(image_.data()) + kGuardBytes, contents.data(), contents.bytes());
    queue.copy(memory_.get(), image_.data(), image_.bytes(), Queue::Direction::to_device);
  }

  void* address() const { return static_cast<char*>(memory_.get()) + kGuardBytes; }

  Tensor fetch() const {
    queue_.copy(image_.data(), memory_.get(), image_.bytes(), Queue::Direction::to_host);
    queue_.synchronize();
    const std::span<uint8_t> bytes = image_.as<uint8_t>();
    for (const std::span<uint8_t> guard : {bytes.first(kGuardBytes), bytes.last(kGuardBytes)}) {
      EXPECT_EQ(std::count(guard.begin(), guard.end(), kPoison), std::ssize(guard)) << "it wrote outside a buffer";
    }
    return Tensor::copy_of({DType::u8, {static_cast<int64_t>(bytes.size() - 2 * kGuardBytes)}, &bytes[kGuardBytes]});
  }

 private:
  Queue& queue_;
  Tensor image_;
  std::shared_ptr<void> memory_;
};

/// Runs one layer on the contents of `before`, and returns what its output buffers then hold.
Memories run_layer(const Backend& backend, const Kernel& kernel, const Layer& layer, const Memories& before,
                   Symbols symbols) {
  const std::unique_ptr<Queue> queue = backend.queue();
  const QueueScope scope(*queue);
  std::map<size_t, Guarded> buffers;
  const auto address = [&](size_t id) {
    return buffers.try_emplace(id, backend, *queue, before.at(id)).first->second.address();
  };
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  for (const size_t id : layer.inputs) inputs.push_back(kernel.packs(inputs.size()) ? nullptr : address(id));
  for (const size_t id : layer.outputs) outputs.push_back(address(id));
  if (!layer.is_empty(symbols)) {
    const Guarded workspace(backend, *queue, poison(kernel.workspace_bytes(symbols)));
    kernel.launch({inputs, outputs, symbols, workspace.address(), queue.get(), queue->fault(), 1});
    workspace.fetch();
    EXPECT_EQ(queue->fault()->layer, 0) << "it reported a bad index";
  }
  Memories after;
  for (const size_t id : layer.outputs) after[id] = buffers.at(id).fetch();
  return after;
}

/// Errors from narrow inputs show in a wide output too, since tactics may round what lies between.
double allowance(const Problem& problem, DType output) {
  double most = std::max(rounding_allowance(output), problem.allow_tf32 ? rounding_allowance(DType::f16) : 0);
  if (rounds_to_bytes(problem)) most = std::max(most, kRoundedByteAllowance);
  for (size_t i = 0; i < problem.anchor_inputs; ++i) most = std::max(most, rounding_allowance(problem.inputs[i].dtype));
  for (const Link& link : problem.links)
    most = std::max(most, 2 * allowance(link.problem, link.problem.outputs[0].dtype));
  for (const Expr* expr : {&problem.prologue, &problem.epilogue}) {
    for (const Instruction& instruction : expr->code()) {
      if (instruction.opcode == Opcode::cast || instruction.type == DType::f32)
        most = std::max(most, rounding_allowance(instruction.type));
    }
  }
  return most;
}

/// A case lowered for one back end, with what the reference makes of each layer at each set of symbols.
class Checker {
 public:
  Checker(const Case& test_case, const Backend& backend, bool runs)
      : case_(test_case),
        backend_(backend),
        runs_(runs),
        program_(lower_for({test_case.graph, test_case.allow_tf32 ? Precision::tf32 : Precision::fp32}, backend)),
        maker_(backend, std::nullopt),
        symbol_sets_(test_case.symbols) {
    for (Ints& symbols : symbol_sets_) symbols.resize(program_.symbol_count);
  }

  void check() {
    ASSERT_EQ(program_.blocks.size(), 1U) << "a case cannot have control flow";
    const std::vector<Layer>& layers = program_.blocks[0].layers;
    const auto has_tactics = [&](const Problem& problem) {
      return !backend_.tactics(problem, symbol_sets_[0]).empty();
    };
    const std::vector<Chain> chains = find_chains(program_, backend_.longest_chain(), has_tactics);
    for (size_t i = 0; i < layers.size(); ++i) {
      EXPECT_TRUE(has_tactics(layers[i].problem)) << "no tactic for " << layers[i].problem.str();
      list(layers[i], i, i + 1);
    }
    for (const Chain& chain : chains) list(chain.layer, chain.first, chain.first + chain.length);
    for (const auto& [device, architecture, implementation] : case_.expects) {
      if (!backend_.device().id.starts_with(device) || !backend_.device().architecture.starts_with(architecture))
        continue;
      EXPECT_TRUE(offered_.contains(implementation)) << implementation << " is not offered";
    }
    std::vector<KernelMaker::Order> orders;
    for (const Item& item : items_) orders.push_back({&item.layer->problem, &item.tactic});
    maker_.compile(orders, Monitor({}));
    if (runs_ && !items_.empty()) {
      for (const Ints& symbols : symbol_sets_) histories_.push_back(reference_history(symbols));
    }
    for (const Item& item : items_) {
      SCOPED_TRACE(
          fmt::format("{} on {}: {}", item.tactic.name(), backend_.device().architecture, item.layer->problem.str()));
      try {
        CodeTable code;
        runs_ ? run(item) : maker_.collect({&item.layer->problem, &item.tactic}, code);
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }

 private:
  struct Item {
    const Layer* layer;
    size_t first, end;
    Tactic tactic;
  };

  void list(const Layer& layer, size_t first, size_t end) {
    // Without a GPU, each implementation is compiled once for each op and set of outputs, which keeps CI quick.
    static std::set<std::string> compiled;
    const Problem& problem = layer.problem;
    for (const Tactic& tactic : backend_.tactics(problem, symbol_sets_[0])) {
      offered_.insert(tactic.implementation);
      if (tactic.name().find(setting("CAMSHAFT_TEST_TACTICS")) == std::string::npos) continue;
      const std::string kind = fmt::format("{} {} {} {}", tactic.implementation, problem.kind(),
                                           name_of(problem.outputs[0].dtype), problem.outputs.size());
      if (runs_ || compiled.insert(kind).second || setting("CAMSHAFT_TEST_COMPILE") == "all")
        items_.push_back({&layer, first, end, tactic});
    }
  }

  /// The buffers before each layer, and after the last.
  std::vector<Memories> reference_history(const Ints& symbols) const {
    check_guards(program_.blocks[0].guards, symbols);
    Memories memories;
    for (size_t id = 0; id < program_.buffers.size(); ++id) {
      const Buffer& buffer = program_.buffers[id];
      memories[id] = buffer.kind == Buffer::Kind::constant ? buffer.constant : poison(buffer.bytes(symbols));
      if (buffer.kind != Buffer::Kind::input) continue;
      const Ints shape = eval(program_.inputs[buffer.index].type.shape, symbols);
      const std::optional<Tensor> given = case_.input ? case_.input(buffer.index, shape) : std::nullopt;
      const double span = is_integer(buffer.dtype) ? 20 : 1;
      memories[id] = given ? convert(*given, buffer.dtype)
                           : random_tensor(buffer.dtype, shape, id + 1, is_unsigned(buffer.dtype) ? 0 : -span, span);
    }
    const std::shared_ptr<Backend> oracle = reference::make_backend();
    std::vector<Memories> history = {memories};
    for (const Layer& layer : program_.blocks[0].layers) {
      const auto kernel =
          KernelMaker(*oracle, "").make(layer, oracle->tactics(layer.problem, symbols)[0], program_, symbols);
      for (const auto& [id, contents] : run_layer(*oracle, *kernel, layer, memories, symbols)) memories[id] = contents;
      history.push_back(memories);
    }
    return history;
  }

  void run(const Item& item) const {
    const std::unique_ptr<Kernel> kernel = maker_.make(*item.layer, item.tactic, program_, symbol_sets_[0]);
    for (size_t s = 0; s < symbol_sets_.size(); ++s) {
      for (const auto& [id, actual] :
           run_layer(backend_, *kernel, *item.layer, histories_[s][item.first], symbol_sets_[s])) {
        const DType dtype = program_.buffers[id].dtype;
        Difference difference(rounds_to_bytes(item.layer->problem));
        difference.add(dtype, actual.data(), histories_[s][item.end].at(id).data(), actual.bytes() / size_of(dtype));
        const double limit = allowance(item.layer->problem, dtype);
        EXPECT_TRUE(difference.relative() <= limit && difference.worst() <= 8 * limit)
            << "at symbols " << to_string(symbol_sets_[s]) << " the relative error is " << difference.relative()
            << " (limit " << limit << "), and the worst element's " << difference.worst()
            << first_difference(dtype, actual, histories_[s][item.end].at(id), 8 * limit);
      }
    }
  }

  static std::string first_difference(DType dtype, const Tensor& actual, const Tensor& expected, double limit) {
    const Ints shape = {static_cast<int64_t>(actual.bytes() / size_of(dtype))};
    const std::vector<double> got = to_doubles({dtype, shape, actual.storage()});
    const std::vector<double> want = to_doubles({dtype, shape, expected.storage()});
    std::string text;
    size_t count = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      if (got[i] == want[i] || std::abs(got[i] - want[i]) <= limit * (std::abs(want[i]) + 0.1) ||
          (std::isnan(got[i]) && std::isnan(want[i])))
        continue;
      if (++count <= 4) text += fmt::format("; [{}] is {:g}, not {:g}", i, got[i], want[i]);
    }
    return fmt::format("{}; {} of {} differ", text, count, got.size());
  }

  const Case& case_;
  const Backend& backend_;
  bool runs_;
  Program program_;
  KernelMaker maker_;
  std::vector<Ints> symbol_sets_;
  std::vector<Item> items_;
  std::set<std::string> offered_;
  std::vector<std::vector<Memories>> histories_;
};

std::vector<Tensor> run_model(const Model& model, const std::shared_ptr<Backend>& backend,
                              const std::vector<Tensor>& inputs) {
  LoadOptions options;
  options.tune = false;
  Monitor monitor(options);
  Tuning tuning;
  Session session(realize(model, tuning, {backend, reference::make_backend()}, options, monitor));
  Bindings bindings{{}, std::vector<OutputBuffer>(model.graph.outputs().size())};
  for (const Tensor& input : inputs) {
    bindings.inputs.push_back(input.view());
    check_input(session.plan().program().inputs.at(bindings.inputs.size() - 1), input.view());
  }
  session.run(bindings);
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < bindings.outputs.size(); ++i) outputs.push_back(session.copy_output(i, Memory::host));
  return outputs;
}

}  // namespace

std::vector<Tensor> run_reference(const Graph& graph, const std::vector<Tensor>& inputs) {
  return run_model({graph, Precision::fp32, passes::names()}, reference::make_backend(), inputs);
}

std::vector<Tensor> run_on(const std::shared_ptr<Backend>& backend, const Graph& graph,
                           const std::vector<Tensor>& inputs) {
  return run_model({graph}, backend, inputs);
}

std::shared_ptr<Backend> gpu() {
  static const std::shared_ptr<Backend> backend = cuda::devices().empty() ? nullptr : cuda::make_backend(0);
  return backend;
}

void check_all_tactics(const Case& test_case) {
  if (const std::string folder = setting("CAMSHAFT_TEST_SOURCES"); !folder.empty())
    return write_kernel_sources(test_case, folder);
  const std::string backends = setting("CAMSHAFT_TEST_BACKENDS", "cpu,cuda");
  if (backends.find("cpu") != std::string::npos) {
    for (const std::string& set : cpu::instruction_sets()) Checker(test_case, *cpu::make_backend(0, set), true).check();
  }
  if (backends.find("cuda") == std::string::npos) return;
  static const std::shared_ptr<Backend> backend = gpu() ? gpu() : cuda::make_compile_only_backend(90);
  Checker(test_case, *backend, gpu() != nullptr).check();
}

}  // namespace camshaft::core::test
