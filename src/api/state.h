// What lies behind the public handles.
#pragma once

#include <atomic>
#include <mutex>

#include "api/deferred/size_fallback.h"
#include "api/deferred/specializer.h"
#include "api/source/written_model.h"
#include "api/stream/state_binding.h"
#include "camshaft/engine.h"
#include "runtime/session.h"

namespace camshaft {
namespace core {

/// What an engine and its contexts share.
struct Compiled {
  PlanFile file;
  /// The files that the model was read from, which its plan must not replace.
  std::vector<std::string> model_files;
  WrittenModel written;
  Backends backends;
  /// Null for a model that is built on first use, which has a `specializer` instead.
  std::shared_ptr<const Plan> plan;
  std::unique_ptr<Specializer> specializer;
  /// Null unless `plan` assumes more of the inputs' sizes than the model needs.
  std::unique_ptr<SizeFallback> size_fallback;
  /// For checking and finding a caller's tensors. The outputs' have only their names.
  std::vector<Port> input_ports, output_ports;
  /// The same, as the public API shows them.
  std::vector<TensorInfo> inputs, outputs;
  std::vector<StateInfo> state_tensors;
  std::vector<std::string> notes;
  Ranges ranges;
};

}  // namespace core

struct Engine::Impl {
  std::shared_ptr<const core::Compiled> compiled;
  std::mutex mutex;
  /// The pool that `Engine::run` borrows from.
  std::vector<Context> idle;
};

struct Context::Impl {
  explicit Impl(std::shared_ptr<const core::Compiled> engine);

  /// The session for the inputs now bound.
  core::Session& prepare(std::optional<void*> stream = {});
  /// The session that it has, or a new one if that is of another plan.
  core::Session& session_for(const std::shared_ptr<const core::Plan>& plan);
  /// `given`, with any state's tensors, for a call that is no run.
  const core::Bindings& with_state(const core::Bindings& given);
  void run(core::Session& prepared, const core::Bindings& given, std::optional<void*> stream = {});
  /// The session that ran last.
  core::Session& last() const;

  std::shared_ptr<const core::Compiled> compiled;
  core::Bindings bindings;
  std::vector<bool> is_bound;
  std::unique_ptr<core::Session> session;
  /// Null for an engine with no state.
  std::unique_ptr<core::StateBinding> state;
  std::atomic<bool> busy = false;
};

}  // namespace camshaft
