#pragma once

#include <map>
#include <utility>
#include <vector>

#include "runtime/program.h"

namespace camshaft::core {

/// Where a value's elements lie.
struct Place {
  size_t buffer = 0;
  View view;

  bool operator==(const Place&) const = default;
};

/// Appends buffers, layers and blocks to a program, and knows which symbols have values by then.
class Emitter {
 public:
  Emitter(size_t symbol_count, bool allow_tf32);

  Place input(const std::string& name, const Type& type);
  Place output(const std::string& name, const Type& type);
  Place constant(const Tensor& tensor);
  Place temporary(const Type& type);
  Buffer& buffer(const Place& place) { return program_.buffers[place.buffer]; }
  size_t buffer_count() const { return program_.buffers.size(); }

  /// Adds the layer that computes `op`, which may be a Map or Fused.
  void layer(const Op& op, const std::vector<Place>& inputs, const std::vector<Place>& outputs, const Origin& origin);
  /// Gives the last layer its `Problem::padding_input`.
  void add_padding(const Place& count);
  void copy(const Place& from, const Place& to, const Origin& origin);
  /// Sets `Layer::declined` for the layers added from now on, and returns what it was.
  std::vector<std::string> set_declined(std::vector<std::string> reasons) {
    return std::exchange(declined_, std::move(reasons));
  }

  /// The block being filled.
  Block& block() { return program_.blocks.back(); }
  Block& block(size_t index) { return program_.blocks[index]; }
  size_t block_index() const { return program_.blocks.size() - 1; }
  /// Ends the block, and returns the index of the next.
  size_t next_block();
  void enter_loop() { ++loop_depth_; }
  void leave_loop() { --loop_depth_; }
  /// Has the block check `condition` before it runs.
  void expect(const Dim& condition, std::string rule, Shape values, const Origin& origin);

  Dim new_symbol(const std::string& name, int64_t min, int64_t max);
  /// Has `symbol` take `value` when this block ends.
  void assign(const Dim& symbol, const Dim& value);
  /// Likewise, checking that the value is in the symbol's range.
  void define(const Dim& symbol, const Dim& value, const Origin& origin);
  /// Has `symbol` take a scalar's value when this block ends.
  void read(const Dim& symbol, const Place& scalar, const Origin& origin);
  bool is_defined(const Dim& size) const;
  bool is_defined(const Shape& shape) const;
  bool is_defined(const Place& place) const;

  /// The program, without the layers whose results nothing reads.
  Program finish();

 private:
  Place add_buffer(Buffer::Kind kind, const Type& type, size_t index);
  Operand operand(const Place& place) const;
  void drop_dead_layers();

  Program program_;
  bool allow_tf32_;
  int loop_depth_ = 0;
  std::vector<std::string> declined_;
  std::vector<bool> defined_;
  std::map<std::tuple<const void*, DType, int64_t>, size_t> constants_;
};

}  // namespace camshaft::core
