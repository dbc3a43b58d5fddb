// Attention for a few queries. Threads take runs of each group's keys, and read them once for all of its heads. The
// runs have a fixed length, so the result does not depend on the number of threads.
#include <algorithm>
#include <cmath>

#include "backends/cpu/parts/attention.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/simd/streaming/streaming.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

/// With more rows in a group, packing its keys pays.
constexpr int64_t kMostRows = 16;
constexpr int64_t kRunLength = 128;
/// Less work than this, in elements, is not worth waking a thread for.
constexpr int64_t kLeastSharedWork = 8192;

/// Keys or values.
struct Cache {
  Cache(const Operand& operand, const void* buffer, Symbols symbols) : width(width_of(operand.dtype)) {
    data = static_cast<const std::byte*>(buffer) + operand.offset.eval(symbols) * width;
    for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] = operand.strides[axis].eval(symbols);
  }

  const void* at(int64_t batch, int64_t group, int64_t position) const {
    return data + (batch * strides[0] + group * strides[1] + position * strides[2]) * width;
  }

  const std::byte* data;
  int64_t width;
  std::array<int64_t, 3> strides;
};

class FewQueries {
 public:
  FewQueries(const AttentionSetup& setup, const AttentionSizes& sizes, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        sizes_(sizes),
        launch_(launch),
        streaming_(streaming_loops(setup.machine.simd)),
        groups_(sizes.batches * sizes.groups),
        rows_(sizes.rows_of_group()),
        most_runs_(ceil_div(sizes.capacity, kRunLength)),
        sums_(workspace.take<float>(groups_ * most_runs_ * rows_ * sizes.width)),
        weights_(workspace.take<Scoring::Weights>(groups_ * most_runs_ * rows_)) {
    slots_ = Slots(workspace, setup.machine.threads, [&](BumpAllocator& memory) { cut_scratch(memory); });
  }

  void execute() const {
    const Scoring scoring(setup_, sizes_, launch_);
    const Cache keys(setup_.inputs[1], launch_.inputs[1], launch_.symbols);
    const Cache values(setup_.inputs[2], launch_.inputs[2], launch_.symbols);
    int64_t longest = 0;
    for (int64_t group = 0; group < groups_; group += sizes_.groups)
      longest = std::max(longest, scoring.visible(group * rows_, rows_).count());
    const int64_t runs = ceil_div(longest, kRunLength);
    const auto threads_for = [&](int64_t work) { return work < kLeastSharedWork ? 1 : setup_.machine.threads; };
    parallel_for(threads_for(groups_ * longest * sizes_.depth), groups_ * runs, [&](int64_t task, int slot) {
      BumpAllocator allocator(slots_[slot]);
      attend(scoring, keys, values, task / runs, task % runs, cut_scratch(allocator));
    });
    parallel_for(threads_for(groups_ * runs * rows_ * sizes_.width / 4), groups_, [&](int64_t group, int slot) {
      BumpAllocator allocator(slots_[slot]);
      combine(scoring, group, cut_scratch(allocator));
    });
  }

 private:
  struct Scratch {
    float *queries, *scores, *factors, *results;
  };

  Scratch cut_scratch(BumpAllocator& memory) const {
    return {memory.take<float>(rows_ * sizes_.depth), memory.take<float>(rows_ * kRunLength),
            memory.take<float>(most_runs_), memory.take<float>(rows_ * sizes_.width)};
  }

  /// Where a run's first row is among the partial results.
  int64_t part_of(int64_t group, int64_t run) const { return (group * most_runs_ + run) * rows_; }

  void by_few_rows(void (*loop)(const FloatRows&), FloatRows rows) const {
    for (int64_t done = 0; done < rows_; done += rows.x_rows) {
      rows.x_rows = std::min(kMostFewRows, rows_ - done);
      loop(rows);
      rows.x += rows.x_rows * rows.x_pitch;
      rows.out += rows.x_rows * rows.out_pitch;
    }
  }

  void attend(const Scoring& scoring, const Cache& keys, const Cache& values, int64_t group, int64_t run,
              const Scratch& scratch) const {
    const int64_t first = group * rows_;
    const KeyRange seen = scoring.visible(first, rows_);
    KeyRange range = seen;
    range.begin += run * kRunLength;
    range.end = std::min(range.end, range.begin + kRunLength);
    if (range.count() <= 0) return;
    const auto start = [&](const Cache& cache) {
      return cache.at(group / sizes_.groups, group % sizes_.groups, range.begin);
    };
    const FloatRowLoops& loops = streaming_.rows_of(setup_.inputs[1].dtype);
    const auto distance = [](const void* from, const void* to) {
      return reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(from);
    };
    const int64_t next = range.end < seen.end ? group : std::min(group + 1, groups_ - 1);
    const int64_t to_values = distance(start(keys), start(values));
    const int64_t to_next_keys = distance(start(values), keys.at(next / sizes_.groups, next % sizes_.groups,
                                                                 range.end < seen.end ? range.end : seen.begin));
    scoring.read_queries(first, rows_, scratch.queries);
    by_few_rows(loops.dot, {scratch.queries, 0, sizes_.depth, start(keys), range.count(), sizes_.depth, keys.strides[2],
                            scratch.scores, kRunLength, to_values});
    scoring.adjust(first, rows_, range, {scratch.scores, kRunLength});
    const int64_t part = part_of(group, run);
    for (int64_t r = 0; r < rows_; ++r)
      weights_[part + r] = scoring.exponentiate(first + r, range, scratch.scores + r * kRunLength);
    by_few_rows(loops.weigh, {scratch.scores, 0, kRunLength, start(values), range.count(), sizes_.width,
                              values.strides[2], sums_ + part * sizes_.width, sizes_.width, to_next_keys});
  }

  void combine(const Scoring& scoring, int64_t group, const Scratch& scratch) const {
    const int64_t runs = ceil_div(scoring.visible(group * rows_, rows_).count(), kRunLength);
    const int64_t width = sizes_.width;
    for (int64_t r = 0; r < rows_; ++r) {
      const auto weights = [&](int64_t run) { return weights_[part_of(group, run) + r]; };
      float peak = -INFINITY;
      for (int64_t run = 0; run < runs; ++run) peak = std::max(peak, weights(run).peak);
      float total = 0;
      for (int64_t run = 0; run < runs; ++run) {
        scratch.factors[run] = weights(run).total > 0 ? std::exp(weights(run).peak - peak) : 0;
        total += scratch.factors[run] * weights(run).total;
      }
      float* result = scratch.results + r * width;
      const float* sums = sums_ + (part_of(group, 0) + r) * width;
      streaming_.rows_of(DType::f32).weigh({scratch.factors, 1, 0, sums, runs, width, rows_ * width, result, 0});
      setup_.machine.simd.elementwise.rescale(result, 0, scoring.normaliser(total), result, width);
    }
    scoring.write(group * rows_, rows_, scratch.results);
  }

  const AttentionSetup& setup_;
  const AttentionSizes& sizes_;
  const Launch& launch_;
  const StreamingLoops& streaming_;
  int64_t groups_, rows_, most_runs_;
  /// For each run and row: the values' weighted sum, and the weights' peak and total.
  float* sums_;
  Scoring::Weights* weights_;
  Slots slots_;
};

}  // namespace

bool has_few_queries(const AttentionSetup& setup, const AttentionSizes& sizes) {
  return sizes.rows_of_group() <= kMostRows && size_of(setup.inputs[1].dtype) > 1 &&
         has_adjacent_columns(setup.inputs[1]) && has_adjacent_columns(setup.inputs[2]);
}

void attend_few_queries(const AttentionSetup& setup, const AttentionSizes& sizes, const Launch& launch,
                        BumpAllocator& workspace, bool runs) {
  const FewQueries attention(setup, sizes, launch, workspace);
  if (runs) attention.execute();
}

}  // namespace camshaft::core::cpu
