#include "c_api/tensors.h"

#include <algorithm>

#include "c_api/status.h"
#include "ir/dim.h"

namespace camshaft::c_api {
namespace {

/// In the order of `DType`.
constexpr CamshaftType kTypes[] = {CAMSHAFT_BOOL,    CAMSHAFT_INT8,        CAMSHAFT_UINT8,      CAMSHAFT_INT16,
                                   CAMSHAFT_UINT16,  CAMSHAFT_INT32,       CAMSHAFT_UINT32,     CAMSHAFT_INT64,
                                   CAMSHAFT_UINT64,  CAMSHAFT_FLOAT16,     CAMSHAFT_BFLOAT16,   CAMSHAFT_FLOAT32,
                                   CAMSHAFT_FLOAT64, CAMSHAFT_FLOAT8_E4M3, CAMSHAFT_FLOAT8_E5M2};

std::optional<DType> dtype_of(CamshaftType type) {
  const CamshaftType* found = std::ranges::find(kTypes, type);
  return found != std::end(kTypes) ? std::optional(static_cast<DType>(found - kTypes)) : std::nullopt;
}

CamshaftType type_of(DType dtype) { return kTypes[static_cast<size_t>(dtype)]; }

}  // namespace

Memory memory_of(CamshaftMemory memory) {
  if (memory != CAMSHAFT_HOST && memory != CAMSHAFT_DEVICE) core::fail("there is no kind of memory number {}", memory);
  return memory == CAMSHAFT_HOST ? Memory::host : Memory::device;
}

void read_tensor(const CamshaftTensor& tensor, TensorView& view) {
  const std::optional<DType> dtype = dtype_of(tensor.type);
  if (!dtype) core::fail("there is no element type number {}", tensor.type);
  if (tensor.rank > core::kMaxRank) core::fail("a tensor has {} axes, and the most is {}", tensor.rank, core::kMaxRank);
  if (tensor.rank > 0) given(tensor.shape, "tensor->shape");
  view.dtype = *dtype;
  view.memory = memory_of(tensor.memory);
  view.data = tensor.data;
  view.shape.assign(tensor.shape, tensor.shape + tensor.rank);
  view.strides.assign(tensor.strides, tensor.strides + (tensor.strides != nullptr ? tensor.rank : 0));
}

CamshaftTensor tensor_of(const TensorView& view) {
  const CamshaftMemory memory = view.memory == Memory::host ? CAMSHAFT_HOST : CAMSHAFT_DEVICE;
  return {type_of(view.dtype), memory, view.shape.size(), view.shape.data(), nullptr, view.data};
}

std::span<const std::byte> bytes_of(const void* data, size_t bytes, const char* name) {
  return {static_cast<const std::byte*>(given(data, name)), bytes};
}

const CamshaftTensorInfo* TensorInfos::add(const TensorInfo& info, std::vector<int64_t> largest) {
  Entry& entry = entries_.emplace_back(Entry{info, std::move(largest)});
  entry.info.dim_names.resize(info.shape.size());
  for (const std::string& name : entry.info.dim_names) entry.dim_names.push_back(name.c_str());
  entry.shown = {entry.info.name.c_str(), type_of(info.dtype),    info.shape.size(),
                 entry.info.shape.data(), entry.dim_names.data(), entry.largest.data()};
  return &entry.shown;
}

const std::string& TensorInfos::name(size_t index, const char* role) const {
  if (index >= size()) core::fail("there is no {} number {}: the engine has {}", role, index, size());
  return entries_[index].info.name;
}

}  // namespace camshaft::c_api

size_t camshaft_type_size(CamshaftType type) noexcept {
  const std::optional<camshaft::DType> dtype = camshaft::c_api::dtype_of(type);
  return dtype ? size_of(*dtype) : 0;
}
