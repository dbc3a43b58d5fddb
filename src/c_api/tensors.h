// Tensors and their descriptions, between C and C++.
#pragma once

#include <deque>
#include <span>

#include "camshaft/c_api.h"
#include "camshaft/info.h"

namespace camshaft::c_api {

Memory memory_of(CamshaftMemory memory);
/// Reuses the memory of `view`'s vectors.
void read_tensor(const CamshaftTensor& tensor, TensorView& view);
/// It points into `view`.
CamshaftTensor tensor_of(const TensorView& view);
std::span<const std::byte> bytes_of(const void* data, size_t bytes, const char* name);

/// Descriptions at addresses that last.
class TensorInfos {
 public:
  const CamshaftTensorInfo* add(const TensorInfo& info, std::vector<int64_t> largest);
  size_t size() const { return entries_.size(); }
  /// Null past the last.
  const CamshaftTensorInfo* find(size_t index) const { return index < size() ? &entries_[index].shown : nullptr; }
  /// Throws past the last. `role` is such as "input".
  const std::string& name(size_t index, const char* role) const;

 private:
  struct Entry {
    TensorInfo info;
    std::vector<int64_t> largest;
    std::vector<const char*> dim_names;
    CamshaftTensorInfo shown;
  };

  std::deque<Entry> entries_;
};

}  // namespace camshaft::c_api
