#include "ops/sample.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/loops.h"

namespace camshaft::core::ops {
namespace {

constexpr int64_t kMostChoices = int64_t{1} << 30;

struct Settings {
  double temperature;
  int64_t top_k;
  double top_p;
  SampleNoise noise;
};

int64_t draw(std::span<const double> logits, const Settings& settings) {
  const auto nan = std::ranges::find_if(logits, [](double x) { return std::isnan(x); });
  if (nan != logits.end()) return nan - logits.begin();
  Ints order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return logits[i]; });
  const double largest = logits[order[0]];
  if (!(settings.temperature > 0) || !std::isfinite(largest)) return order[0];

  const bool has_top_k = settings.top_k > 0 && settings.top_k < std::ssize(order);
  const double least = has_top_k ? logits[order[settings.top_k - 1]] : -INFINITY;
  std::erase_if(order, [&](int64_t i) { return logits[i] < least || std::isinf(logits[i]); });
  const auto weight = [&](int64_t i) { return std::exp((logits[i] - largest) / settings.temperature); };
  double total = 0;
  for (const int64_t i : order) total += weight(i);

  int64_t winner = order[0];
  double best = 0;
  double passed = 0;
  double previous = largest;
  for (const int64_t i : order) {
    if (logits[i] < previous && settings.top_p < 1 && passed >= settings.top_p * total) break;
    previous = logits[i];
    passed += weight(i);
    const double score = weight(i) / -std::log(static_cast<double>(settings.noise.uniform(i)));
    if (score <= best) continue;
    best = score;
    winner = i;
  }
  return winner;
}

}  // namespace

Types Sample::infer(TypeContext& c) const {
  using enum DType;
  constexpr std::pair<const char*, DType> kSettings[] = {
      {"temperature", f32}, {"top_k", i64}, {"top_p", f32}, {"seed", i64}, {"counter", i64}};
  c.require_inputs(1 + std::size(kSettings));
  const Type& logits = c.input(kLogits);
  if (logits.rank() != 2 || (logits.dtype != f32 && logits.dtype != f16 && logits.dtype != bf16))
    fail("the logits must be a matrix of FP32, FP16 or BF16, but are {}", logits.str());
  c.require(is_at_most(1, logits.shape[1]), "there is nothing to choose from in rows of length {}", {logits.shape[1]});
  c.require(is_at_most(logits.shape[1], kMostChoices), "rows of {} logits are too long", {logits.shape[1]});
  size_t input = kTemperature;
  for (const auto& [what, dtype] : kSettings) {
    const Type& setting = c.input(input++);
    if (setting.dtype != dtype && (dtype != i64 || setting.dtype != i32))
      fail("{} must be {}, but is {}", what, dtype == f32 ? "FP32" : "int32 or int64", setting.str());
    c.require_fits(setting.shape, {logits.shape[0]}, what);
  }
  return {{c.input(kCounter).dtype, {logits.shape[0]}}};
}

void Sample::reference(const Evaluation& e) const {
  const std::vector<double> logits = to_doubles(e.in[kLogits]);
  const int64_t length = e.in[kLogits].shape()[1];
  std::vector<Word> drawn;
  for_each_index(e.out[0].shape(), [&](const Ints& at) {
    const int64_t row = at[0];
    const auto of_row = [&](const auto& values) { return values[values.size() > 1 ? row : 0]; };
    const Settings settings{of_row(to_doubles(e.in[kTemperature])),
                            of_row(to_ints(e.in[kTopK])),
                            of_row(to_doubles(e.in[kTopP])),
                            {of_row(to_ints(e.in[kSeed])), row, of_row(to_ints(e.in[kCounter]))}};
    drawn.push_back(draw(std::span(logits).subspan(row * length, length), settings));
  });
  write(e.out[0], drawn);
}

CAMSHAFT_DEFINE_OP(Sample);

}  // namespace camshaft::core::ops
