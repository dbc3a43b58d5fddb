#include "support/harness.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <future>
#include <map>
#include <set>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "backends/reference/reference.h"
#include "base/difference.h"
#include "base/error.h"
#include "compiler/compile_plan.h"
#include "compiler/tune/chains.h"
#include "compiler/tune/layer_benchmark.h"
#include "ops/conv.h"
#include "ops/flex_attention.h"
#include "ops/matmul.h"
#include "ops/quantized_matmul.h"
#include "passes/pipeline.h"
#include "runtime/input_check.h"
#include "runtime/session.h"
#include "support/bad_values.h"
#include "support/kernel_sources.h"
#include "support/layer_runs.h"

namespace camshaft::core::test {
namespace {

std::string setting(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

bool rounds_activations(const Problem& problem) {
  const auto* product = problem.op.as<ops::QuantizedMatMul>();
  return product != nullptr && product->activation_bits != 0;
}

/// Errors from narrow inputs show in a wide output too, since tactics may round what lies between.
double allowance(const Problem& problem, DType output) {
  double most = std::max(rounding_allowance(output), problem.allow_tf32 ? rounding_allowance(DType::f16) : 0);
  if (rounds_to_bytes(problem)) most = std::max(most, kRoundedByteAllowance);
  if (rounds_activations(problem)) most = std::max(most, rounding_allowance(DType::f16));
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

/// Attention kernels may skip hidden values, where the reference multiplies them by zero.
bool may_drop_bad_values(const Problem& problem) {
  const auto* attention = problem.op.as<ops::Attention>();
  return problem.op.is<ops::FlexAttention>() ||
         (attention != nullptr && (attention->causal || attention->zero_masked_rows || attention->window > 0)) ||
         std::any_of(problem.links.begin(), problem.links.end(),
                     [](const Link& link) { return may_drop_bad_values(link.problem); });
}

/// A case lowered for one back end, with what the reference makes of each layer at each set of symbols.
class Checker {
 public:
  Checker(const Case& test_case, const Backend& backend, Oracle& oracle, bool runs)
      : case_(test_case),
        oracle_(oracle),
        backend_(backend),
        runs_(runs),
        program_(lower_for({test_case.graph, test_case.allow_tf32 ? Precision::tf32 : Precision::fp32}, backend)),
        maker_(backend, std::nullopt),
        symbol_sets_(test_case.symbols) {
    for (Ints& symbols : symbol_sets_) symbols.resize(program_.symbol_count);
    // Judging bad values takes several passes over each result, for every tactic. That is minutes for a large case.
    constexpr int64_t kMostSpoiled = 4 << 20;
    const auto is_large = [&](const Buffer& buffer) {
      return !buffer.elements.is_static() && buffer.elements.eval(symbol_sets_[0]) > kMostSpoiled;
    };
    if (symbol_sets_.size() > 1 && std::ranges::any_of(program_.buffers, is_large)) spoiled_set_ = 1;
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
      if (setting("CAMSHAFT_TEST_VALUES") != "ordinary") spoil_all();
    }
    for (const Item& item : items_) {
      SCOPED_TRACE(
          fmt::format("{} on {}: {}", item.tactic.name(), backend_.device().architecture, item.layer->problem.str()));
      try {
        CodeTable code;
        if (runs_) {
          run(item);
        } else {
          maker_.collect({&item.layer->problem, &item.tactic}, code);
        }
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

  /// The buffers around some layers whose inputs hold bad values, for each of `kBadValues`.
  struct Spoiled {
    std::vector<Memories> before, after;
    std::map<size_t, Reach> reaches;  ///< By output buffer.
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
    std::vector<Memories> history = {memories};
    for (const Layer& layer : program_.blocks[0].layers)
      history.push_back(oracle_.after(program_, layer, history.back(), symbols));
    return history;
  }

  void spoil_all() {
    std::map<std::pair<size_t, size_t>, std::future<Spoiled>> pending;
    for (const Item& item : items_) {
      std::future<Spoiled>& result = pending[{item.first, item.end}];
      if (!result.valid()) result = std::async(std::launch::async, [this, &item] { return spoil(item); });
    }
    for (auto& [layers, result] : pending) spoiled_[layers] = result.get();
  }

  /// It is empty for a layer that reads no floats but weights.
  Spoiled spoil(const Item& item) const {
    std::set<size_t> floats;
    for (const size_t id : item.layer->inputs) {
      const Buffer& buffer = program_.buffers[id];
      if (buffer.kind != Buffer::Kind::constant && is_float(buffer.dtype)) floats.insert(id);
    }
    // A bad tap may or may not be multiplied by the padding.
    for (const Layer& layer : std::span(program_.blocks[0].layers).subspan(item.first, item.end - item.first)) {
      if (layer.problem.op.is<ops::Conv>() || layer.problem.op.is<ops::ConvTranspose>()) floats.erase(layer.inputs[1]);
    }
    Spoiled result;
    if (floats.empty()) return result;
    for (const BadValue value : kBadValues) {
      Memories& memories = result.before.emplace_back(histories_[spoiled_set_][item.first]);
      for (const size_t id : floats)
        memories[id] = with_bad_values(memories[id], program_.buffers[id].dtype, value, id);
    }
    const auto refer = [&](Memories memories) {
      for (size_t i = item.first; i < item.end; ++i)
        memories = oracle_.after(program_, program_.blocks[0].layers[i], memories, symbol_sets_[spoiled_set_]);
      return memories;
    };
    std::vector<std::future<Memories>> pending;
    for (const Memories& before : result.before) pending.push_back(std::async(std::launch::async, refer, before));
    try {
      for (std::future<Memories>& after : pending) result.after.push_back(after.get());
    } catch (const Error&) {
      return {};  // The floats became indices, which are now out of range.
    }
    for (const size_t id : item.layer->outputs) {
      std::vector<Tensor> outputs;
      for (const Memories& after : result.after) outputs.push_back(after.at(id));
      result.reaches.try_emplace(id, program_.buffers[id].dtype, histories_[spoiled_set_][item.end].at(id), outputs);
    }
    return result;
  }

  /// How many of a layer's last rows need not be computed, and how many rows it has.
  static std::pair<int64_t, int64_t> padding_of(const Layer& layer, const Memories& before, const Ints& symbols) {
    const Problem& first = layer.problem.links.empty() ? layer.problem : layer.problem.links[0].problem;
    const auto integers = [&](size_t input) {
      return static_cast<const int32_t*>(before.at(layer.inputs[input]).data()) +
             first.inputs[input].offset.eval(symbols);
    };
    const Ints shape = eval(first.outputs[0].shape, symbols);
    if (first.padding_input >= 0)
      return {*integers(first.padding_input), *std::ranges::find_if(shape, [](int64_t size) { return size != 1; })};
    const auto* flex = first.op.as<ops::FlexAttention>();
    if (flex == nullptr || !flex->packs_queries) return {0, 1};
    using ops::Segment;
    const int32_t* last = integers(flex->inputs().segments) + (flex->packed[0].eval(symbols) - 1) * Segment::kFields;
    const int64_t live = shape[2] - last[Segment::kShift] - last[Segment::kDroppedAfter];
    return {std::max<int64_t>(shape[2] - round_up(live, Segment::kRowTile), 0), shape[2]};
  }

  /// Runs a layer, and takes the rows of padding in its results from `expected`.
  auto results(const Layer& layer, const Kernel& kernel, const Memories& before, const Memories& expected,
               const Ints& symbols) const {
    auto actual = run_layer(backend_, kernel, layer, before, symbols);
    const auto [padding, rows] = padding_of(layer, before, symbols);
    if (padding == 0) return actual;
    for (auto& [id, tensor] : actual) {
      const size_t live = tensor.bytes() / rows * (rows - padding);
      std::memcpy(static_cast<char*>(tensor.data()) + live, static_cast<const char*>(expected.at(id).data()) + live,
                  tensor.bytes() - live);
    }
    return actual;
  }

  void run(const Item& item) const {
    const Layer& layer = *item.layer;
    const std::unique_ptr<Kernel> kernel = maker_.make(layer, item.tactic, program_, symbol_sets_[0]);
    for (size_t s = 0; s < symbol_sets_.size(); ++s) {
      SCOPED_TRACE("at symbols " + to_string(symbol_sets_[s]));
      const Memories& expected = histories_[s][item.end];
      for (const auto& [id, actual] : results(layer, *kernel, histories_[s][item.first], expected, symbol_sets_[s]))
        expect_close(layer.problem, program_.buffers[id].dtype, actual, expected.at(id));
    }
    if (!spoiled_.empty()) run_on_bad_values(item, *kernel);
  }

  void run_on_bad_values(const Item& item, const Kernel& kernel) const {
    const Layer& layer = *item.layer;
    const Spoiled& spoiled = spoiled_.at({item.first, item.end});
    for (size_t i = 0; i < spoiled.before.size(); ++i) {
      SCOPED_TRACE(fmt::format("with {} inputs", describe(kBadValues[i])));
      for (const auto& [id, actual] :
           results(layer, kernel, spoiled.before[i], spoiled.after[i], symbol_sets_[spoiled_set_])) {
        const DType dtype = program_.buffers[id].dtype;
        const Reach& reach = spoiled.reaches.at(id);
        expect_same_effect(layer.problem, dtype, kBadValues[i], reach.inside(actual),
                           reach.inside(spoiled.after[i].at(id)));
        SCOPED_TRACE("in outputs that do not depend on them");
        reach.clean_inside(actual);
        expect_close(layer.problem, dtype, actual, histories_[spoiled_set_][item.end].at(id));
      }
    }
  }

  /// For the outputs that depend on bad values. The order of a sum decides between infinity and NaN, so either will do.
  static void expect_same_effect(const Problem& problem, DType dtype, BadValue value, const std::vector<double>& actual,
                                 const std::vector<double>& expected) {
    // What a chain rounds between its links is then huge too, and may decide a later clamp.
    if (value == BadValue::huge && !problem.links.empty()) return;
    const bool may_drop = value == BadValue::huge || may_drop_bad_values(problem);
    std::vector<double> got, want;
    for (size_t i = 0; i < actual.size(); ++i) {
      if (!std::isfinite(expected[i]) && (may_drop || !std::isfinite(actual[i]))) continue;
      got.push_back(actual[i]);
      want.push_back(expected[i]);
    }
    // Bytes have no NaN to show that it was dropped.
    if (got.empty() || (!is_float(dtype) && may_drop_bad_values(problem))) return;
    SCOPED_TRACE("in outputs that depend on them, counted from the first");
    const Ints shape = {std::ssize(got)};
    // There may be too few to average over, so only the limit for one element holds.
    expect_close(problem, dtype, tensor_of_doubles(dtype, shape, got), tensor_of_doubles(dtype, shape, want), 8);
  }

  static void expect_close(const Problem& problem, DType dtype, const Tensor& actual, const Tensor& expected,
                           double overall_factor = 1) {
    Difference difference(rounds_to_bytes(problem));
    difference.add(dtype, actual.data(), expected.data(), actual.bytes() / size_of(dtype));
    const double limit = allowance(problem, dtype);
    EXPECT_TRUE(difference.relative() <= overall_factor * limit && difference.worst() <= 8 * limit)
        << "the relative error is " << difference.relative() << " (limit " << overall_factor * limit
        << "), and the worst element's " << difference.worst() << first_difference(dtype, actual, expected, 8 * limit);
  }

  static std::string first_difference(DType dtype, const Tensor& actual, const Tensor& expected, double limit) {
    const Ints shape = {static_cast<int64_t>(actual.bytes() / size_of(dtype))};
    const std::vector<double> got = to_doubles({dtype, shape, actual.storage()});
    const std::vector<double> want = to_doubles({dtype, shape, expected.storage()});
    std::string text;
    size_t count = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      const bool is_close = std::isfinite(want[i]) && std::abs(got[i] - want[i]) <= limit * (std::abs(want[i]) + 0.1);
      if (is_close || got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
      if (++count <= 4) text += fmt::format("; [{}] is {:g}, not {:g}", i, got[i], want[i]);
    }
    return fmt::format("{}; {} of {} differ", text, count, got.size());
  }

  const Case& case_;
  Oracle& oracle_;
  const Backend& backend_;
  bool runs_;
  Program program_;
  KernelMaker maker_;
  std::vector<Ints> symbol_sets_;
  size_t spoiled_set_ = 0;
  std::vector<Item> items_;
  std::set<std::string> offered_;
  std::vector<std::vector<Memories>> histories_;
  std::map<std::pair<size_t, size_t>, Spoiled> spoiled_;  // By first and end layer.
};

std::vector<Tensor> run_model(const Model& model, const std::shared_ptr<Backend>& backend,
                              const std::vector<Tensor>& inputs) {
  LoadOptions options;
  options.tune = false;
  Monitor monitor(options);
  Tuning tuning;
  Session session(compile_plan(model, tuning, {backend, reference::make_backend()}, options, monitor));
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
  Oracle oracle;
  if (backends.find("cpu") != std::string::npos) {
    for (const std::string& set : cpu::instruction_sets())
      Checker(test_case, *cpu::make_backend(0, set), oracle, true).check();
  }
  if (backends.find("cuda") == std::string::npos) return;
  static const std::shared_ptr<Backend> backend = gpu() ? gpu() : cuda::make_compile_only_backend(90);
  Checker(test_case, *backend, oracle, gpu() != nullptr).check();
}

}  // namespace camshaft::core::test
