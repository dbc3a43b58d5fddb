// Persistent, warp-specialised attention on Hopper's tensor cores.
//
// Producer warps fill rings of queries, keys and values by TMA. Each consumer warpgroup has 64 queries. In one step it
// starts the scores of a tile of keys and the weighted sum of the tile before, and makes the new weights while that
// sum runs. The steps run on from one work item into the next. attention/sm90/wgmma.cpp defines these:
//
//   kGroups              the consumer warpgroups. They start their products in turn, so that one's softmax hides under
//                        the others' products
//   kKeys, kValueColumns a tile's keys, and the columns of the values that one work item takes
//   kHoldsQueries        queries wait in registers, which halves what the scores read from shared memory
//   kRotatesQueries      they first get their rotary embedding
//   kKeyPitch, kValuePitch, kStages, kQueryStages, kPairsTiles    see pipeline.cuh
//   scoring::wgmma, summing::wgmma    the two instructions
#pragma once
#include "attention/sm90/destination.cuh"
#include "attention/sm90/rotate_queries.cuh"

constexpr int kDepthSteps = tiles_of(kDepth * sizeof(T), 32), kKeySteps = kKeys * sizeof(T) / 32;

template <int kRows>
DEVICE void pin(u32 (&operands)[kRows][4]) {
  UNROLL
  for (int i = 0; i < kRows * 4; ++i) asm volatile("" : "+r"(operands[i / 4][i % 4])::"memory");
}

class Consumer {
 public:
  DEVICE Consumer(const Parameters& p, int warp, SpilledSoftmax& spilled) : p_(p), warp_(warp), spilled_(spilled) {}

  DEVICE void run() {
    if (!work_.next(p_)) return;
    if (warp_ / 4 == kGroups - 1) pass_turn();
    start_item();
    step<Step::first>();
    ROLLED while (true) {
      ROLLED while (key_ < work_.keys.end) step<Step::inner>();
      finished_ = destination();
      if (!work_.next(p_)) break;
      start_item();
      step<Step::next_item>();
    }
    take_turn();
    start_sums();
    pass_turn();
    finish_sums();
    store();
  }

 private:
  enum class Step { first, inner, next_item };

  DEVICE void take_turn() const {
    if (kGroups > 1) asm volatile("bar.sync %0, 256;" ::"r"(1 + warp_ / 4) : "memory");
  }
  DEVICE void pass_turn() const {
    if (kGroups > 1) asm volatile("bar.arrive %0, 256;" ::"r"(warp_ / 4 == kGroups - 1 ? 1 : 2 + warp_ / 4) : "memory");
  }

  template <class Rotation>
  DEVICE void await_queries(const Rotation& rotation) const {
    if constexpr (kRotatesQueries) {
      rotate_queries(rotation, work_, queries_, warp_);
    } else {
      queries_.wait_until_full();
    }
  }

  DEVICE void start_item() {
    key_ = work_.keys.begin;
    tile_.start(p_, work_.segment, work_.head, work_.first_query + warp_ * 16);
    await_queries(p_.rotation);
    if constexpr (kHoldsQueries) {
      const u32 row = (warp_ * 16 + lane_index() % 16) * kKeyPitch + lane_index() / 16 * 16;
      const u32 cell = queries_.address() + (row ^ (row >> 3 & (kKeyPitch - 16)));
      UNROLL
      for (int d = 0; d < kDepthSteps; ++d) {
        const int offset = QueryPanels::offset(d);
        load_matrices(held_queries_[d], (cell ^ offset % kKeyPitch) + offset / kKeyPitch * kKeyPitch);
      }
      pin(held_queries_);
    }
  }

  DEVICE void start_scores(Scores& scores) {
    const u64 keys = swizzled_operand<kKeyPitch>(keys_.address());
    const u64 queries = swizzled_operand<kKeyPitch>(queries_.address() + warp_ / 4 * 64 * kKeyPitch);
    wgmma_fence();
    UNROLL
    for (int d = 0; d < kDepthSteps; ++d) {
      if constexpr (kHoldsQueries) {
        scoring::wgmma(scores, held_queries_[d], keys + KeyPanels::offset(d) / 16, d > 0);
      } else {
        scoring::wgmma(scores, queries + QueryPanels::offset(d) / 16, keys + KeyPanels::offset(d) / 16, d > 0);
      }
    }
    wgmma_commit();
  }

  DEVICE void start_sums() {
    u64 values = swizzled_operand<kValuePitch>(values_.address());
    // Where K runs down the rows, the descriptor also says how far apart the panels are.
    if (!kValuesAreTransposed) values += u64(ValuePanels::kPanelBytes / 16 - 1) << 16;
    values_.wait_until_full();
    wgmma_fence();
    UNROLL
    for (int j = 0; j < kKeySteps; ++j) {
      const int offset = kValuesAreTransposed ? ValuePanels::offset(j) : j * 16 * kValuePitch;
      summing::wgmma(sums_, weights_[j], values + offset / 16, j > 0 || has_sums_);
    }
    wgmma_commit();
  }

  DEVICE void finish_sums() {
    wgmma_wait<0>();
    pin(sums_);
    values_.release();
  }

  template <Step kStep>
  DEVICE void step() {
    const QueryTile::Operands operands = tile_.fetch(p_, work_.segment, key_);
    Scores scores;
    keys_.wait_until_full();
    take_turn();
    start_scores(scores);
    if (kStep != Step::first) start_sums();
    pass_turn();
    wgmma_wait<kStep != Step::first>();
    pin(scores);
    keys_.release();
    if (kHoldsQueries ? kStep != Step::inner : key_ + kKeys >= work_.keys.end) queries_.release();

    tile_.to_scores(scores, p_, work_.segment, operands, key_);
    key_ += kKeys;
    if (kStep != Step::inner) softmax_ = {};
    const RunningSoftmax::Rescaling rescale = softmax_.weigh(scores, tile_.scale());
    if (kStep != Step::first) finish_sums();
    UNROLL
    for (int j = 0; j < kKeySteps; ++j) pack_weights(weights_[j], scores, j);
    pin(weights_);

    if (kStep == Step::inner) rescale(sums_);
    if (kStep == Step::next_item) store();
    tiles_ = kStep == Step::inner ? tiles_ + 1 : 0;
    if (kStep == Step::inner && kManyKeys && tiles_ % SpilledSoftmax::kPeriod == 0)
      spilled_.spill(sums_, softmax_, tile_.scale(), tiles_ == SpilledSoftmax::kPeriod);
    has_sums_ = kStep == Step::inner;
    if (kStep != Step::first) pin(sums_);
  }

  DEVICE Destination destination() {
    if (kManyKeys && tiles_ >= SpilledSoftmax::kPeriod) spilled_.restore_totals(softmax_, tile_.scale());
    const int query = work_.first_query + warp_ * 16 + lane_index() / 4;
    return {work_.segment.query_at(work_.head, query, work_.first_column),
            work_.segment.queries.end - query,
            {softmax_.total[0], softmax_.total[1]}};
  }

  DEVICE void store() {
    if (kManyKeys && tiles_ >= SpilledSoftmax::kPeriod) spilled_.restore_sums(sums_);
    finished_.store(p_, sums_);
  }

  const Parameters& p_;
  const int warp_;
  SpilledSoftmax& spilled_;
  QueryRing queries_;
  KeyRing keys_;
  ValueRing values_;
  Work work_;
  /// The first key of the next step, and how many tiles the sums hold.
  int key_, tiles_;
  bool has_sums_;
  QueryTile tile_;
  RunningSoftmax softmax_;
  Destination finished_;
  u32 held_queries_[kDepthSteps][4], weights_[kKeySteps][4];
  Sums sums_;
};

extern "C" __global__ __launch_bounds__(128 * (kGroups + 1),
                                        kResidentBlocks) void attention(const __grid_constant__ Parameters p) {
  const int warp = warp_index();
  if (warp == 0 && elect_one()) {
    QueryRing::init_barriers();
    KeyRing::init_barriers();
    ValueRing::init_barriers();
    fence_async_reads();
  } else if (warp == 4 * kGroups && elect_one()) {
    prefetch_map(p.query_map);
    prefetch_map(p.key_map);
    prefetch_map(p.value_map);
  }
  __syncthreads();
  await_inputs(p);
  if (warp >= 4 * kGroups) {
    if constexpr (kProducerRegisters > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
    if (warp % 4 == 0) load_queries_and_keys(p);
    if (warp % 4 == 1) load_values(p);
    if (warp % 4 == 2 && kClearsValues) clear_values(p);
    if (warp % 4 == 3 && kPacksQueries) clear_spare_rows(p, blockIdx.x * 32 + lane_index(), gridDim.x * 32);
  } else {
    if constexpr (kProducerRegisters > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
    SpilledSoftmax spilled;
    Consumer(p, warp, spilled).run();
  }
}
