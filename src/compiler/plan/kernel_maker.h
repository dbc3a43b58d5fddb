#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/monitor.h"
#include "compiler/plan/disk_cache.h"
#include "runtime/backend.h"
#include "runtime/program.h"

namespace camshaft::core {

/// Compiled programs, by the digest of their source.
using CodeTable = std::map<Digest, std::string>;

/// Compiles tactics, through the disk cache, and makes kernels of them.
class KernelMaker {
 public:
  /// A tactic to compile for a problem.
  struct Order {
    const Problem* problem;
    const Tactic* tactic;
  };

  /// `known` is code that a plan brought along.
  KernelMaker(const Backend& backend, const std::optional<std::string>& cache_dir, CodeTable known = {});

  /// Compiles what is missing, in parallel.
  void compile(const std::vector<Order>& orders, const Monitor& monitor);
  /// For an order that has been compiled. Thread-safe. Throws the compiler's message if that failed.
  std::unique_ptr<Kernel> make(const Layer& layer, const Tactic& tactic, const Program& program, Symbols symbols) const;
  /// Adds an order's code to `table`.
  void collect(const Order& order, CodeTable& table) const;

 private:
  const std::string& code(const Digest& source) const;

  const Backend& backend_;
  DiskCache cache_;
  CodeTable code_;
  std::map<Digest, std::string> failures_;
};

/// A constant's elements in the back end's memory.
std::shared_ptr<void> place_constant(const Backend& backend, Queue& queue, const Tensor& tensor);
/// Places the layer's constants that `kernel` reads from that memory, unless `placed`, which is by buffer, has them.
void place_constants(const Backend& backend, Queue& queue, const Program& program, const Layer& layer,
                     const Kernel& kernel, std::vector<std::shared_ptr<void>>& placed);

}  // namespace camshaft::core
