#pragma once

#include "triton/model.h"
#include "triton/staging.h"

namespace camshaft::hosts::triton {

/// One of a model's instances: a context and a stream. While one instance computes, others move their data and answer.
class Instance {
 public:
  Instance(InstanceHandle* handle, Model& model, int32_t gpu);

  /// Answers and releases every request. One that fails does the others no harm. If it throws, it has touched none.
  void execute(std::span<RequestHandle* const> handles);

 private:
  using Batch = std::span<Request* const>;

  bool can_join(const Request& request) const;
  /// If the batch fails, its halves run apart.
  void answer(Batch batch) noexcept;
  /// After a failure: leaves nothing using the requests' memory, and no error for the next run.
  void settle() noexcept;
  void bind_inputs(Batch batch);
  void bind_outputs(Batch batch);
  void compute(Batch batch);
  /// Where a request's response keeps its rows of a result.
  const Piece& place(Request& request, size_t output, bool is_joined) const;
  void deliver(Batch batch, Times times) noexcept;
  /// Gives whether it enqueued a copy.
  bool copy_results(Request& request, int64_t first_row, bool is_joined);

  struct Result {
    std::vector<int64_t> shape;
    Piece data;
    std::optional<Piece> fetched;
  };

  InstanceHandle* handle_;
  const Model& model_;
  const CamshaftEngine* engine_;
  const CamshaftEngineInfo& info_;
  Staging staging_;
  Owned<CamshaftContext> context_;
  std::vector<Result> results_;
};

}  // namespace camshaft::hosts::triton
