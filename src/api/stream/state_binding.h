#pragma once

#include "api/stream/state_store.h"

namespace camshaft::core {

/// Adds a state's tensors to those that one context's caller has bound, and runs on them.
class StateBinding {
 public:
  explicit StateBinding(std::shared_ptr<const Compiled> engine);

  /// Null unbinds.
  void set_state(std::shared_ptr<State::Impl> state);
  /// Has runs keep one tensor in the caller's memory, in place of a state. False if `name` is not state.
  bool lend(std::string_view name, const TensorView& tensor);
  /// For working out shapes and for timing, which do not advance the state, and need none.
  const Bindings& trial(const Bindings& given);
  void run(Session& session, const Bindings& given, std::optional<void*> stream);

 private:
  /// An input that callers give at the length that the run reaches.
  struct Padded {
    size_t input = 0;
    int64_t axis = 0;
    Tensor whole = {};
  };

  void bind(State::Impl& state, const Bindings& given);
  void bind_lent(const Bindings& given);
  /// Makes the input as long as the capacity, and returns the length that it was given with.
  int64_t lengthen(Padded& padded);
  void pad(Padded& padded, const TensorView& given, Queue& queue, int64_t length);

  std::shared_ptr<const Compiled> engine_;
  const StateLayout& layout_;
  std::shared_ptr<State::Impl> state_, scratch_;
  std::map<size_t, TensorView> lent_;  // By pair.
  std::vector<Padded> padded_;
  Ints symbols_;
  Bindings bindings_;
  /// That of the last run, which the overflow guard may yet read.
  std::shared_ptr<void> memory_in_flight_;
};

}  // namespace camshaft::core
