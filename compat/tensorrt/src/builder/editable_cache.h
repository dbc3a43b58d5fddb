// The entries of a timing cache that a program may read and change: which tactic each kind of layer gets.
#pragma once

#include "camshaft/tuning.h"
#include "support/common.h"

namespace camshaft::trt {

class EditableCache {
 public:
  EditableCache(std::shared_ptr<TimingCache> entries, const Reporter& reporter)
      : entries_(std::move(entries)), reporter_(reporter) {}

  /// The tactic that the layer's entry names if that is allowed, else the quickest that is. It stores and logs the
  /// choice.
  size_t choose(const LayerTactics& layer, const std::vector<size_t>& allowed) const;

 private:
  std::shared_ptr<TimingCache> entries_;
  Reporter reporter_;
};

}  // namespace camshaft::trt
