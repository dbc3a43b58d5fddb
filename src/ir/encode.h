// Ops and graphs as bytes, derived from each op's `fields`.
#pragma once

#include <functional>

#include "base/bytes.h"
#include "ir/graph.h"

namespace camshaft::core {

/// Writes a tensor's elements, or a reference to them.
using ElementWriter = std::function<void(const Tensor&)>;

class Encoder {
 public:
  /// Without `names`, symbols and fields go unnamed, and the bytes are only good for comparing.
  Encoder(ByteWriter& out, bool names, ElementWriter elements = {})
      : out_(out), names_(names), elements_(std::move(elements)) {}

  void shape(const Shape& shape);
  void expr(const Expr& expr);
  void op(const Op& op);
  void graph(const Graph& graph);

 private:
  class Fields;

  ByteWriter& out_;
  bool names_;
  ElementWriter elements_;
};

struct DecodeHooks {
  /// Null for an unknown name.
  std::function<const OpDef*(std::string_view)> find_op;
  /// Reads what the `ElementWriter` wrote.
  std::function<Tensor(DType, Ints shape)> elements;
};

/// Reads what `Encoder::graph` wrote with names. Every node passes its type rule again, so damaged bytes are refused.
/// A field that the bytes lack keeps its default, which lets an op gain fields in later releases.
Graph decode_graph(ByteReader& in, const DecodeHooks& hooks);

}  // namespace camshaft::core
