#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "camshaft/tensor.h"

namespace camshaft::core {

/// Read-only bytes with an owner: a mapped file, or memory that the caller keeps alive.
class Blob {
 public:
  /// Maps a regular file. Errors name it.
  static Blob map(const std::string& path);
  static Blob borrow(std::string_view bytes);
  /// The same bytes: in a mapping of our own where the caller's are a large part of a file, and else borrowed.
  static Blob behind(std::string_view bytes);
  /// A copy in a file that has no name, under $TMPDIR or /var/tmp. Nothing if there is no room.
  static std::optional<Blob> temporary(std::string_view bytes);

  std::string_view bytes() const { return bytes_; }
  /// A tensor over `part` of these bytes. It is a copy only where `part` is misaligned.
  Tensor tensor(DType dtype, std::vector<int64_t> shape, std::string_view part) const;
  /// Gives the pages of `part` back to the system. They are read again if touched.
  void evict(std::string_view part) const;
  /// Whether the file has been written to since it was mapped.
  bool changed() const;
  /// Empty unless it is a file that has a name.
  std::string path() const;
  bool is_temporary() const { return mapping_ && path().empty(); }

 private:
  struct Mapping;
  std::shared_ptr<Mapping> mapping_;
  std::string_view bytes_;
};

/// The blob that `tensor` points into, or null.
const Blob* blob_of(const Tensor& tensor);
/// Whether `tensor` points into a `Blob`, whose bytes may change or vanish once a build or load has returned.
bool is_borrowed(const Tensor& tensor);
/// Gives back the pages of a tensor in a mapped file. Call it after a pass over large weights to keep peak memory low.
void evict(const Tensor& tensor);
/// `tensor`, copied out of its `Blob` if it is in one.
Tensor owned(const Tensor& tensor);

/// A file that appears whole, on `commit`, or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// `durable` waits for the disk first.
  void commit(bool durable = true);

 private:
  std::string path_, temporary_;
  int descriptor_ = -1;
};

/// Names a file that is often mistaken for a model or plan ("a Git LFS pointer; run ..."), else returns "".
std::string recognise_foreign_file(std::string_view bytes);

}  // namespace camshaft::core
