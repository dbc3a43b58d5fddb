#include "compiler/quantization/product_times.h"

#include <algorithm>

#include "compiler/profiles.h"
#include "ir/expr_edit.h"
#include "ops/quantize_rows.h"
#include "passes/precision/precision_facts.h"

namespace camshaft::core {
namespace {

/// The same product of `wider` operands, with no maths after it.
Problem widened(Problem product, DType wider) {
  product.inputs.resize(product.anchor_inputs);
  for (size_t i = 0; i < passes::multiplied_inputs(product.op); ++i) product.inputs[i].dtype = wider;
  product.outputs[0].dtype = wider;
  if (!product.epilogue.empty()) product.epilogue = bare_acc(wider);
  return product;
}

bool only_quantizes(const Problem& problem) {
  const bool has_one_tensor = std::ranges::count(problem.inputs, false, &Operand::constant) == 1;
  return problem.op.is<ops::QuantizeRows>() ||
         (problem.is_pointwise() && has_one_tensor && size_of(problem.outputs[0].dtype) == 1);
}

}  // namespace

std::map<std::string, ProductTimes> product_times(const Model& model, const Backend& backend, DType wider) {
  const Program program = lower_for(model, backend);
  const Ints symbols = tuning_symbols(program, model.profiles.front());
  std::map<Digest, double> known;
  const auto cost = [&](const Problem& problem) {
    const auto [entry, is_new] = known.try_emplace(problem.digest());
    const std::vector<Tactic> tactics = is_new ? backend.tactics(problem, symbols) : std::vector<Tactic>();
    if (!tactics.empty()) entry->second = std::ranges::min(tactics, {}, &Tactic::cost).cost;
    return entry->second;
  };

  std::map<std::string, ProductTimes> times;
  for (const Block& block : program.blocks) {
    std::map<size_t, double> quantizing, readers;
    for (const Layer& layer : block.layers) {
      if (only_quantizes(layer.problem)) quantizing[layer.outputs.back()] = cost(layer.problem);
      for (const size_t input : layer.inputs) ++readers[input];
    }
    for (const Layer& layer : block.layers) {
      const Problem& problem = layer.problem;
      if (passes::multiplied_inputs(problem.op) == 0 || layer.origin.empty()) continue;
      if (size_of(problem.inputs[0].dtype) >= size_of(wider)) continue;
      ProductTimes& own = times[layer.origin[0]];
      own.narrow += cost(problem) + quantizing[layer.inputs[0]] / readers[layer.inputs[0]];
      own.wide += cost(widened(problem, wider));
    }
  }
  return times;
}

}  // namespace camshaft::core
