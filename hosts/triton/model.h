#pragma once

#include <mutex>

#include "triton/server.h"

namespace camshaft::hosts::triton {

/// One version of a model: its configuration, and an engine for each device that its instances use.
class Model {
 public:
  explicit Model(ModelHandle* handle);

  /// It is loaded on first use, and lasts as long as the model.
  const CamshaftEngine* engine_on(int32_t gpu);
  /// Whether Triton treats the first axis as a batch's rows.
  bool has_rows() const { return has_rows_; }
  /// Whether requests may also be run as one.
  bool joins_requests() const { return has_rows_ && is_batchable_; }

 private:
  std::string name_, plan_path_;
  Settings settings_;
  bool has_rows_ = false, is_batchable_ = false;
  std::mutex mutex_;
  std::map<int32_t, Owned<CamshaftEngine>> engines_;
};

}  // namespace camshaft::hosts::triton
