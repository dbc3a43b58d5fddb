#include "compiler/quantization/input_study.h"

#include <algorithm>

#include "base/file.h"
#include "base/parallel.h"
#include "compiler/accuracy/sample_runner.h"
#include "ops/conv.h"
#include "passes/quantization/numerics/step_search.h"

namespace camshaft::core {
namespace {

/// What is kept of each tensor to choose its steps by.
constexpr int64_t kKeptElements = 1 << 20, kFewestKeptRows = 256;
/// The rows that a product's moments come from. Fewer would fit the samples and not the inputs to come.
constexpr int64_t kMomentRows = 4096, kFewestMomentRows = 64;
/// With more, one channel would outgrow a block of moments.
constexpr int64_t kMostTaps = 512;

/// The sizes of a convolution's window. A MatMul has none.
Ints taps_of(const Graph& graph, const Node& product) {
  const Ints shape = eval(graph.type(product.inputs[1]).shape);
  return product.op.is<ops::Conv>() ? Ints(shape.begin() + 1, shape.end() - 1) : Ints();
}

/// Up to `count` of the rows that a product multiplies by its weights. `variety` changes which.
std::vector<float> some_rows(const Node& product, const Ints& taps, const Tensor& input, int64_t count,
                             size_t variety) {
  const Ints& shape = input.shape();
  const Ints strides = dense_strides(shape);
  const auto* conv = product.op.as<ops::Conv>();
  Ints places(shape.begin(), shape.end() - 1), before;
  for (size_t axis = 0; conv != nullptr && axis < taps.size(); ++axis) {
    // Padding that depends on the input's size is even, to within a pixel, and statistics need no more.
    const int64_t span = (taps[axis] - 1) * conv->window.dilations[axis];
    const auto amount = [&](const Dim& padding) { return padding.is_static() ? padding.value() : span / 2; };
    before.push_back(amount(conv->window.before[axis]));
    const int64_t room = places[axis + 1] + before[axis] + amount(conv->window.after[axis]) - span;
    places[axis + 1] = ceil_div(std::max<int64_t>(room, 0), conv->window.strides[axis]);
  }
  const int64_t total = core::product(places), channels = shape.back();
  const Ints place_strides = dense_strides(places);
  std::vector<float> rows;
  for (int64_t place : passes::scattered_positions(total, count)) {
    place = (place + static_cast<int64_t>(variety)) % total;
    Ints tap(taps.size());
    do {
      int64_t offset = conv != nullptr ? place / place_strides[0] * strides[0] : place * channels;
      bool is_inside = true;
      for (size_t axis = 0; axis < taps.size(); ++axis) {
        const int64_t position = place / place_strides[axis + 1] % places[axis + 1] * conv->window.strides[axis] +
                                 tap[axis] * conv->window.dilations[axis] - before[axis];
        is_inside = is_inside && position >= 0 && position < shape[axis + 1];
        offset += position * strides[axis + 1];
      }
      rows.resize(rows.size() + channels);
      if (is_inside) std::copy_n(&input.as<const float>()[offset], channels, rows.end() - channels);
    } while (core::advance(tap, taps));
  }
  return rows;
}

}  // namespace

void InputStudy::observe(const Values& values, const std::function<void(size_t, size_t, const Tensor&)>& visit) const {
  if (values.empty()) return;
  SampleRunner runner = SampleRunner::exposing(graph_, values, backends_, options_);
  for (size_t sample = 0; sample < samples_.size(); ++sample) {
    monitor_.tick("calibrate", sample, samples_.size());
    const std::vector<Tensor> seen = runner.run(samples_[sample]);
    parallel_jobs(seen.size(), [&](size_t i) {
      if (seen[i].size() > 0) visit(sample, i, convert(seen[i], DType::f32));
    });
  }
}

void InputStudy::choose_steps(const passes::Scheme& scheme, const std::vector<passes::Site>& sites,
                              passes::QuantizationChoices& choices) const {
  Values values;
  for (const passes::Site& site : sites) values.push_back(site.value);
  std::vector<passes::StepSearch> searches(sites.size());
  observe(values, [&](size_t sample, size_t i, const Tensor& tensor) {
    const int64_t channels = tensor.shape().back();
    const int64_t kept = ceil_div(std::max(kKeptElements / channels, kFewestKeptRows), std::ssize(samples_));
    const std::span<const float> all = tensor.as<const float>();
    if (samples_.size() > 1) return searches[i].folds[sample % 2].add(all, channels, kept);
    const size_t half = tensor.size() / channels / 2 * channels;
    searches[i].folds[0].add(all.first(half), channels, kept / 2);
    searches[i].folds[1].add(all.subspan(half), channels, kept / 2);
  });

  std::vector<passes::FoundSteps> found(sites.size());
  const auto search_site = [&](size_t i) {
    passes::StepSearch search = std::move(searches[i]);
    const std::vector<const Node*>& readers = sites[i].readers;
    for (const Node* reader : readers) search.readers.push_back(passes::weights_of(graph_, *reader));
    search.clip = scheme.range(sites[i].value).clip;
    search.is_non_negative = scheme.range(sites[i].value).non_negative;
    search.may_have_zero_points = sites[i].may_have_zero_points();
    const auto is_conv = [](const passes::ProductWeights& weights) { return weights.is_conv; };
    search.may_scale_rows = !readers.empty() && std::ranges::none_of(search.readers, is_conv);
    found[i] = passes::search_steps(search);
    for (const passes::ProductWeights& weights : search.readers) evict(weights.tensor);
  };
  parallel_jobs(sites.size(), search_site, [&](size_t done) { monitor_.tick("calibrate", done, sites.size()); });

  for (size_t i = 0; i < sites.size(); ++i) {
    if (std::optional<passes::ChannelRanges>& ranges = found[i].channels; ranges && !found[i].prefers_rows)
      choices.channels[sites[i].value] = std::move(*ranges);
    if (!found[i].row_ranges.empty()) choices.row_ranges[sites[i].value] = std::move(found[i].row_ranges);
    for (const Node* reader : sites[i].readers) {
      if (found[i].prefers_rows) choices.by_rows.insert(reader->outputs[0]);
    }
  }
}

std::map<Value, passes::InputMoments> InputStudy::moments(std::vector<const Node*> products) const {
  std::erase_if(products, [&](const Node* node) {
    const auto* conv = node->op.as<ops::Conv>();
    return (conv != nullptr && conv->groups > 1) || product(taps_of(graph_, *node)) > kMostTaps;
  });
  Values inputs;
  for (const Node* node : products) inputs.push_back(node->inputs[0]);
  std::vector<std::optional<passes::InputMoments>> seen(products.size());
  observe(inputs, [&](size_t sample, size_t i, const Tensor& tensor) {
    const Ints taps = taps_of(graph_, *products[i]);
    std::optional<passes::InputMoments>& own = seen[i];
    if (!own) own.emplace(product(taps), tensor.shape().back());
    own->add(some_rows(*products[i], taps, tensor, ceil_div(kMomentRows, std::ssize(samples_)), sample));
  });
  std::map<Value, passes::InputMoments> by_result;
  for (size_t i = 0; i < products.size(); ++i) {
    if (std::optional<passes::InputMoments>& own = seen[i]; own && own->rows() >= kFewestMomentRows)
      by_result.emplace(products[i]->outputs[0], std::move(*own));
  }
  return by_result;
}

}  // namespace camshaft::core
