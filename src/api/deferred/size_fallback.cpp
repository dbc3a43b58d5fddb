#include "api/deferred/size_fallback.h"

#include <algorithm>

#include "compiler/profiles.h"
#include "runtime/input_check.h"

namespace camshaft::core {
namespace {

using Place = SizeFallback::Place;

/// Each later use of a symbol, with its first.
std::vector<std::pair<Place, Place>> equal_sizes(const std::vector<Port>& inputs) {
  std::map<int32_t, Place> first_uses;
  std::vector<std::pair<Place, Place>> pairs;
  for (size_t input = 0; input < inputs.size(); ++input) {
    for (size_t axis = 0; axis < inputs[input].type.rank(); ++axis) {
      const Symbol* symbol = inputs[input].type.shape[axis].symbol();
      if (symbol == nullptr) continue;
      const auto [first, is_new] = first_uses.try_emplace(symbol->id, Place{input, axis});
      if (!is_new) pairs.emplace_back(first->second, Place{input, axis});
    }
  }
  return pairs;
}

std::vector<Guard> squeezes_among(std::vector<Guard> guards) {
  std::erase_if(guards, [](const Guard& guard) { return guard.rule != onnx::kSqueezeRule; });
  return guards;
}

bool any_fails(const std::vector<Guard>& guards, const Ints& symbols) {
  return std::ranges::any_of(guards, [&](const Guard& guard) { return guard.condition.eval(symbols) == 0; });
}

/// Why a plan does not take inputs of these sizes, or "".
std::string why_refused(const Plan& plan, std::span<const TensorView> inputs) try {
  Ints symbols(plan.program().symbol_count);
  bind_symbols(plan, inputs, symbols);
  check_guards(plan.program().blocks.front().guards, symbols);
  return "";
} catch (const Error& error) {
  return error.what();
}

}  // namespace

std::optional<size_t> SizeFallback::bytes_to_keep(const Program& program) {
  constexpr size_t kSmallModel = 1 << 20;
  // A batch of one is too common to leave to the model's file, and such a Squeeze is rare.
  if (!squeezes_among(program.blocks.front().guards).empty()) return SIZE_MAX;
  return equal_sizes(program.inputs).empty() ? std::nullopt : std::optional(kSmallModel);
}

bool SizeFallback::squeezes_an_optimum(const Graph& graph, const std::vector<Profile>& profiles) {
  constexpr int64_t kUsualSize = 64;
  const std::vector<Guard> squeezes = squeezes_among(graph.guards());
  if (squeezes.empty()) return false;
  std::vector<Port> inputs;
  for (const auto& [name, value] : graph.inputs()) inputs.push_back({name, graph.type(value)});
  return std::ranges::any_of(profiles, [&](const Profile& profile) {
    Ints symbols(graph.symbol_count(), kUsualSize);
    for (const auto& [id, range] : symbol_ranges(inputs, profile)) symbols[id] = range.opt;
    return any_fails(squeezes, symbols);
  });
}

SizeFallback::SizeFallback(std::shared_ptr<const Plan> usual, const PlanFile& file, const WrittenModel& written,
                           const LoadOptions& options, Backends backends)
    : usual_(std::move(usual)),
      equal_sizes_(equal_sizes(usual_->program().inputs)),
      squeezes_(squeezes_among(usual_->program().blocks.front().guards)),
      file_(file),
      written_(written),
      options_{.cache_dir = options.cache_dir, .allow_fallback = options.allow_fallback},
      backends_(std::move(backends)) {}

bool SizeFallback::is_needed(std::span<const TensorView> inputs) const {
  for (const auto& [first, later] : equal_sizes_) {
    if (inputs[first.input].shape[first.axis] != inputs[later.input].shape[later.axis]) return true;
  }
  if (squeezes_.empty()) return false;
  Ints symbols(usual_->program().symbol_count);
  bind_symbols(*usual_, inputs, symbols);
  return any_fails(squeezes_, symbols);
}

std::shared_ptr<const Plan> SizeFallback::plan_for(std::span<const TensorView> inputs,
                                                   const Specializer::ValueOf& value_of) {
  check_ranges(usual_->program().inputs, file_.model.profiles, inputs);
  try {
    std::shared_ptr<const Plan> plan = specializer().plan_for(inputs, value_of);
    if (const std::string why = why_refused(*plan, inputs); !why.empty()) throw Error(why);
    return plan;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    fail("{}. The model could not be built for these sizes either: {}", why_refused(*usual_, inputs), error.what());
  }
}

Specializer& SizeFallback::specializer() {
  const std::lock_guard lock(mutex_);
  if (specializer_) return *specializer_;
  deferred_.model = {{}, file_.model.precision, file_.model.disabled_passes, file_.model.profiles};
  DeferredModel& model = deferred_.deferred.emplace(file_.size_fallback.value());  // NOLINT(bugprone-unchecked-*)
  if (model.onnx.empty()) {
    if (const std::string why = written_.why_missing(); !why.empty())
      fail("{}. If the sizes are meant to differ, build with shapes that fix one of them", why);
    DeferredModel copy = written_.copy();
    model.onnx = std::move(copy.onnx);
    model.external_data = std::move(copy.external_data);
  }
  specializer_ = std::make_unique<Specializer>(deferred_, options_, backends_);
  return *specializer_;
}

}  // namespace camshaft::core
