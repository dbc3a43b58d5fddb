// The tensors behind a `State`.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "camshaft/state.h"
#include "passes/state/state_layout.h"
#include "runtime/session.h"

namespace camshaft {
namespace core {

struct Compiled;

/// The inputs that are not state. A padded one may have any length.
std::vector<Port> given_inputs(const Program& program, const StateLayout& layout);
/// The state as callers see it, without the length that growing state adds.
std::vector<StateInfo> describe_state(const Program& program, const StateLayout& layout);

}  // namespace core

/// One block of device memory holds the tensors that runs write in place, then the others, and then room for those
/// others' next values. A run that succeeds ends with one copy from the last part to the middle.
struct State::Impl {
  explicit Impl(std::shared_ptr<const core::Compiled> engine);

  /// Holds it for one call, and refuses a second thread.
  class Turn {
   public:
    explicit Turn(Impl& state);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { state_.busy_.store(false, std::memory_order_release); }

   private:
    Impl& state_;
  };

  const core::Compiled& engine() const { return *engine_; }
  /// Gives the tensors the sizes that go with `symbols`, in which those that the inputs do not give are -1.
  /// It throws if they hold a stream of other sizes.
  void fit(core::Ints& symbols);
  /// After `fit`: by pair, the tensor and where a run is to put its next value.
  const std::vector<TensorView>& tensors() const { return tensors_; }
  core::OutputBuffer next(size_t pair) const;
  const std::shared_ptr<void>& memory() const { return memory_; }
  /// As the host has counted it.
  int64_t known_length() const { return length_; }
  /// After a run that added so many positions.
  void commit(core::Queue& queue, int64_t added);

  /// With `keeps_caches`, what is written in place keeps its contents. That suits a model that never reads past its
  /// lengths.
  void reset(bool keeps_caches = false);
  int64_t length();
  Tensor get(std::string_view name);
  void set(std::string_view name, const TensorView& tensor);

 private:
  size_t find(std::string_view name) const;
  core::Queue& queue();
  void lay_out(core::Symbols symbols);
  void zero(size_t first, size_t last);
  void upload(size_t pair, const Tensor& tensor);

  std::shared_ptr<const core::Compiled> engine_;
  const core::Backend& backend_;
  const core::StateLayout& layout_;
  std::span<const core::Port> ports_;
  std::vector<bool> is_in_place_;
  std::unique_ptr<core::Queue> queue_;
  std::shared_ptr<void> memory_;
  size_t allocated_bytes_ = 0, in_place_bytes_ = 0, copied_bytes_ = 0;
  /// Empty until they have been laid out.
  std::vector<TensorView> tensors_;
  /// Host tensors from `set`, by pair, that wait for the others' sizes.
  std::map<size_t, Tensor> waiting_;
  /// Whether the tensors hold anything, so that their sizes are binding.
  bool has_begun_ = false;
  bool keeps_caches_ = false;
  int64_t length_ = 0;
  std::atomic<bool> busy_ = false;
};

}  // namespace camshaft
