// An op credits the model's nodes that are in its origin, which passes keep in running order. So a node's result is
// that of the last op that credits it, if the op credits no later node and gives as many elements. A wrong name would
// silently clip a tensor, so a value gets none where there is doubt.
#include "compiler/accuracy/tensor_names.h"

#include <algorithm>

#include "base/error.h"
#include "ops/views.h"
#include "passes/analysis/walk.h"

namespace camshaft::core {
namespace {

using Aliases = TensorNames::Aliases;
using Piece = TensorNames::Piece;

Dim count_of(const Graph& graph, Value value) { return element_count(graph.type(value).shape); }

/// The ops of a graph, by the model's nodes that they credit.
struct Credits {
  /// The last op that computes something for the node. One that only makes views has none.
  std::map<std::string, const Node*> last;
  /// Its slices, in order.
  std::map<std::string, std::vector<const Node*>> slices;

  explicit Credits(const Graph& graph) {
    for (const Node& op : graph.nodes()) {
      if (op.op.is<ops::Slice>() && !op.origin.empty()) slices[op.origin.back()].push_back(&op);
      if (ops::is_view(op.op)) continue;
      for (const std::string& node : op.origin) last[node] = &op;
    }
  }
};

/// What the model calls the values of the imported graph.
class ModelTensors {
 public:
  ModelTensors(const Graph& graph, const ResultNames& names)
      : graph_(graph), names_(names), uses_(graph), credits_(graph), source_(graph) {
    for (const auto& [name, value] : graph.inputs()) source_[value] = name;
    for (const Node& op : graph.nodes()) {
      if (op.origin.empty() || op.outputs.empty()) continue;
      source_[op.outputs[0]] = source_of(op);
      results_[op.origin.back()] = op.outputs[0];
    }
    for (const auto& [node, result] : results_) {
      const std::optional<std::string> alias = result_name(node);
      if (alias && source_[result] && !credits_.last.contains(node)) aliases_[*source_[result]].push_back(*alias);
    }
  }

  std::optional<std::string> result_name(const std::string& node) const {
    if (!names_) return node;
    const auto found = names_->find(node);
    return found != names_->end() ? std::optional(found->second) : std::nullopt;
  }

  Aliases with_aliases(const std::optional<std::string>& name) const {
    if (!name) return {};
    Aliases names = {*name};
    if (const auto found = aliases_.find(*name); found != aliases_.end()) merge_origin(names, found->second);
    return names;
  }

  /// What `count` elements of the node's result are called: the result, or the one slice of it that is read.
  Piece piece_of(const std::string& node, const Dim& count) const {
    const auto found = results_.find(node);
    const Aliases whole = with_aliases(
        credits_.last.contains(node) || found == results_.end() ? result_name(node) : source_[found->second]);
    if (found == results_.end() || count_of(graph_, found->second) == count) return {whole};
    for (Value value = found->second; count_of(graph_, value) != count;) {
      const Node* reader = uses_.sole_reader(value);
      if (reader == nullptr || !ops::is_view(reader->op) || reader->op.is<ops::Broadcast>()) break;
      value = reader->outputs[0];
      if (count_of(graph_, value) == count) return {with_aliases(source_[value]), whole};
    }
    return {{}, whole};
  }

  /// The names of a slice that the optimised graph has for a node that only makes views.
  Aliases slice_names(const Node& slice, const Dim& count, const std::vector<const Node*>& siblings) const {
    const std::string& node = slice.origin.back();
    if (credits_.last.contains(node)) return {};
    if (result_name(node)) return siblings.back() == &slice ? piece_of(node, count).names : Aliases();
    const auto own = credits_.slices.find(node);
    if (own == credits_.slices.end() || own->second.size() != siblings.size()) return {};
    const Value part = own->second[std::ranges::find(siblings, &slice) - siblings.begin()]->outputs[0];
    return count_of(graph_, part) == count ? with_aliases(source_[part]) : Aliases();
  }

  void add_names_to(std::set<std::string>& names) const {
    for (const auto& [node, result] : results_) {
      if (const std::optional<std::string> name = result_name(node)) names.insert(*name);
    }
  }

 private:
  /// The name of the tensor whose elements the op's result has.
  std::optional<std::string> source_of(const Node& op) const {
    const std::string& node = op.origin.back();
    const auto last = credits_.last.find(node);
    if (!ops::is_view(op.op)) return last->second == &op ? result_name(node) : std::nullopt;
    if (!op.op.is<ops::Slice>()) return source_[op.inputs[0]];
    if (last != credits_.last.end()) return std::nullopt;
    const std::vector<const Node*>& parts = credits_.slices.at(node);
    if (result_name(node)) return parts.back() == &op ? result_name(node) : std::nullopt;
    const auto part_name = [&](size_t k) { return result_name(fmt::format("{}\n{}", node, k)); };
    if (!part_name(parts.size() - 1) || part_name(parts.size())) return std::nullopt;
    return part_name(std::ranges::find(parts, &op) - parts.begin());
  }

  const Graph& graph_;
  const ResultNames& names_;
  Uses uses_;
  Credits credits_;
  passes::PerValue<std::optional<std::string>> source_;
  std::map<std::string, Value> results_;
  std::map<std::string, Aliases> aliases_;
};

/// The results of the model's nodes that lie in the op's: one, or several projections that are sliced apart again.
std::vector<std::pair<std::string, Value>> results_in(const Node& op, const Uses& uses) {
  std::vector<std::pair<std::string, Value>> results = {{op.origin.back(), op.outputs[0]}};
  for (const Node* reader : uses.readers(op.outputs[0])) {
    if (!reader->op.is<ops::Slice>() || reader->origin.empty()) continue;
    const std::string& node = reader->origin.back();
    if (node == op.origin.back()) {
      results[0].second = reader->outputs[0];
    } else if (std::ranges::count(op.origin, node) > 0) {
      results.emplace_back(node, reader->outputs[0]);
    }
  }
  return results;
}

}  // namespace

void require_valid(const Ranges& ranges) {
  for (const auto& [name, range] : ranges) {
    if (!(range >= 0)) fail("the range of \"{}\" is {}, but must be a magnitude: zero or more", name, range);
  }
}

TensorNames::TensorNames(const Graph& imported, const Graph& optimized, const ResultNames& results)
    : pieces_(optimized.value_count()) {
  const ModelTensors model(imported, results);
  for (const auto& [name, value] : optimized.inputs()) pieces_[value.index()] = {{model.with_aliases(name)}};

  const Credits credits(optimized);
  const Uses uses(optimized);
  std::map<std::string, int> counters;
  const auto numbered = [&](const std::string& stem) { return Aliases{stem + std::to_string(counters[stem]++)}; };
  for (const Node& op : optimized.nodes()) {
    if (op.origin.empty() || op.outputs.empty()) continue;
    const std::string& node = op.origin.back();
    std::vector<Piece>& pieces = pieces_[op.outputs[0].index()];
    if (op.op.is<ops::Slice>() && pieces.empty()) {
      const Aliases names = model.slice_names(op, count_of(optimized, op.outputs[0]), credits.slices.at(node));
      pieces = {{names.empty() ? numbered(node + "#part") : names}};
    }
    if (ops::is_view(op.op)) continue;
    const auto inside = results_in(op, uses);
    const auto is_named = [&](const auto& each) {
      return credits.last.at(each.first) == &op && model.result_name(each.first);
    };
    if (std::ranges::all_of(inside, is_named)) {
      for (const auto& [each, value] : inside) {
        Piece& piece = pieces.emplace_back(model.piece_of(each, count_of(optimized, value)));
        if (piece.names.empty()) piece.names = numbered(each + "#part");
        if (value != op.outputs[0]) pieces_[value.index()] = {piece};
      }
    }
    for (const Value output : op.outputs) {
      if (pieces_[output.index()].empty()) pieces_[output.index()] = {{numbered(node + "#")}};
    }
  }

  model.add_names_to(known_);
  for (const std::vector<Piece>& pieces : pieces_) {
    for (const Piece& piece : pieces) known_.insert(piece.names.begin(), piece.names.end());
  }
}

std::optional<double> TensorNames::widest(const Ranges& ranges, Value value, bool or_whole) const {
  std::optional<double> widest;
  for (const Piece& piece : pieces_[value.index()]) {
    Aliases names = piece.names;
    if (or_whole) merge_origin(names, piece.whole);
    const auto name = std::ranges::find_if(names, [&](const std::string& each) { return ranges.contains(each); });
    if (name == names.end()) return std::nullopt;
    widest = std::max(widest.value_or(0), ranges.at(*name));
  }
  return widest;
}

void TensorNames::record(Ranges& ranges, Value value, double range) const {
  for (const Piece& piece : pieces_[value.index()]) {
    for (const std::string& name : piece.names) ranges[name] = range;
  }
}

}  // namespace camshaft::core
