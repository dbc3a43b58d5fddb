// DLPack's exchange structures, over nanobind's spelling of its tensor description.
#pragma once

#include <nanobind/ndarray.h>

#include <array>

#include "camshaft/tensor.h"

namespace camshaft::python::dlpack {

using Code = nanobind::dlpack::dtype_code;
using Description = nanobind::dlpack::dltensor;

constexpr int32_t kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13;
/// DLPack's numbers for the legacy default stream, and for "do not order anything".
constexpr int64_t kLegacyStream = 1, kNoStream = -1;

struct Unversioned {
  static constexpr const char* capsule = "dltensor";
  Description tensor;
  void* context = nullptr;
  void (*deleter)(Unversioned*) = nullptr;
};

struct Versioned {
  static constexpr const char* capsule = "dltensor_versioned";
  static constexpr uint64_t kReadOnly = 1;
  uint32_t major = 1, minor = 1;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  uint64_t flags = 0;
  Description tensor;
};

/// By `DType`. The width tells apart those that share a code.
constexpr std::array kCodes = {Code::Bool,   Code::Int,   Code::UInt,  Code::Int,           Code::UInt,
                               Code::Int,    Code::UInt,  Code::Int,   Code::UInt,          Code::Float,
                               Code::Bfloat, Code::Float, Code::Float, Code::Float8_E4M3FN, Code::Float8_E5M2};

inline nanobind::dlpack::dtype type_of(DType dtype) {
  return {static_cast<uint8_t>(kCodes.at(static_cast<size_t>(dtype))), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

}  // namespace camshaft::python::dlpack
