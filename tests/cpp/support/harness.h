// Runs one test case on every back end and tactic, against the reference.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "runtime/backend.h"

namespace camshaft::core::test {

/// Seeded. Floats are uniform in [low, high), integers are those rounded down, and bools are whether they are positive.
Tensor random_tensor(DType dtype, const Ints& shape, uint64_t seed, double low = -1, double high = 1);

/// ||actual - expected|| / ||expected|| over the finite elements. Infinite if types, shapes, NaNs or infinities differ.
double relative_error(const Tensor& actual, const Tensor& expected);

/// Builds for the reference back end with no optimisation, and runs once. Inputs and outputs are in the graph's order.
std::vector<Tensor> run_reference(const Graph& graph, const std::vector<Tensor>& inputs);

/// Lowers `graph` for `backend` as it stands (passes are the caller's business), picks tactics by cost, and runs once.
std::vector<Tensor> run_on(const std::shared_ptr<Backend>& backend, const Graph& graph,
                           const std::vector<Tensor>& inputs);

struct Case {
  /// It is fused, and otherwise left as written. It needs no control flow.
  Graph graph;
  /// Values for its symbols, by id. Tactics are listed for the first set, and each tactic is run at every set.
  std::vector<Ints> symbols = {{}};
  /// Overrides `random_tensor` for an input, given its position and shape. An empty result keeps the default.
  std::function<std::optional<Tensor>(size_t input, const Ints& shape)> input = {};
  /// Implementations that must be among the tactics of a back end whose device id starts with the first string,
  /// and whose architecture starts with the second: {"cuda", "sm_90", "wgmma"}.
  std::vector<std::array<std::string, 3>> expects = {};
  bool allow_tf32 = false;
};

/// For each layer and chain of the case, on each CPU instruction set and on the GPU: runs every tactic between guard
/// bytes, on poisoned outputs and workspace, and compares it with the reference. Having no tactic is a failure.
/// Without a GPU, it compiles the first tactic of each CUDA implementation instead.
///
/// At the first set of symbols (the second, if the first is very large), each tactic also runs with NaN, infinite and
/// huge inputs. They must reach just the outputs that depend on them, and leave the others as accurate as usual.
///
/// $CAMSHAFT_TEST_BACKENDS narrows the back ends ("cpu", "cuda" or "cpu,cuda"), $CAMSHAFT_TEST_TACTICS keeps the
/// tactics whose names contain it, and $CAMSHAFT_TEST_COMPILE=all compiles every CUDA tactic.
/// $CAMSHAFT_TEST_SOURCES names a folder to write the CUDA sources to, in place of any checking.
/// $CAMSHAFT_TEST_VALUES=ordinary leaves the bad values out.
void check_all_tactics(const Case& test_case);

/// The GPU's back end, or null. Tests that need one call `GTEST_SKIP` without it.
std::shared_ptr<Backend> gpu();

}  // namespace camshaft::core::test
