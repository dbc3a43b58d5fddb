#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/hash.h"
#include "ir/op.h"
#include "ir/view.h"

namespace camshaft::core {

/// How a kernel addresses one of its buffers. The pointer that it is given does not include `offset`.
struct Operand : View {
  DType dtype = DType::f32;
  /// The buffer's contents are known when the kernel is made, so it may pack them.
  bool constant = false;
  /// A constant that kernels for very different sizes read, so that they keep it in one layout.
  bool shared = false;

  Type type() const { return {dtype, shape}; }
};

struct Link;

/// A fused layer made canonical. It has no names, so that equal layers share their tuning.
///
/// The parts mean what they do in `ops::Fused`. Operands that an `Expr` loads, gather and scatter indices, and an
/// attention bias are already broadcast by zero strides; matmul batch axes are too. Every operand, outputs included,
/// may have any strides, so each back end has a general tactic, and its fast tactics check for what they need.
/// Outputs overlap no input, unless it is `in_place`. A layer whose outputs are all empty is not launched; its inputs
/// alone may be empty.
struct Problem {
  /// Empty for a pointwise layer, which is its `epilogue` alone, and for a chain.
  Op op;
  std::vector<Operand> inputs, outputs;
  size_t anchor_inputs = 0;
  Expr prologue;
  /// Never empty for an op that can take one: at least `acc`. Its type is that of `outputs[0]`.
  Expr epilogue;
  /// FP32 products may round their operands to TF32.
  bool allow_tf32 = false;
  /// For a chain: consecutive layers offered to the back end as one. It is used if it beats their sum.
  std::vector<Link> links;
  /// For a scatter: its output is its first input, at the same address and strides. Only the updates are written.
  bool in_place = false;
  /// If not negative, that input is an int32 scalar: how many of the output's last rows are padding, which need not be
  /// computed.
  int padding_input = -1;

  bool is_pointwise() const { return !op && links.empty(); }
  /// The op's name, "pointwise", "reformat" for a bare copy or cast, or a chain's kinds joined by "+".
  std::string kind() const;
  Digest digest() const;
  std::string str() const;
  /// Multiplications and additions, and bytes read and written once each: what cost models start from.
  double flops(Symbols symbols) const;
  double bytes(Symbols symbols) const;
};

/// One layer of a chain.
struct Link {
  struct Source {
    /// Whether `index` names the earlier link whose output buffer this is, rather than one of the chain's inputs.
    bool is_link = false;
    size_t index = 0;
  };

  Problem problem;
  /// One for each of `problem.inputs`, whose views say how the buffer is read.
  std::vector<Source> sources;
  /// Which of the chain's outputs it writes, or -1 when only later links read it and it need not be stored.
  int output = -1;

  bool reads(size_t input, size_t earlier) const { return sources[input].is_link && sources[input].index == earlier; }
  /// Its own `KernelRequest::constants`, given the chain's.
  std::vector<const Tensor*> constants(std::span<const Tensor* const> all) const;
};

}  // namespace camshaft::core
