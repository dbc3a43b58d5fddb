#include "import/onnx/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/memory.h"
#include "base/packed_types.h"
#include "ir/dim.h"

namespace camshaft::core::onnx {
namespace {

/// A sparse tensor's size is not backed by bytes in the file, so it needs a limit of its own.
constexpr int64_t kMaxSparseElements = int64_t{1} << 28;

struct TypeRow {
  std::string_view name;
  std::optional<DType> dtype = {};
  int packed_bits = 0;
};

/// By `TensorProto.DataType`.
constexpr TypeRow kTypes[] = {{"undefined"},
                              {"float", DType::f32},
                              {"uint8", DType::u8},
                              {"int8", DType::i8},
                              {"uint16", DType::u16},
                              {"int16", DType::i16},
                              {"int32", DType::i32},
                              {"int64", DType::i64},
                              {"string"},
                              {"bool", DType::boolean},
                              {"float16", DType::f16},
                              {"double", DType::f64},
                              {"uint32", DType::u32},
                              {"uint64", DType::u64},
                              {"complex64"},
                              {"complex128"},
                              {"bfloat16", DType::bf16},
                              {"float8e4m3fn", DType::f8e4m3},
                              {"float8e4m3fnuz"},
                              {"float8e5m2", DType::f8e5m2},
                              {"float8e5m2fnuz"},
                              {"uint4", DType::u8, 4},
                              {"int4", DType::i8, 4},
                              {"float4e2m1", DType::f8e4m3, 4},
                              {"float8e8m0", DType::f32, 8},
                              {"uint2", DType::u8, 2},
                              {"int2", DType::i8, 2},
                              {"float6e2m3"},
                              {"float6e3m2"}};

size_t stored_bytes(const ElementType& type, int64_t count) {
  if (type.packed_bits != 0) return static_cast<size_t>(ceil_div(count * type.packed_bits, 8));
  return static_cast<size_t>(count) * size_of(type.dtype);
}

Tensor from_bytes(const ElementType& type, const Ints& shape, const Blob& blob, std::string_view bytes) {
  const size_t needed = stored_bytes(type, product(shape));
  if (bytes.size() != needed)
    fail("its shape {} needs {} bytes, but it has {}", to_string(shape), needed, bytes.size());
  if (needed == 0) return {type.dtype, shape};
  if (type.packed_bits != 0) return unpack(type.dtype, type.packed_bits, shape, bytes.data());
  // Kernels count on a bool being 0 or 1.
  if (type.dtype == DType::boolean) return convert(blob.tensor(DType::u8, shape, bytes), DType::boolean);
  return blob.tensor(type.dtype, shape, bytes);
}

Tensor from_list(const ElementType& type, const Ints& shape, const ListedElements& listed) {
  const bool real = type.packed_bits == 0 && (type.dtype == DType::f32 || type.dtype == DType::f64);
  const size_t count = real ? listed.reals.size() : listed.integers.size();
  const size_t needed = type.packed_bits != 0 ? stored_bytes(type, product(shape)) : product(shape);
  if (count != needed) fail("its shape {} needs {} elements, but it has {}", to_string(shape), needed, count);
  if (real) return tensor_of_doubles(type.dtype, shape, listed.reals);
  if (type.packed_bits != 0)
    return unpack(type.dtype, type.packed_bits, shape,
                  std::string(listed.integers.begin(), listed.integers.end()).data());
  if (!is_float(type.dtype)) return tensor_of_ints(type.dtype, shape, listed.integers);
  const Tensor bits = tensor_of_ints(size_of(type.dtype) == 1 ? DType::u8 : DType::u16, shape, listed.integers);
  return {type.dtype, shape, bits.storage()};
}

std::optional<size_t> external_number(const TensorProto& tensor, std::string_view key) {
  const auto entry = tensor.external_data.find(key);
  if (entry == tensor.external_data.end()) return std::nullopt;
  const std::string_view text = entry->second;
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) fail("its {}, \"{}\", is not a size", key, text);
  return value;
}

/// With links followed. Empty if there is no such file.
std::string real_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
  return resolved ? resolved.get() : "";
}

bool may_read(const std::string& folder, const std::string& file) {
  if (file.starts_with(folder.ends_with('/') ? folder : folder + '/')) return true;
  // In a Hugging Face cache, the files of REPOSITORY/snapshots/REVISION are links into REPOSITORY/blobs.
  const size_t snapshots = folder.rfind("/snapshots/");
  return snapshots != std::string::npos && file.starts_with(folder.substr(0, snapshots) + "/blobs/");
}

}  // namespace

ElementType element_type(int64_t code) {
  if (code < 0 || code >= std::ssize(kTypes)) fail("there is no element type number {}", code);
  const TypeRow& row = kTypes[code];
  if (!row.dtype) fail("the element type {} is not supported", row.name);
  return {*row.dtype, row.packed_bits};
}

DType plain_type(int64_t code) {
  const ElementType type = element_type(code);
  if (type.packed_bits != 0)
    fail("the element type {} is supported only for quantised values inside a model", kTypes[code].name);
  return type.dtype;
}

Tensor Weights::read(const TensorProto& tensor) try {
  if (tensor.shape.size() > kMaxRank) fail("its rank is {}, and the most is {}", tensor.shape.size(), kMaxRank);
  if (product(tensor.shape) > kUnbounded) fail("its shape {} is too large", to_string(tensor.shape));
  return tensor.sparse.empty() ? read_dense(tensor) : read_sparse(tensor);
} catch (const Error& error) {
  fail("tensor \"{}\": {}", tensor.name, error.what());
}

Tensor Weights::read_dense(const TensorProto& tensor) {
  const ElementType type = element_type(tensor.element_type);
  if (!tensor.external) {
    return tensor.raw ? from_bytes(type, tensor.shape, model_, *tensor.raw)
                      : from_list(type, tensor.shape, parse_elements(tensor));
  }
  const Extent extent(tensor);
  if (copies_ != nullptr && copies_->contains(extent.key())) {
    const std::string_view bytes = bytes_of(copies_->at(extent.key()));
    return from_bytes(type, tensor.shape, Blob::borrow(bytes), bytes);
  }
  return from_bytes(type, tensor.shape, external_file(extent.location), external_bytes(extent));
}

void Weights::copy_external(const TensorProto& tensor, ExternalData& copies) try {
  const Extent extent(tensor);
  const std::string_view bytes = external_bytes(extent);
  copies[extent.key()] = owned(external_file(extent.location).tensor(DType::u8, {std::ssize(bytes)}, bytes));
} catch (const Error& error) {
  fail("tensor \"{}\": {}", tensor.name, error.what());
}

Weights::Extent::Extent(const TensorProto& tensor)
    : offset(external_number(tensor, "offset").value_or(0)), length(external_number(tensor, "length").value_or(0)) {
  if (!tensor.external_data.contains("location")) fail("it is external, but names no file");
  location = tensor.external_data.at("location");
  if (length == 0) length = stored_bytes(element_type(tensor.element_type), product(tensor.shape));
}

std::string Weights::Extent::key() const { return fmt::format("{}:{}:{}", offset, length, location); }

std::string_view Weights::external_bytes(const Extent& extent) {
  const std::string_view file = external_file(extent.location).bytes();
  if (extent.offset > file.size() || extent.length > file.size() - extent.offset) {
    const std::string foreign = recognise_foreign_file(file);
    fail("it has {} bytes at offset {} of \"{}\", which has only {} bytes{}", extent.length, extent.offset,
         extent.location, file.size(), foreign.empty() ? "" : ": it is " + foreign);
  }
  return file.substr(extent.offset, extent.length);
}

Tensor Weights::read_sparse(const TensorProto& tensor) {
  if (product(tensor.shape) > kMaxSparseElements)
    fail("its shape {} is too large to make dense", to_string(tensor.shape));
  const Tensor values = read(tensor.sparse[0]);
  const Ints indices = to_ints(read(tensor.sparse[1]));
  const Tensor dense(values.dtype(), tensor.shape);
  // Indices are flat, or a row of coordinates for each value.
  const Ints sizes = tensor.sparse[1].shape.size() == 2 ? tensor.shape : Ints{dense.size()};
  if (std::ssize(indices) != values.size() * std::ssize(sizes))
    fail("its indices do not match its {} values", values.size());
  const size_t width = size_of(values.dtype());
  auto index = indices.begin();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t size : sizes) {
      if (*index < 0 || *index >= size) fail("its index {} is outside [0, {})", *index, size);
      position = position * size + *index++;
    }
    std::memcpy(static_cast<char*>(dense.data()) + position * width, static_cast<char*>(values.data()) + i * width,
                width);
  }
  return dense;
}

const Blob& Weights::external_file(std::string_view location) {
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  if (folder_.empty()) {
    fail("it lies in the file \"{}\", which a model given as bytes cannot reach; give the model's path", location);
  }
  const std::string relative(location);
  if (relative.starts_with('/') || ('/' + relative + '/').find("/../") != std::string::npos ||
      relative.find('\0') != std::string::npos) {
    fail("its file \"{}\" is outside the model's folder", location);
  }
  const std::string path = real_path(folder_ + '/' + relative);
  if (path.empty()) fail("its file \"{}\" is not in {}; keep the weights beside the model", location, folder_);
  if (!may_read(real_path(folder_), path))
    fail("its file \"{}\" is a link that leads outside the model's folder", location);
  return files_.emplace(location, Blob::map(path)).first->second;
}

}  // namespace camshaft::core::onnx
