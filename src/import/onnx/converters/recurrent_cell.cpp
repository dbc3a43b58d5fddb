#include "import/onnx/converters/recurrent_cell.h"

#include <algorithm>

#include "import/onnx/converters/shared.h"
#include "ops/pointwise.h"

namespace camshaft::core::onnx {
namespace {

constexpr int64_t kPeepholes = 3;

/// Appends the elementwise maths that gives `value`. A load's number is that of the graph's input.
Reg splice_maths(const Graph& graph, Value value, Expr& expr) {
  const Node* node = graph.producer(value);
  if (node == nullptr) {
    const auto input = std::ranges::find(graph.inputs(), value, &NamedValue::value);
    return expr.load(input - graph.inputs().begin(), graph.type(value).dtype);
  }
  const auto* map = node->op.as<ops::Map>();
  if (map == nullptr) fail("an activation is not elementwise: it needs \"{}\"", node->op.name());
  return expr.splice(map->expr,
                     [&](const Instruction& load) { return splice_maths(graph, node->inputs[load.integer], expr); });
}

Expr formula_of(const Array& result) {
  const Value value = result.value();
  Expr expr;
  return expr.finish(splice_maths(result.builder().graph(), value, expr));
}

/// Whether no hidden state can be larger than both 1 and the one before.
bool is_bounded(const Cell& cell, std::span<const NamedActivation> activations) {
  const auto is_gate = [](const NamedActivation& f) { return f.type == "Sigmoid" || f.type == "HardSigmoid"; };
  const auto squashes = [&](const NamedActivation& f) {
    return is_gate(f) || f.type == "Tanh" || f.type == "Softsign";
  };
  return squashes(activations.back()) && (cell.gates == 1 || is_gate(activations.front()));
}

}  // namespace

Array Step::plain(size_t number, const Array& x) const {
  return activate(activations[number].type, x, activations[number].alpha, activations[number].beta);
}

Cell rnn_cell() {
  return {1, {"Tanh"}, [](const Step& s) { return s.clipped(0, s.sum(0)); }};
}

Cell gru_cell(bool linear_before_reset) {
  const auto next_hidden = [linear_before_reset](const Step& s) {
    const Array update = s.clipped(0, s.sum(0)), reset = s.clipped(0, s.sum(1));
    const Array memory =
        linear_before_reset ? reset * (s.recurrent[2] + s.biases[2]) : s.multiply(reset * s.hidden, 2) + s.biases[2];
    return (1 - update) * s.clipped(1, s.projected[2] + memory) + update * s.hidden;
  };
  return {3, {"Sigmoid", "Tanh"}, next_hidden, {}, !linear_before_reset};
}

Cell lstm_cell(bool couples_input_and_forget) {
  enum : uint8_t { input, output, forget, candidate };
  const auto gate = [](const Step& s, size_t number) {
    return s.clipped(0, s.peepholes.empty() ? s.sum(number) : s.sum(number) + s.peepholes[number] * s.cell);
  };
  const auto next_cell = [=](const Step& s) {
    const Array admitted = gate(s, input), kept = couples_input_and_forget ? 1 - admitted : gate(s, forget);
    return kept * s.cell + admitted * s.clipped(1, s.sum(candidate));
  };
  const auto next_hidden = [=](const Step& s) { return gate(s, output) * s.plain(2, s.cell); };
  return {4, {"Sigmoid", "Tanh", "Tanh"}, next_hidden, next_cell};
}

// Each activation takes as many of the listed parameters as it has.
std::vector<NamedActivation> read_activations(Call& c, const Cell& cell, int64_t directions) {
  Names types;
  for (int64_t i = 0; i < directions; ++i) types.insert(types.end(), cell.activations.begin(), cell.activations.end());
  if (const AttributeProto* given = c.attribute("activations")) {
    if (given->strings.size() < types.size())
      fail("it needs {} activations, but has {}", types.size(), given->strings.size());
    types = given->strings;
  }
  const auto list = [&](std::string_view name) {
    return c.has_attribute(name) ? c.reals(name) : std::vector<double>();
  };
  const std::vector<double> alphas = list("activation_alpha"), betas = list("activation_beta");
  std::vector<NamedActivation> activations;
  size_t alpha = 0, beta = 0;
  for (const std::string_view type : types) {
    NamedActivation& next = activations.emplace_back(NamedActivation{type});
    if (activation_parameters(type) >= 1 && alpha < alphas.size()) next.alpha = alphas[alpha++];
    if (activation_parameters(type) >= 2 && beta < betas.size()) next.beta = betas[beta++];
  }
  return activations;
}

ops::Recurrent recurrent_op(const Cell& cell, Step settings, bool has_peepholes, DType dtype) {
  // The rules run on a scratch graph, whose inputs are in the order of `Recurrent::Operands`.
  GraphBuilder scratch;
  const auto operands = [&](int64_t count) {
    Arrays arrays;
    for (int64_t i = 0; i < count; ++i) {
      const std::string name = std::to_string(scratch.graph().inputs().size());
      arrays.emplace_back(scratch, scratch.input(name, {widened(dtype), {2}}));
    }
    return arrays;
  };
  settings.projected = operands(cell.gates);
  settings.recurrent = operands(cell.gates);
  settings.hidden = operands(1)[0];
  settings.cell = operands(1)[0];
  settings.biases = operands(cell.gates);
  settings.peepholes = operands(has_peepholes ? kPeepholes : 0);
  return {.gates = cell.gates,
          .next_cell = cell.next_cell ? formula_of(cell.next_cell(settings)) : Expr(),
          .next_hidden = formula_of(cell.next_hidden(settings)),
          .is_bounded = is_bounded(cell, settings.activations)};
}

}  // namespace camshaft::core::onnx
