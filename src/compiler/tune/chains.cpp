#include "compiler/tune/chains.h"

#include <algorithm>

#include "ops/matmul.h"
#include "ops/quantize_rows.h"

namespace camshaft::core {
namespace {

size_t reads_of(std::span<const Layer> layers, size_t buffer) {
  size_t reads = 0;
  for (const Layer& layer : layers) reads += std::count(layer.inputs.begin(), layer.inputs.end(), buffer);
  return reads;
}

bool is_constant(const Problem& problem, Reg reg) {
  const Instruction& step = problem.epilogue[reg];
  if (step.opcode == Opcode::load) return problem.inputs[step.integer].constant;
  return step.opcode == Opcode::constant || (step.opcode == Opcode::cast && is_constant(problem, step.args[0]));
}

/// Whether the epilogue can turn small values into huge ones.
bool has_pole(const Problem& problem) {
  return std::ranges::any_of(problem.epilogue.code(), [&](const Instruction& step) {
    if (step.opcode == Opcode::div) return !is_constant(problem, step.args[1]);
    if (step.opcode != Opcode::pow) return step.opcode == Opcode::rsqrt || step.opcode == Opcode::tan;
    const Instruction& exponent = problem.epilogue[step.args[1]];
    return exponent.opcode != Opcode::constant || exponent.real < 0;
  });
}

/// The overflow guard covers an FP16 value that is never stored by a limit on the chain's inputs. No limit bounds a
/// quotient, so that has to be stored.
bool hides_unbounded_half(const Problem& chain) {
  return std::ranges::any_of(chain.links, [](const Link& link) {
    return link.output < 0 && link.problem.outputs[0].dtype == DType::f16 && has_pole(link.problem);
  });
}

/// Whether both multiply the same rows, as the two products of a gated activation do.
bool share_rows(const Layer& first, const Layer& second) {
  return first.problem.op.is<ops::MatMul>() && second.problem.op.is<ops::MatMul>() &&
         first.inputs[0] == second.inputs[0] && first.problem.inputs[0] == second.problem.inputs[0];
}

}  // namespace

ChainMaker::ChainMaker(const Program& program) : program_(program), traffic_(program.buffers.size()) {
  for (const Block& block : program.blocks) {
    if (block.read) ++traffic_[block.read->buffer].reads;
    for (const Layer& layer : block.layers) {
      for (const size_t id : layer.inputs) ++traffic_[id].reads;
      for (const size_t id : layer.outputs) ++traffic_[id].writes;
    }
  }
}

bool ChainMaker::is_chain(std::span<const Layer> layers) const {
  for (size_t i = 0; i < layers.size(); ++i) {
    const bool ends_in_rows = i + 1 == layers.size() && layers[i].problem.op.is<ops::QuantizeRows>();
    if ((layers[i].outputs.size() != 1 && !ends_in_rows) || !layers[i].problem.links.empty()) return false;
    const size_t id = layers[i].outputs[0];
    if (layers[i].problem.in_place) {
      // It reads what it writes, once, and only the last layer reads that after it, as attention does a cache.
      const auto rest = layers.first(layers.size() - 1);
      if (i == rest.size() || reads_of(rest, id) != 1 || reads_of(layers.last(1), id) == 0) return false;
      continue;
    }
    if (reads_of(layers.first(i + 1), id) > 0) return false;
    if (i + 1 < layers.size() && (traffic_[id].writes != 1 || reads_of(layers, id) == 0)) return false;
  }
  return true;
}

std::optional<Layer> ChainMaker::merge(std::span<const Layer> layers) const {
  if (!is_chain(layers)) return std::nullopt;
  Layer merged;
  Problem& problem = merged.problem;
  for (const Layer& layer : layers) {
    Link link{layer.problem};
    for (size_t k = 0; k < layer.inputs.size(); ++k) {
      // The back end can tell that two inputs are one only if the chain names it once.
      if (k == 0 && &layer == &layers[1] && share_rows(layers[0], layer)) {
        link.sources.push_back(problem.links[0].sources[0]);
        continue;
      }
      const auto writer =
          std::find_if(layers.begin(), layers.end(), [&](const Layer& l) { return l.outputs[0] == layer.inputs[k]; });
      const bool is_link = writer != layers.end() && &*writer != &layer;
      link.sources.push_back({is_link, is_link ? static_cast<size_t>(writer - layers.begin()) : merged.inputs.size()});
      if (is_link) continue;
      merged.inputs.push_back(layer.inputs[k]);
      problem.inputs.push_back(layer.problem.inputs[k]);
    }
    const size_t id = layer.outputs[0];
    if (&layer == &layers.back() || layer.problem.in_place || program_.buffers[id].kind != Buffer::Kind::temporary ||
        reads_of(layers, id) != traffic_[id].reads) {
      link.output = static_cast<int>(merged.outputs.size());
      merged.outputs.insert(merged.outputs.end(), layer.outputs.begin(), layer.outputs.end());
      problem.outputs.insert(problem.outputs.end(), layer.problem.outputs.begin(), layer.problem.outputs.end());
    }
    problem.allow_tf32 = problem.allow_tf32 || layer.problem.allow_tf32;
    problem.links.push_back(std::move(link));
    merge_origin(merged.origin, layer.origin);
  }
  return merged;
}

std::vector<Chain> find_chains(const Program& program, size_t longest,
                               const std::function<bool(const Problem&)>& wanted) {
  const ChainMaker maker(program);
  std::vector<Chain> chains;
  for (size_t b = 0; b < program.blocks.size(); ++b) {
    const std::span<const Layer> layers = program.blocks[b].layers;
    for (size_t end = 2; end <= layers.size(); ++end) {
      for (size_t length = 2; length <= std::min(longest, end); ++length) {
        std::optional<Layer> merged = maker.merge(layers.subspan(end - length, length));
        if (!merged || hides_unbounded_half(merged->problem)) continue;
        if (wanted(merged->problem)) chains.push_back({b, end - length, length, std::move(*merged)});
      }
    }
  }
  return chains;
}

}  // namespace camshaft::core
