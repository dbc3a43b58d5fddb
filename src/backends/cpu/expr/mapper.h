// Runs an `Expr` over part of a tensor, seen as a matrix. All kernels read and write general operands through it:
// it is their prologue, their epilogue, and how they pack, convert and transpose.
#pragma once

#include <optional>

#include "backends/cpu/expr/program.h"
#include "ir/expr_edit.h"
#include "runtime/backend.h"

namespace camshaft::core::cpu {

/// Which axes count rows and which count columns, each outermost first.
struct Axes {
  Ints rows, columns;

  /// The last axis is the columns.
  static Axes last_of(size_t rank);
  /// `columns`, with the other axes as rows.
  static Axes along(const Ints& columns, size_t rank);
  Axes flipped() const { return {columns, rows}; }
};

struct Region {
  int64_t row = 0, rows = 0, column = 0, columns = 0;
};

/// A region's elements in scratch memory, as their carrier type.
struct Matrix {
  void* data = nullptr;
  int64_t pitch = 0;  ///< In elements.
};

Expr load_expr(int64_t operand, DType type, std::optional<DType> as = {});

class Mapper {
 public:
  /// Computes `expr` into `output`. `inputs` and `output` have one shape.
  static Mapper writer(const Simd& simd, const Expr& expr, std::span<const Operand> inputs, const Operand& output,
                       const Axes& axes);
  /// Computes `expr` into a `Matrix`.
  static Mapper reader(const Simd& simd, const Expr& expr, std::span<const Operand> inputs, const Shape& shape,
                       const Axes& axes);
  /// Reads `inputs[index]` into a `Matrix`.
  static Mapper reader(const Simd& simd, std::span<const Operand> inputs, size_t index, const Axes& axes);

  int64_t rows(Symbols symbols) const;
  int64_t columns(Symbols symbols) const;

  /// A mapper with one launch's addresses and sizes. Threads may share it.
  class Bound {
   public:
    Bound(const Mapper& mapper, std::span<void* const> inputs, void* output, Symbols symbols);
    Bound(const Mapper& mapper, const Launch& launch)
        : Bound(mapper, launch.inputs, launch.outputs[0], launch.symbols) {}

    /// `matrix` holds `acc`, if that is used, and receives a reader's result.
    void run(const Region& region, Matrix matrix = {}) const;
    int64_t rows() const { return rows_; }
    int64_t columns() const { return columns_; }
    /// Whether some operand's elements are adjacent down the rows, so that tall regions suit it.
    bool transposes() const { return transposes_; }

   private:
    struct Array {
      std::byte* data;
      int64_t width;
      std::array<int64_t, kMaxRank + 2> strides;
    };

    int64_t add_axes(size_t first, size_t end, Symbols symbols);
    void run_even(const Region& region, Matrix matrix, const int64_t* index) const;

    const Mapper& mapper_;
    size_t count_, rank_ = 0, row_axes_ = 0;
    int64_t rows_ = 0, columns_ = 0;
    bool transposes_ = false;
    std::array<int64_t, kMaxRank + 2> sizes_;
    std::array<Array, Program::kMaxSources + 1> arrays_;
  };

 private:
  Mapper(const Simd& simd, const Expr& expr, std::span<const Operand> inputs, const Operand* output, const Shape& shape,
         const Axes& axes);

  /// A source or the result, with its row axes first. It has no view if it is the `Matrix`.
  struct Place {
    std::optional<View> view;
    int64_t width = 0;
  };

  Program program_;
  Shape shape_;
  size_t row_axes_;
  std::vector<Place> places_;  // The program's sources, then the result.
};

/// Runs `mapper` over all its elements on up to `threads` threads.
void map_all(const Mapper::Bound& mapper, int threads);

}  // namespace camshaft::core::cpu
