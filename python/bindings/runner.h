// Runs on Python's arrays. All methods need the GIL, and release it while the engine works.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "arrays.h"
#include "camshaft/engine.h"
#include "camshaft/state.h"
#include "result_pool.h"

namespace camshaft::python {

/// One call's input arrays.
struct BorrowedInputs {
  BorrowedInputs(const Engine& engine, const nb::dict& arrays, Stream stream);

  Inputs views;
  std::vector<nb::object> owners;
  bool on_device = false;
};

/// A context that takes and gives Python's arrays.
class Runner : public std::enable_shared_from_this<Runner> {
 public:
  explicit Runner(Engine engine);

  /// With a stream, results on the device are only enqueued.
  nb::dict run(BorrowedInputs inputs, const std::optional<nb::dict>& buffers, std::optional<Stream> stream,
               const State* state);
  void check();
  std::vector<double> time(const nb::dict& inputs, int runs, bool by_layer);

  const Engine& engine() const { return engine_; }
  const Context& context() const { return context_; }

 private:
  class Turn;
  struct Result;

  void bind(const BorrowedInputs& inputs);
  std::vector<Result> bind_results(const BorrowedInputs& inputs, const std::optional<nb::dict>& buffers,
                                   std::optional<Stream> stream);
  nb::object finish(Result& result, std::optional<Stream> pending);

  Engine engine_;
  Context context_;
  std::shared_ptr<ResultPool> pool_;
  bool busy_ = false;
  /// The arrays of the last enqueued run.
  std::vector<nb::object> in_flight_;
};

/// An engine that any number of threads run.
class SharedEngine {
 public:
  explicit SharedEngine(Engine engine) : engine_(std::move(engine)) {}

  nb::dict run(const nb::dict& arrays, const State* state);
  const Engine& engine() const { return engine_; }

 private:
  Engine engine_;
  /// For device arrays, whose runs must be ordered after their makers' work.
  std::vector<std::shared_ptr<Runner>> idle_;
};

/// In the order of the engine's outputs.
nb::dict describe_errors(const Engine& engine, const Accuracy& errors);

}  // namespace camshaft::python
