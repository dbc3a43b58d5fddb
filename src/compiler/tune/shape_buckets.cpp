#include "compiler/tune/shape_buckets.h"

#include <algorithm>
#include <cmath>

#include "compiler/profiles.h"
#include "compiler/tune/tactic_profiler.h"

namespace camshaft::core {
namespace {

constexpr int kLastLikelyStep = 3;
constexpr int kLastWideStep = 9;
constexpr int kLastDeepStep = BucketTactic::kFirstDeepStep + 6;
constexpr int kDoublingsInStep = 3;

bool depends_on(const Shape& shape, int32_t symbol) {
  bool found = false;
  for (const Dim& size : shape) size.for_each_symbol([&](const Symbol& used) { found |= used.id == symbol; });
  return found;
}

}  // namespace

ShapeBuckets::ShapeBuckets(const ProfilePlan& profile_plan)
    : program_(profile_plan.program), steps_{{0, profile_plan.tuning}} {
  find_axes(profile_plan);
  for (const int direction : {-1, 1}) {
    Ints symbols = profile_plan.tuning;
    for (int step = direction; std::abs(step) <= kLastLikelyStep && take_step(direction, symbols); step += direction) {
      if (guards_hold(program_, symbols)) steps_[step] = symbols;
    }
  }
}

void ShapeBuckets::find_axes(const ProfilePlan& profile_plan) {
  constexpr int64_t kLikelyBatch = 64, kLikelyLength = 16;
  const std::map<int32_t, SymbolRange> ranges = symbol_ranges(profile_plan.program.inputs, profile_plan.profile);
  for (const Port& input : profile_plan.program.inputs) {
    for (size_t i = 0; i < input.type.rank(); ++i) {
      const Symbol* symbol = input.type.shape[i].symbol();
      if (symbol == nullptr || std::ranges::count(axes_, symbol->id, &Axis::symbol) > 0) continue;
      // With no range given, batches are likely to grow and sequences to shrink.
      const int64_t usual = profile_plan.tuning[symbol->id];
      const bool is_batch = i == 0;
      const bool is_length = !is_batch && input.type.rank() < 4;
      Axis axis{symbol->id, is_length ? kLikelyLength : usual, is_batch ? kLikelyBatch : usual, symbol->max, is_batch};
      if (const auto given = ranges.find(symbol->id); given != ranges.end()) {
        axis.min = given->second.min;
        axis.max = given->second.max;
        axis.limit = std::min(axis.limit, axis.max);
      }
      axis.min = std::min(usual, std::max({axis.min, symbol->min, int64_t{1}}));
      axis.max = std::max(usual, std::min(axis.max, symbol->max));
      axes_.push_back(axis);
    }
  }
}

/// Doubles or halves the batch while it can, and then the other sizes in turn. False if that changes little.
bool ShapeBuckets::take_step(int direction, Ints& symbols) const {
  const auto moved = [&](const Axis& axis) {
    const int64_t size = symbols[axis.symbol];
    return direction > 0 ? std::min(size * 2, axis.max) : std::max(size / 2, axis.min);
  };
  const auto priority = [&](const Axis& axis) { return std::pair(!axis.is_batch, direction * symbols[axis.symbol]); };
  double change = 1;
  for (int i = 0; i < kDoublingsInStep; ++i) {
    const Axis* next = nullptr;
    for (const Axis& axis : axes_) {
      if (moved(axis) != symbols[axis.symbol] && (next == nullptr || priority(axis) < priority(*next))) next = &axis;
    }
    if (next == nullptr) break;
    change *= static_cast<double>(moved(*next)) / static_cast<double>(symbols[next->symbol]);
    symbols[next->symbol] = moved(*next);
  }
  return std::max(change, 1 / change) > 2;
}

/// Each doubling goes to the smallest of `axes` that the model lets grow.
ShapeBuckets::Steps ShapeBuckets::grow(Ints symbols, const std::vector<Axis>& axes, int first_step,
                                       int last_step) const {
  std::vector<Axis> growing = axes;
  const auto double_one = [&] {
    while (!growing.empty()) {
      const auto axis = std::ranges::min_element(growing, {}, [&](const Axis& each) { return symbols[each.symbol]; });
      Ints doubled = symbols;
      doubled[axis->symbol] = std::max<int64_t>(symbols[axis->symbol] * 2, 1);
      if (doubled[axis->symbol] <= axis->limit && guards_hold(program_, doubled)) {
        symbols = doubled;
        return true;
      }
      growing.erase(axis);
    }
    return false;
  };
  Steps steps;
  for (int step = first_step; step <= last_step; ++step) {
    int doublings = 0;
    while (doublings < kDoublingsInStep && double_one()) ++doublings;
    if (doublings > 1) steps[step] = symbols;
  }
  return steps;
}

ShapeBuckets::Steps ShapeBuckets::wider(const Layer& layer) const {
  std::vector<Axis> axes = axes_;
  std::erase_if(axes, [&](const Axis& axis) { return !depends_on(layer.problem.outputs[0].shape, axis.symbol); });
  return grow(steps_.rbegin()->second, axes, kLastLikelyStep + 1, kLastWideStep);
}

ShapeBuckets::Steps ShapeBuckets::deeper(const Layer& layer) const {
  const auto is_summed_over = [&](const Axis& axis) {
    const auto reads = [&](const Operand& input) { return depends_on(input.shape, axis.symbol); };
    return std::ranges::any_of(layer.problem.inputs, reads) && !depends_on(layer.problem.outputs[0].shape, axis.symbol);
  };
  std::vector<Axis> axes;
  std::ranges::copy_if(axes_, std::back_inserter(axes), is_summed_over);
  return grow(steps_.at(0), axes, BucketTactic::kFirstDeepStep, kLastDeepStep);
}

ShapeBuckets::Steps ShapeBuckets::steps_around(const Layer& layer, int step) const {
  if (step <= kLastLikelyStep) return steps_;
  Steps around = step < BucketTactic::kFirstDeepStep ? steps_ : Steps{{0, steps_.at(0)}};
  around.merge(step < BucketTactic::kFirstDeepStep ? wider(layer) : deeper(layer));
  return around;
}

std::optional<Ints> ShapeBuckets::shape_at(const Layer& layer, int step) const {
  const Steps around = steps_around(layer, step);
  return around.contains(step) ? std::optional(around.at(step)) : std::nullopt;
}

std::optional<BucketTactic> ShapeBuckets::bucket_tactic(const Layer& layer, int step, const Tactic& tactic) const {
  const Steps around = steps_around(layer, step);
  const auto here = around.find(step);
  if (step == 0 || here == around.end()) return std::nullopt;
  BucketTactic bucket_tactic{step, 0, tactic};
  const double size = bucket_tactic.measure(layer, here->second);
  const double before = bucket_tactic.measure(layer, std::next(here, step < 0 ? 1 : -1)->second);
  if (step < 0 ? size >= before : size <= before) return std::nullopt;
  bucket_tactic.threshold = std::sqrt(size * before);
  return bucket_tactic;
}

}  // namespace camshaft::core
