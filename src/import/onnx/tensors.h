// ONNX's element types, and the contents of its tensors.
#pragma once

#include <map>
#include <string>

#include "base/file.h"
#include "import/onnx/import.h"
#include "import/onnx/proto.h"

namespace camshaft::core::onnx {

struct ElementType {
  DType dtype = DType::f32;
  /// The width of a type that is held in a wider one, or else 0. Small integers are held in bytes, float4e2m1 in
  /// float8e4m3, and float8e8m0 in float32.
  int packed_bits = 0;
};

/// From a `TensorProto.DataType`. Throws, naming the type, if it is not supported.
ElementType element_type(int64_t code);
/// The same, refusing the packed types too.
DType plain_type(int64_t code);

/// Finds tensors' contents, in the model or in files beside it.
class Weights {
 public:
  /// An empty `folder` refuses external data that `copies` lacks.
  Weights(Blob model, std::string folder, const ExternalData* copies = nullptr)
      : model_(std::move(model)), folder_(std::move(folder)), copies_(copies) {}

  /// Errors name the tensor.
  Tensor read(const TensorProto& tensor);
  /// Adds an external tensor's bytes to `copies`.
  void copy_external(const TensorProto& tensor, ExternalData& copies);

 private:
  /// Where an external tensor lies.
  struct Extent {
    std::string_view location;
    size_t offset = 0, length = 0;

    explicit Extent(const TensorProto& tensor);
    /// Plans store these.
    std::string key() const;
  };

  std::string_view external_bytes(const Extent& extent);
  Tensor read_dense(const TensorProto& tensor);
  Tensor read_sparse(const TensorProto& tensor);
  const Blob& external_file(std::string_view location);

  Blob model_;
  std::string folder_;
  const ExternalData* copies_;
  std::map<std::string_view, Blob> files_;
};

}  // namespace camshaft::core::onnx
