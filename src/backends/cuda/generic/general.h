// What the general kernels share. They take every type and stride, and are the tactics that others are checked against.
#pragma once

#include "backends/cuda/family.h"
#include "backends/cuda/operands/tensors.h"

namespace camshaft::core::cuda {

constexpr int kGeneralThreads = 256;

/// How far a kernel's positions and offsets must reach, which decides whether 32 bits hold them.
class IndexRange {
 public:
  /// Over every operand of `problem`.
  explicit IndexRange(const Problem& problem);
  void include(const Dim& extent);

  bool is_always_narrow() const { return large_.empty(); }
  bool is_narrow(Symbols symbols) const;

 private:
  std::vector<Dim> large_;
};

/// A kernel that addresses tensors by groups of axes. The skeleton's function has the name of its file.
KernelSpec general_spec(const std::string& skeleton, bool has_narrow_index, Number blocks,
                        int threads = kGeneralThreads);
/// The same, with `Index` wide enough for `problem`, and `count` threads in all.
KernelSpec thread_each_spec(const std::string& skeleton, const Problem& problem, const Dim& count);

/// Adds `epilogue` and `out`, which `store_result` needs.
void add_result(Record& record, const Epilogue& epilogue, const Layout& layout);

/// The tactics of an op that has only one.
std::vector<Tactic> only_tactic(const Problem& problem, Symbols symbols, const Target& target);

}  // namespace camshaft::core::cuda
