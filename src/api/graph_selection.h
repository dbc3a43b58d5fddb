// NumPy's indexing rules, in terms of slices, gathers and scatters.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "camshaft/graph.h"
#include "ir/builder.h"

namespace camshaft::core {

/// What an index selects from a tensor. Slices and integers give a strided region; arrays and masks pick from that.
class Selection {
 public:
  /// Finds a public value in the builder.
  using Lookup = std::function<Value(camshaft::Value)>;

  Selection(GraphBuilder& builder, Value x, const std::vector<Index>& index, Lookup lookup);

  /// `x[index]`.
  Value read();
  /// `x` after `x[index] = value`.
  Value write(Value value);

 private:
  /// An array of positions or a mask, and the first axis of the region that it addresses.
  struct Pick {
    Value array;
    size_t axis = 0;
  };
  /// The picks as a gather or scatter takes them.
  struct Picked {
    Ints from;
    Shape shape;
    Values positions;
  };

  size_t axes_taken(const Index& item) const;
  std::optional<Dim> bound(const Bound& given);
  void take(const Dim& start, const Dim& step, const Dim& size);
  void add_slice(const Slice& slice);
  void add_position(const Dim& position);
  void add_array(Value array);

  Value region();
  const Picked& picked();
  Value with_rank(Value value, size_t rank);
  std::optional<Value> select_under_mask(Value value);
  Value write_picks(Value value);

  GraphBuilder& b_;
  Value x_;
  Shape x_shape_;
  Lookup lookup_;
  Shape starts_, steps_, sizes_;  ///< For each axis of `x` so far.
  Shape region_shape_;            ///< `sizes_` with new axes, and without those that integers took.
  std::vector<Pick> picks_;
  size_t picked_axis_ = 0;  ///< Where the picks' own axes go in the result.
  std::optional<Picked> picked_;
};

}  // namespace camshaft::core
