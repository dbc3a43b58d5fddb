#include "passes/precision/pack_weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "ir/rewrite.h"
#include "ops/dequantize.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "passes/analysis/strides.h"
#include "passes/analysis/weights.h"
#include "passes/quantization/choices.h"

namespace camshaft::core::passes {
namespace {

constexpr int64_t kGroupSize = 32;
/// Smaller matrices save next to nothing, and are often the ones that decide most, as a router or a classifier does.
constexpr int64_t kFewestRows = 16;
/// A smaller table, such as one of positions, keeps 8 bits.
constexpr int64_t kFewestRowsOfVocabulary = 4096;

/// Whether the value is constant floats with enough rows of enough elements along `axis`.
bool is_worth_packing(const Graph& graph, Value value, size_t axis) {
  const Type& type = graph.type(value);
  if (widened(type.dtype) != DType::f32 || size_of(type.dtype) == 1 || !is_weight(graph, value)) return false;
  const int64_t depth = type.shape[axis].value();
  return depth >= kGroupSize && element_count(type.shape).value() >= kFewestRows * depth;
}

/// A layer that is given a float precision of its own keeps its weights.
bool is_exempt(const Node& node, const Targets& targets) {
  const std::optional<Precision> pin = targets.pin(node);
  return !targets.options().weight_precision || (pin && !is_eight_bit(*pin));
}

/// Whether rows of a table come to multiply an activation, as rotary angles and gates do. Those are no embeddings, and
/// their errors do not average out.
bool multiplies_activations(const Graph& graph, const Uses& uses, Value rows) {
  return std::ranges::any_of(uses.readers(rows), [&](const Node* reader) {
    const auto* map = reader->op.as<ops::Map>();
    if (map == nullptr) {
      const bool moves = ops::is_view(reader->op) || reader->op.is<ops::Concat>();
      return moves && multiplies_activations(graph, uses, reader->outputs[0]);
    }
    if (reader->inputs.size() == 1) return multiplies_activations(graph, uses, reader->outputs[0]);
    const auto is_activation = [&](Value input) {
      return input != rows && is_float(graph.type(input).dtype) && !is_weight(graph, input);
    };
    return std::ranges::count(map->expr.code(), Opcode::mul, &Instruction::opcode) > 0 &&
           std::ranges::any_of(reader->inputs, is_activation);
  });
}

class Packing {
 public:
  Packing(const Graph& graph, const Targets& targets) : graph_(graph), targets_(targets), matrix_of_(graph) {
    for (const Node& node : graph.nodes()) {
      if (packs_weights(graph, node, targets)) add_linear(node);
    }
    const Uses uses(graph);
    for (const Node& node : graph.nodes()) {
      if (is_embedding(uses, node)) add_table(node);
    }
    const auto tick = [&](size_t done) {
      if (targets.options().tick) targets.options().tick(done, matrices_.size());
    };
    for (const Matrix& matrix : matrices_) ++name_counts_[matrix.name];
    parallel_jobs(
        matrices_.size(), [&](size_t i) { matrices_[i].rounded = round(matrices_[i]); }, tick);
    for (const Matrix& matrix : matrices_) {
      if (choices_ != nullptr) choices_->packed_weights[key_of(matrix)] = matrix.rounded;
    }
  }

  Graph run() const {
    GraphBuilder b = builder_like(graph_);
    PerValue<Value> moved(graph_);
    for (const auto& [name, value] : graph_.inputs()) moved[value] = b.input(name, graph_.type(value));
    for (const Node& node : graph_.nodes()) {
      Values inputs;
      for (const Value input : node.inputs) inputs.push_back(moved[input]);
      b.set_origin(node.origin);
      const Values results = convert_node(b, node, inputs);
      for (size_t i = 0; i < results.size(); ++i) moved[node.outputs[i]] = results[i];
    }
    for (const auto& [name, value] : graph_.outputs()) b.output(name, moved[value]);
    return b.finish();
  }

 private:
  /// Weights that are rounded along their last axis.
  struct Matrix {
    Value root;
    View view;
    int64_t bits;
    std::optional<PackedWeights> rounded = {};
    /// Of the first node that reads it, and how many do.
    std::string name = {};
    int readers = 1;

    Ints sizes() const {
      return {element_count(view.shape).value() / view.shape.back().value(), view.shape.back().value()};
    }
  };

  Tensor rows_of(const Matrix& matrix) const {
    const Tensor root = narrowest_weight_of(graph_, matrix.root);
    if (matrix.view.is_dense() && element_count(matrix.view.shape) == root.size()) return root.reshaped(matrix.sizes());
    char* first = static_cast<char*>(root.data()) + matrix.view.offset.value() * size_of(root.dtype());
    const Tensor rows =
        Tensor::copy_of({root.dtype(), eval(matrix.view.shape), first, Memory::host, eval(matrix.view.strides)});
    evict(root);
    return rows.reshaped(matrix.sizes());
  }

  static std::string key_of(const Matrix& matrix) {
    return fmt::format("{} {} {} {}", matrix.name, to_string(matrix.sizes()), matrix.bits, matrix.readers);
  }

  std::optional<PackedWeights> round(const Matrix& matrix) const {
    const InputMoments* moments = nullptr;
    std::span<const float> importance;
    if (choices_ != nullptr && !matrix.name.empty() && name_counts_.at(matrix.name) == 1) {
      if (const auto known = choices_->packed_weights.find(key_of(matrix)); known != choices_->packed_weights.end())
        return known->second;
      // Weights that are rounded to suit one reader would suit another less, and a table least of all.
      const auto seen = choices_->packing_moments.find(matrix.name);
      if (seen != choices_->packing_moments.end() && matrix.readers == 1 &&
          seen->second.row_length() == matrix.sizes()[1])
        moments = &seen->second;
      const auto probed = choices_->packing_importance.find(matrix.name);
      if (probed != choices_->packing_importance.end() && std::ssize(probed->second) == matrix.sizes()[1])
        importance = probed->second;
    }
    return round_weights(rows_of(matrix), {matrix.bits, kGroupSize}, moments, importance);
  }

  int64_t bits_of(const Node& node) const {
    return targets_.options().weight_precision == WeightPrecision::int4 && !targets_.pin(node) ? 4 : 8;
  }

  void add(const Node& node, const Matrix& matrix, const std::function<bool(const Matrix&)>& is_same) {
    const auto known = std::ranges::find_if(matrices_, is_same);
    matrix_of_[node.outputs[0]] = known - matrices_.begin();
    if (known != matrices_.end()) {
      ++known->readers;
    } else {
      matrices_.emplace_back(matrix).name = node.origin.empty() ? "" : node.origin[0];
    }
  }

  void add_linear(const Node& node) {
    auto [root, view] = trace(graph_, node.inputs[1]);
    const Ints order = matrix_transpose_order(view.rank());
    view = {permuted(view.shape, order), permuted(view.strides, order), view.offset};
    const Matrix matrix{root, view, bits_of(node)};
    add(node, matrix, [&](const Matrix& other) {
      return other.root == matrix.root && other.view == matrix.view && other.bits == matrix.bits;
    });
  }

  bool is_embedding(const Uses& uses, const Node& node) const {
    return node.op.is<ops::Gather>() && !is_exempt(node, targets_) && ops::takes_whole_rows(graph_, node) &&
           is_worth_packing(graph_, node.inputs[0], graph_.type(node.inputs[0]).rank() - 1) &&
           !multiplies_activations(graph_, uses, node.outputs[0]);
  }

  /// Exporters often write tied weights twice, so the elements are compared.
  void add_table(const Node& node) {
    const auto [root, view] = trace(graph_, node.inputs[0]);
    Matrix table{root, view, bits_of(node)};
    if (table.sizes()[0] < kFewestRowsOfVocabulary) table.bits = 8;
    add(node, table, [&](const Matrix& other) {
      if (other.sizes() != table.sizes() || other.bits < bits_of(node)) return false;
      if (other.root == table.root && other.view == table.view) return true;
      const Tensor rows = rows_of(table);
      const Tensor others = rows_of(other);
      return rows.dtype() == others.dtype() && bytes_of(rows) == bytes_of(others);
    });
  }

  Values convert_node(GraphBuilder& b, const Node& node, const Values& inputs) const {
    const std::optional<size_t> index = node.outputs.empty() ? std::nullopt : matrix_of_[node.outputs[0]];
    const std::optional<PackedWeights> rounded = index ? matrices_[*index].rounded : std::nullopt;
    if (!index || !rounded)
      return b.add(transform_subgraphs(node.op, [&](const Graph& body) { return pack_weights(body, targets_); }),
                   inputs);
    const ops::QuantizedMatMul op{matrices_[*index].bits, kGroupSize, is_eight_bit(targets_.precision(node)) ? 8 : 16};
    const Values parts = {b.constant(rounded->packed), b.constant(rounded->scales)};
    if (node.op.is<ops::MatMul>()) return {product(b, op, inputs[0], parts, graph_.type(node.outputs[0]).shape)};
    Values table;
    for (const Value part : parts) {
      Shape shape = graph_.type(node.inputs[0]).shape;
      shape.back() = b.shape(part).back();
      table.push_back(ops::reshape(b, part, shape));
    }
    const ops::Dequantize lookup{op, graph_.type(node.outputs[0]).dtype};
    return {ops::gather_packed_rows(b, *node.op.as<ops::Gather>(), lookup, table, std::span(inputs).subspan(1))};
  }

  /// A batch of matrices, as a mixture's experts are, takes a product for each.
  static Value product(GraphBuilder& b, const ops::QuantizedMatMul& op, Value x, const Values& parts,
                       const Shape& shape) {
    const int64_t columns = shape.back().value();
    const int64_t batches = b.shape(parts[0])[0].value() / columns;
    Values results;
    for (int64_t i = 0; i < batches; ++i) {
      const auto rows = [&](Value part) { return ops::slice_axis(b, part, 0, i * columns, columns); };
      const Value own = batches == 1 || b.shape(x)[0] == 1 ? x : ops::slice_axis(b, x, 0, i, 1);
      results.push_back(ops::quantized_matmul(b, op, own, {rows(parts[0]), rows(parts[1])}));
    }
    return ops::concat(b, results, 0);
  }

  const Graph& graph_;
  const Targets& targets_;
  const QuantizationChoices* choices_ = targets_.options().choices;
  std::vector<Matrix> matrices_;
  std::map<std::string, int> name_counts_;
  PerValue<std::optional<size_t>> matrix_of_;
};

}  // namespace

bool packs_weights(const Graph& graph, const Node& node, const Targets& targets) {
  if (!node.op.is<ops::MatMul>() || is_exempt(node, targets) || is_weight(graph, node.inputs[0])) return false;
  const Shape& weights = graph.type(node.inputs[1]).shape;
  const size_t rank = weights.size();
  if (!is_worth_packing(graph, node.inputs[1], rank - 2) ||
      graph.type(node.inputs[0]).shape.back() != weights[rank - 2])
    return false;
  const Dim batches = element_count(std::span(weights).first(rank - 2));
  return weights.back().value() >= kFewestRows && (batches == 1 || (rank > 2 && batches == weights[0]));
}

Graph pack_weights(const Graph& graph, const Targets& targets) { return Packing(graph, targets).run(); }

}  // namespace camshaft::core::passes
