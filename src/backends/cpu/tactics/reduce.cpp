// Reductions of any type, by folding blocks in half with the interpreter's own loops. That sums pairwise, in an order
// that the shape alone decides. Long lines are cut into chunks, whose results a second pass combines.
#include "ops/reduce.h"

#include <cstring>

#include "backends/cpu/parts/lines.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/simd/quantization.h"

namespace camshaft::core::cpu {
namespace {

using Kind = ops::Reduce::Kind;

constexpr int64_t kBlockElements = 4096, kChunkElements = 65536, kMostLinesAcross = 256;

Opcode opcode_of(Kind kind) {
  if (kind == Kind::min) return Opcode::min;
  return kind == Kind::max ? Opcode::max : kind == Kind::product ? Opcode::mul : Opcode::add;
}

/// Whether neighbouring results, rather than neighbouring terms, are adjacent in memory.
bool runs_across(const View& input, const Ints& axes) {
  for (int64_t axis = 0; axis < static_cast<int64_t>(input.rank()); ++axis) {
    const bool is_kept = std::find(axes.begin(), axes.end(), axis) == axes.end();
    if (is_kept && input.strides[axis] == 1) return true;
  }
  return false;
}

struct Setup {
  Setup(const Machine& on, const KernelRequest& request)
      : machine(on),
        op(*request.problem.op.as<ops::Reduce>()),
        is_widened(op.kind == Kind::mean && carrier(line_type(request.problem)) == DType::i32),
        type(is_widened ? DType::i64 : line_type(request.problem)),
        across(runs_across(request.problem.inputs[0], op.axes)),
        axes(Axes::along(op.axes, request.problem.inputs[0].rank())),
        reader(prologue_reader(on.simd, request.problem, across ? axes.flipped() : axes, type)),
        writer(Mapper::writer(on.simd, request.problem.epilogue, request.problem.inputs, request.problem.outputs[0],
                              axes.flipped())),
        combine(arithmetic_loop(on.simd, opcode_of(op.kind), type)) {}

  Machine machine;
  ops::Reduce op;
  bool is_widened;  ///< The sum behind an integer mean has 64 bits.
  DType type;
  bool across;  ///< Blocks have a column for each line, rather than a row.
  Axes axes;
  Mapper reader, writer;
  Loop combine;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        launch_(launch),
        width_(width_of(carrier(setup.type))),
        lines_(setup.across ? setup.reader.columns(launch.symbols) : setup.reader.rows(launch.symbols)),
        length_(setup.across ? setup.reader.rows(launch.symbols) : setup.reader.columns(launch.symbols)),
        lines_each_(std::clamp<int64_t>(
            lines_, 1,
            setup.across ? kMostLinesAcross : kBlockElements / std::clamp<int64_t>(length_, 1, kBlockElements))),
        block_length_(kBlockElements / lines_each_),
        chunk_length_(block_length_ * (kChunkElements / kBlockElements)),
        chunks_(std::max<int64_t>(1, ceil_div(length_, chunk_length_))),
        // The second term covers any smaller shape's rounding up.
        partials_(workspace.take((lines_ + lines_ * length_ / (kChunkElements / kMostLinesAcross / 2)) * width_)),
        blocks_(workspace, setup.machine.threads, kBlockElements * width_) {}

  void execute() const {
    const Mapper::Bound reader(setup_.reader, launch_), writer(setup_.writer, launch_);
    const int64_t groups = ceil_div(lines_, lines_each_);
    parallel_for(setup_.machine.threads, groups * chunks_, [&](int64_t task, int slot) {
      reduce_chunk(reader, task / chunks_ * lines_each_, task % chunks_, blocks_[slot]);
      if (chunks_ == 1) finish(writer, task * lines_each_);
    });
    if (chunks_ == 1) return;
    parallel_for(setup_.machine.threads, groups,
                 [&](int64_t task, int /*slot*/) { finish(writer, task * lines_each_); });
  }

 private:
  void combine(Block into, Block other, int64_t rows, int64_t columns) const {
    const Block both[] = {into, other};
    setup_.combine({.out = into, .in = both, .rows = rows, .columns = columns});
  }

  /// Leaves each column's result in the first row.
  void fold_rows(std::byte* data, int64_t pitch, int64_t rows, int64_t columns) const {
    for (int64_t half = rows / 2; half > 0; rows -= half, half = rows / 2) {
      const Block low{data, pitch * width_}, high{data + (rows - half) * pitch * width_, pitch * width_};
      if (pitch == columns) {
        combine(low, high, 1, half * columns);
      } else {
        combine(low, high, half, columns);
      }
    }
  }

  /// Leaves each row's result at the start of `data`, one after another.
  void fold_columns(std::byte* data, int64_t rows, int64_t columns) const {
    const int64_t pitch = columns * width_;
    if (carrier(setup_.type) == DType::f32 && opcode_of(setup_.op.kind) == Opcode::add) {
      auto* x = reinterpret_cast<float*>(data);
      for (int64_t r = 0; r < rows; ++r) x[r] = setup_.machine.simd.elementwise.sum(x + r * columns, columns);
      return;
    }
    if (carrier(setup_.type) == DType::f32 && setup_.op.kind != Kind::product) {
      auto* x = reinterpret_cast<float*>(data);
      for (int64_t r = 0; r < rows; ++r)
        x[r] = setup_.machine.simd.quantization.extreme(x + r * columns, columns, setup_.op.kind == Kind::max);
      return;
    }
    for (int64_t half = columns / 2; half > 0; columns -= half, half = columns / 2) {
      combine({data, pitch}, {data + (columns - half) * width_, pitch}, rows, half);
    }
    for (int64_t r = 1; r < rows; ++r) std::memmove(data + r * width_, data + r * pitch, width_);
  }

  void reduce_chunk(const Mapper::Bound& reader, int64_t first, int64_t chunk, std::byte* block) const {
    const int64_t lines = std::min(lines_each_, lines_ - first);
    const int64_t start = chunk * chunk_length_, end = std::min(length_, start + chunk_length_);
    std::byte* results = partials_ + (chunk * lines_ + first) * width_;
    for (int64_t at = start; at < end; at += block_length_) {
      const int64_t length = std::min(block_length_, end - at);
      if (setup_.across) {
        reader.run({at, length, first, lines}, {block, lines});
        fold_rows(block, lines, length, lines);
      } else {
        reader.run({first, lines, at, length}, {block, length});
        fold_columns(block, lines, length);
      }
      if (at == start) {
        std::memcpy(results, block, lines * width_);
      } else {
        combine({results, 0}, {block, 0}, 1, lines);
      }
    }
  }

  void finish(const Mapper::Bound& writer, int64_t first) const {
    const int64_t lines = std::min(lines_each_, lines_ - first);
    std::byte* results = partials_ + first * width_;
    fold_rows(results, lines_, chunks_, lines);
    with_carrier(setup_.type, [&]<class T>(T) {
      T* x = reinterpret_cast<T*>(results);
      if (length_ == 0) std::fill_n(x, lines, identity<T>());
      if (setup_.op.kind != Kind::mean || (std::is_integral_v<T> && length_ == 0)) return;
      for (int64_t i = 0; i < lines; ++i) x[i] /= static_cast<T>(length_);
    });
    for (int64_t i = 0; setup_.is_widened && i < lines; ++i) {
      const auto mean = static_cast<int32_t>(reinterpret_cast<const int64_t*>(results)[i]);
      std::memcpy(results + i * sizeof(mean), &mean, sizeof(mean));
    }
    writer.run({0, 1, first, lines}, {results, 0});
  }

  template <class T>
  T identity() const {
    if (setup_.op.kind == Kind::min) return highest_of<T>(setup_.type);
    return setup_.op.kind == Kind::max ? lowest_of<T>(setup_.type) : setup_.op.kind == Kind::product ? 1 : 0;
  }

  const Setup& setup_;
  const Launch& launch_;
  int64_t width_, lines_, length_, lines_each_, block_length_, chunk_length_, chunks_;
  std::byte* partials_;  // [chunks][lines].
  Slots blocks_;
};

}  // namespace

const Family reduce_family = {"reduce", offer_for<ops::Reduce>, make_kernel<SizedKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
