#include "builder/selectors.h"

#include <algorithm>

#include "builder/editable_cache.h"

namespace camshaft::trt {
namespace {

/// The caller's selector, in the core's terms.
class CallersSelector final : public TacticSelector {
 public:
  CallersSelector(IAlgorithmSelector& selector, bool rejects_empty)
      : selector_(selector), rejects_empty_(rejects_empty) {}

  std::vector<size_t> select(const LayerTactics& layer) override {
    std::vector<IAlgorithm> choices;
    for (const TacticInfo& tactic : layer.tactics) choices.push_back(algorithm(layer, tactic));
    const auto count = static_cast<int32_t>(choices.size());
    std::vector<int32_t> selection(count);
    const int32_t chosen =
        selector_.selectAlgorithms(context(layer), addresses(choices).data(), count, selection.data());
    if (chosen < 0 || chosen > count) fail("the algorithm selector failed for layer \"{}\"", layer.name);
    if (chosen == 0 && rejects_empty_) {
      fail(
          "the algorithm selector chose nothing for layer \"{}\", which REJECT_EMPTY_ALGORITHMS and STRICT_TYPES "
          "forbid",
          layer.name);
    }
    for (const int32_t index : std::span(selection).first(chosen)) {
      if (index < 0 || index >= count) {
        fail("the algorithm selector chose index {} for layer \"{}\", which has {} choices", index, layer.name, count);
      }
    }
    return {selection.begin(), selection.begin() + chosen};
  }

  void report(std::span<const LayerTactics> layers) override {
    std::vector<IAlgorithmContext> contexts;
    std::vector<IAlgorithm> choices;
    for (const LayerTactics& layer : layers) {
      contexts.push_back(context(layer));
      choices.push_back(algorithm(layer, layer.tactics.at(0)));
    }
    checked_callback("the algorithm selector's report_algorithms", [&] {
      selector_.reportAlgorithms(addresses(contexts).data(), addresses(choices).data(),
                                 static_cast<int32_t>(layers.size()));
    });
  }

 private:
  template <class Item>
  static std::vector<const Item*> addresses(const std::vector<Item>& items) {
    std::vector<const Item*> pointers;
    for (const Item& item : items) pointers.push_back(&item);
    return pointers;
  }

  static std::vector<OperandInfo> operands(const LayerTactics& layer) {
    std::vector<OperandInfo> all = layer.inputs;
    all.insert(all.end(), layer.outputs.begin(), layer.outputs.end());
    return all;
  }

  static Dims dims_of(const Ints& sizes) { return sizes.size() <= Dims::MAX_DIMS ? to_dims(sizes) : kInvalidDims; }

  static IAlgorithmContext context(const LayerTactics& layer) {
    std::vector<Dims> shapes;
    for (const OperandInfo& x : operands(layer)) {
      shapes.insert(shapes.end(), {dims_of(x.shapes.min), dims_of(x.shapes.opt), dims_of(x.shapes.max)});
    }
    return {layer.name, static_cast<int32_t>(layer.inputs.size()), shapes};
  }

  static IAlgorithm algorithm(const LayerTactics& layer, const TacticInfo& tactic) {
    std::vector<IAlgorithmIOInfo> tensors;
    for (const OperandInfo& x : operands(layer)) tensors.emplace_back(nearest_data_type(x.dtype), dims_of(x.strides));
    return {{static_cast<int64_t>(tactic.id.implementation), static_cast<int64_t>(tactic.id.tactic)},
            static_cast<float>(tactic.milliseconds),
            tactic.workspace_bytes,
            tensors};
  }

  IAlgorithmSelector& selector_;
  bool rejects_empty_;
};

/// Applies each of the three in turn to what the one before has left.
class CombinedSelector final : public TacticSelector {
 public:
  std::unique_ptr<CallersSelector> callers;
  std::optional<size_t> workspace_limit;
  std::optional<EditableCache> cache;

  std::vector<size_t> select(const LayerTactics& layer) override {
    std::vector<size_t> allowed = callers ? callers->select(layer) : std::vector<size_t>();
    if (allowed.empty()) {
      for (size_t i = 0; i < layer.tactics.size(); ++i) allowed.push_back(i);
    }
    if (workspace_limit) {
      size_t least = SIZE_MAX;
      for (const size_t i : allowed) least = std::min(least, layer.tactics[i].workspace_bytes);
      std::erase_if(allowed,
                    [&](size_t i) { return layer.tactics[i].workspace_bytes > std::max(least, *workspace_limit); });
    }
    if (cache) return {cache->choose(layer, allowed)};
    return allowed;
  }

  void report(std::span<const LayerTactics> layers) override {
    if (callers) callers->report(layers);
  }
};

}  // namespace

std::shared_ptr<TacticSelector> tactic_selector(const IBuilderConfig& config, const Reporter& reporter,
                                                std::optional<size_t> workspace_limit) {
  using enum BuilderFlag;
  const auto combined = std::make_shared<CombinedSelector>();
  if (IAlgorithmSelector* selector = config.getAlgorithmSelector()) {
    const bool rejects_empty = config.getFlag(kREJECT_EMPTY_ALGORITHMS) || config.getFlag(kSTRICT_TYPES);
    combined->callers = std::make_unique<CallersSelector>(*selector, rejects_empty);
  }
  combined->workspace_limit = workspace_limit;
  if (config.getFlag(kEDITABLE_TIMING_CACHE) && config.getTimingCache() != nullptr)
    combined->cache.emplace(config.getTimingCache()->entries, reporter);
  return combined->callers || workspace_limit || combined->cache ? combined : nullptr;
}

}  // namespace camshaft::trt
