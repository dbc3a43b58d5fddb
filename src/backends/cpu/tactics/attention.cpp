// Attention for a block of queries at a time, whose scores never leave the thread's cache.
#include "backends/cpu/parts/attention.h"

#include <algorithm>

#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

constexpr int64_t kMostQueries = 48, kLeastQueries = 12, kScoreElements = 32768;

class Blocks {
 public:
  Blocks(const AttentionSetup& setup, const AttentionSizes& sizes, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup), sizes_(sizes), launch_(launch) {
    slots_ = Slots(workspace, setup.machine.threads, [&](BumpAllocator& memory) { cut_scratch(memory); });
  }

  void execute() const {
    const Scoring scoring(setup_, sizes_, launch_);
    const Mapper::Bound keys(setup_.keys, launch_);
    const Mapper::Bound values(setup_.values, launch_);
    int64_t longest = 1;
    for (int64_t batch = 0; batch < sizes_.batches; ++batch) longest = std::max(longest, scoring.length(batch));
    const int64_t most =
        std::clamp(kScoreElements / round_up(longest, kMaxLanes) / 12 * 12, kLeastQueries, kMostQueries);
    const int64_t groups = sizes_.batches * sizes_.groups;
    const int64_t rows = sizes_.rows_of_group();
    const int threads = setup_.machine.threads;
    const int64_t wanted = threads > 1 ? ceil_div(rows, ceil_div(3 * threads, groups)) : rows;
    const int64_t each = std::min(most, round_up(wanted, kLeastQueries));
    const int64_t blocks = ceil_div(rows, each);
    std::array<int64_t, kMaxThreads> packed;
    std::fill_n(packed.begin(), threads, -1);
    parallel_for(threads, groups * blocks, [&](int64_t task, int slot) {
      BumpAllocator allocator(slots_[slot]);
      const Scratch scratch = cut_scratch(allocator);
      const int64_t group = task / blocks;
      const int64_t first = task % blocks * each;
      const int64_t length = scoring.length(group / sizes_.groups);
      if (packed[slot] != group) pack(keys, values, group, length, scratch);
      packed[slot] = group;
      attend(scoring, group * rows + first, std::min(each, rows - first), length, scratch);
    });
  }

 private:
  struct Scratch {
    float *keys, *values, *queries, *scores, *results;
  };

  Panels key_panels(int64_t length) const { return setup_.gemm.panels(1, length, sizes_.depth); }
  Panels value_panels(int64_t length) const { return setup_.gemm.panels(1, sizes_.width, length); }

  Scratch cut_scratch(BumpAllocator& memory) const {
    return {memory.take<float>(key_panels(sizes_.capacity).elements()),
            memory.take<float>(value_panels(sizes_.capacity).elements()),
            memory.take<float>(kMostQueries * sizes_.depth),
            memory.take<float>(std::max(kScoreElements, kLeastQueries * round_up(sizes_.capacity, kMaxLanes))),
            memory.take<float>(kMostQueries * sizes_.width)};
  }

  void pack(const Mapper::Bound& keys, const Mapper::Bound& values, int64_t group, int64_t length,
            const Scratch& scratch) const {
    const Panels of_keys = key_panels(length);
    for (int64_t i = 0; i < of_keys.count(); ++i)
      of_keys.pack(keys, group * sizes_.depth, i, scratch.keys, sizeof(float));
    const Panels of_values = value_panels(length);
    for (int64_t i = 0; i < of_values.count(); ++i)
      of_values.pack(values, group * sizes_.capacity, i, scratch.values, sizeof(float));
  }

  void multiply(Matrix a, GemmArgs args, const Panels& panels, Matrix c) const {
    std::array<const void*, kMostQueries> pointers;
    for (int64_t r = 0; r < args.rows; ++r) pointers[r] = static_cast<const float*>(a.data) + r * a.pitch;
    args.a = pointers.data();
    args.c = c.data;
    args.c_pitch = c.pitch;
    setup_.gemm.multiply(args, panels);
  }

  void attend(const Scoring& scoring, int64_t first, int64_t rows, int64_t length, const Scratch& scratch) const {
    const Panels of_keys = key_panels(length);
    const Panels of_values = value_panels(length);
    KeyRange keys = scoring.visible(first, rows);
    keys.begin -= keys.begin % of_keys.width;
    const Matrix scores{scratch.scores, round_up(length, kMaxLanes)};
    scoring.read_queries(first, rows, scratch.queries);
    multiply({scratch.queries, sizes_.depth},
             {.rows = rows,
              .k_size = sizes_.depth,
              .b = scratch.keys,
              .first_panel = keys.begin / of_keys.width,
              .end_panel = ceil_div(keys.end, of_keys.width)},
             of_keys, scores);
    scoring.adjust(first, rows, keys, scores);
    std::array<float, kMostQueries> factors;
    for (int64_t r = 0; r < rows; ++r)
      factors[r] = scoring.normaliser(scoring.exponentiate(first + r, keys, scratch.scores + r * scores.pitch).total);

    multiply(scores,
             {.rows = rows,
              .k_size = keys.count(),
              .b = scratch.values,
              .end_panel = of_values.count(),
              .first_step = keys.begin},
             of_values, {scratch.results, sizes_.width});
    for (int64_t r = 0; r < rows; ++r) {
      float* result = scratch.results + r * sizes_.width;
      setup_.machine.simd.elementwise.rescale(result, 0, factors[r], result, sizes_.width);
    }
    scoring.write(first, rows, scratch.results);
  }

  const AttentionSetup& setup_;
  const AttentionSizes& sizes_;
  const Launch& launch_;
  Slots slots_;
};

class AttentionKernel : public Kernel {
 public:
  AttentionKernel(const Machine& machine, const KernelRequest& request) : setup_(machine, request.problem) {}

  void launch(const Launch& launch) const override {
    BumpAllocator workspace(launch.workspace);
    attend(launch, workspace, true);
  }

  size_t workspace_bytes(Symbols symbols) const override {
    BumpAllocator workspace;
    attend({.symbols = symbols}, workspace, false);
    return workspace.used();
  }

 private:
  void attend(const Launch& launch, BumpAllocator& workspace, bool runs) const {
    const AttentionSizes sizes(setup_, launch.symbols);
    if (has_few_queries(setup_, sizes)) return attend_few_queries(setup_, sizes, launch, workspace, runs);
    const Blocks blocks(setup_, sizes, launch, workspace);
    if (runs) blocks.execute();
  }

  AttentionSetup setup_;
};

Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  if (!problem.op.is<ops::Attention>() || carrier(problem.inputs[0].dtype) != DType::f32) return {};
  return {{"blocks", 1.5 * problem.flops(symbols) / machine.flops(), true}};
}

}  // namespace

const Family attention_family = {"attention", offers, make_kernel<AttentionKernel>};

}  // namespace camshaft::core::cpu
