#include <algorithm>
#include <cmath>

#include "ops/flex_attention.h"
#include "ops/make.h"
#include "ops/views.h"
#include "passes/analysis/affine_index.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/walk.h"
#include "passes/analysis/weights.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// What the op's own fields can hide.
struct Band {
  bool causal = false;
  int64_t window = 0;
};

/// The band of keys that a constant matrix shows, if it shows one and hides some. `shows` says what an element means,
/// and gives nothing for a bias that neither shows nor hides.
std::optional<Band> constant_band(const Graph& graph, Value matrix, const Dim& queries, const Dim& keys,
                                  const std::function<std::optional<bool>(double)>& shows) {
  const Shape& shape = graph.type(matrix).shape;
  if (shape.size() < 2 || shape.back() != keys || element_count(shape) != queries * keys || !is_weight(graph, matrix))
    return std::nullopt;
  const std::vector<double> values = to_doubles(weight_of(graph, matrix));
  const int64_t width = keys.value(), past = width - queries.value();
  const auto distance = [&](int64_t i) { return i % width - i / width - past; };
  Band band{true, 1};
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (shows(values[i]) == true)
      band = {band.causal && distance(i) <= 0, std::max(band.window, std::abs(distance(i)) + 1)};
  }
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (shows(values[i]) != (distance(i) > -band.window && distance(i) < (band.causal ? 1 : band.window)))
      return std::nullopt;
  }
  if (band.window >= width) band.window = 0;
  return band.causal || band.window > 0 ? std::optional(band) : std::nullopt;
}

std::optional<bool> bias_shows(double bias) {
  return bias == 0 || bias <= ops::kHidingBias ? std::optional(bias == 0) : std::nullopt;
}

/// Looks through a reshape that only adds leading axes to one matrix.
Term as_matrix(const Graph& graph, const Term& term) {
  if (term.made_by<ops::Reshape>() == nullptr) return term;
  const Shape &to = graph.type(term.value()).shape, &from = graph.type(term.input(0).value()).shape;
  const bool unsqueezes = from.size() >= 2 && from.size() <= to.size() &&
                          std::equal(from.end() - 2, from.end(), to.end() - 2) &&
                          std::all_of(to.begin(), to.end() - 2, [](const Dim& size) { return size == 1; });
  return unsqueezes ? term.input(0) : term;
}

/// Whether an affine index counts along one axis alone: the last, or the one before it.
bool counts_along(const std::optional<View>& range, size_t from_end) {
  if (!range || range->rank() < 2) return false;
  Shape steps(range->rank());
  steps[range->rank() - from_end] = 1;
  return range->strides == steps;
}

/// Whether `test` compares ranges so that it holds for the keys up to `past` after the query, or for just the others.
bool compares_positions(const Graph& graph, const Term& term, bool when_visible, const Dim& past) {
  const Term test = as_matrix(graph, term);
  if ((!test.is(Opcode::less) && !test.is(Opcode::less_equal)) || !test[0].value() || !test[1].value()) return false;
  const std::optional<View> key = as_affine_index(graph, test[when_visible ? 0 : 1].value());
  const std::optional<View> query = as_affine_index(graph, test[when_visible ? 1 : 0].value());
  if (!counts_along(key, 1) || !counts_along(query, 2)) return false;
  return query->offset - key->offset == past + (test.is(Opcode::less) == when_visible ? 1 : 0);
}

class RecognizeCausal {
 public:
  explicit RecognizeCausal(Rewriter& r) : r_(r) {}

  Values operator()(const Node& node) {
    const auto* attention = node.op.as<ops::Attention>();
    if (attention == nullptr || attention->causal || attention->window > 0 || attention->key_lengths ||
        node.inputs.size() != 4) {
      return {};
    }
    const Dim &queries = r_.source.type(node.inputs[0]).shape[2], &keys = r_.source.type(node.inputs[1]).shape[2];
    if ((keys - queries).lower() < 0 || queries == 1) return {};
    const Value bias = node.inputs[3];
    const Shape& shape = r_.source.type(bias).shape;
    if (shape[2] != queries || shape[3] != keys) return {};
    // Every layer of a model reads one mask.
    auto known = splits_.find(bias);
    if (known == splits_.end()) known = splits_.emplace(bias, split(bias, queries, keys)).first;
    if (!known->second) return {};
    ops::Attention banded = *attention;
    banded.causal = known->second->band.causal;
    banded.window = known->second->band.window;
    Values inputs = r_[node.inputs];
    inputs.back() = known->second->rest;
    if (!inputs.back()) {
      inputs.pop_back();
      banded.mask_level = kUnset;
    }
    return r_.builder.add(banded, inputs);
  }

 private:
  struct Split {
    Band band;
    /// There is none if the mask is only the band.
    Value rest = {};
  };

  std::optional<Split> split(Value bias, const Dim& queries, const Dim& keys) {
    if (const std::optional<Band> band = constant_band(r_.source, bias, queries, keys, bias_shows)) return Split{*band};
    const Term mask = as_matrix(r_.source, Term(r_.source, bias));
    if (!mask.is(Opcode::select)) return std::nullopt;
    const bool keeps = mask[1].is(0.0);
    const std::optional<double> fill = mask[keeps ? 2 : 1].constant();
    if (!mask[keeps ? 1 : 2].is(0.0) || !fill || !(*fill <= ops::kHidingBias)) return std::nullopt;
    const Term test = mask[0];
    if (compares_positions(r_.source, test, keeps, keys - queries)) return Split{{.causal = true}};
    // With a finite fill, a row that sees nothing attends to keys outside the band as well.
    if (!keeps || !std::isinf(*fill) || !test.is(Opcode::bit_and)) return std::nullopt;
    for (size_t i = 0; i < 2; ++i) {
      std::optional<Band> band;
      if (compares_positions(r_.source, test[i], true, keys - queries)) {
        band = {.causal = true};
      } else if (test[i].value()) {
        band = constant_band(r_.source, test[i].value(), queries, keys, [](double shown) { return shown != 0; });
      }
      if (!band) continue;
      GraphBuilder& b = r_.builder;
      const Value shown = ops::scalar(b, mask.type(), 0), hidden = ops::scalar(b, mask.type(), *fill);
      const Value rest = ops::apply(b, Opcode::select, {test[1 - i].emit(r_), shown, hidden});
      return Split{*band, ops::fit(b, rest, r_.source.type(bias).shape)};
    }
    return std::nullopt;
  }

  Rewriter& r_;
  std::map<Value, std::optional<Split>> splits_;
};

}  // namespace

Graph recognize_causal(const Graph& graph) { return rewrite_with<RecognizeCausal>(graph); }

}  // namespace camshaft::core::passes
