#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <list>
#include <system_error>

#include "base/error.h"
#include "base/mapped_memory.h"
#include "base/memory.h"
#include "base/numeric.h"
#include "base/weak_cache.h"
#include "camshaft/files.h"

#ifndef O_TMPFILE  // Before glibc 2.19.
#define O_TMPFILE (020000000 | O_DIRECTORY)
#endif

namespace camshaft::core {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

/// The deleter of a tensor that points into a blob. Its type is what marks such tensors.
struct Borrowed {
  Blob blob;
  /// A deleter lives on for as long as any weak pointer does, so it lets go here.
  void operator()(void* /*data*/) { blob = {}; }
};

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

/// Tries names beside `path` until `create` makes one. Returns it, or "" with `errno` set.
template <class Create>
std::string create_beside(const std::string& path, const Create& create) {
  static std::atomic<unsigned> serial = 0;
  for (;;) {
    std::string name = fmt::format("{}.camshaft-{}-{}.tmp", folder_of(path), getpid(), serial++);
    if (create(name.c_str())) return name;
    if (errno != EEXIST) return "";
  }
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
  return true;
}

/// Whether `path` is a pipe or a device, and so has been written to directly.
bool write_to_stream(const std::string& path, std::string_view bytes) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !(S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode))) return false;
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  const std::string error = descriptor >= 0 && write_all(descriptor, bytes) ? "" : last_error();
  if (descriptor >= 0) close(descriptor);
  if (!error.empty()) fail("cannot write \"{}\": {}", path, error);
  return true;
}

}  // namespace

struct Blob::Mapping {
  std::string path;
  int descriptor = -1;
  struct stat status = {};
  void* address = nullptr;

  ~Mapping() {
    if (address != nullptr) munmap(address, status.st_size);
    if (descriptor >= 0) close(descriptor);
  }
};

Blob Blob::map(const std::string& path) {
  auto mapping = std::make_shared<Mapping>();
  mapping->path = path;
  mapping->descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (mapping->descriptor < 0 || fstat(mapping->descriptor, &mapping->status) != 0) {
    fail("cannot open \"{}\": {}", path, last_error());
  }
  if (!S_ISREG(mapping->status.st_mode)) {
    fail("cannot read \"{}\": it is {}", path, S_ISDIR(mapping->status.st_mode) ? "a folder" : "not a regular file");
  }
  Blob blob;
  const auto size = static_cast<size_t>(mapping->status.st_size);
  if (size == 0) return blob;
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, mapping->descriptor, 0);
  if (address == MAP_FAILED) fail("cannot map \"{}\": {}", path, last_error());
  mapping->address = address;
  blob.bytes_ = {static_cast<const char*>(address), size};
  blob.mapping_ = std::move(mapping);
  return blob;
}

Blob Blob::borrow(std::string_view bytes) {
  Blob blob;
  blob.bytes_ = bytes;
  return blob;
}

Blob Blob::behind(std::string_view bytes) {
  constexpr size_t kLeastBytes = size_t{1} << 20;
  const std::optional<FilePosition> position = bytes.size() >= kLeastBytes ? file_behind(bytes) : std::nullopt;
  struct stat status = {};
  if (!position || stat(position->path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      access(position->path.c_str(), R_OK) != 0) {
    return borrow(bytes);
  }
  static auto* const files = new WeakCache;
  const std::string version = fmt::format("{} {} {} {} {}", position->path, status.st_ino, status.st_size,
                                          status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  Blob blob;
  blob.mapping_ = std::static_pointer_cast<Mapping>(files->get(version, [&] { return map(position->path).mapping_; }));
  if (!blob.mapping_ || blob.mapping_->status.st_ino != position->inode ||
      position->offset + bytes.size() > static_cast<size_t>(blob.mapping_->status.st_size)) {
    return borrow(bytes);
  }
  blob.bytes_ = {static_cast<const char*>(blob.mapping_->address) + position->offset, bytes.size()};
  return blob;
}

std::optional<Blob> Blob::temporary(std::string_view bytes) {
  constexpr size_t kRoomLeft = size_t{4} << 30;
  const char* chosen = std::getenv("TMPDIR");
  const std::string folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  struct statvfs disk = {};
  if (statvfs(folder.c_str(), &disk) != 0 || disk.f_bavail * disk.f_frsize < bytes.size() + kRoomLeft)
    return std::nullopt;
  std::string name = folder + "/camshaft-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  unlink(name.c_str());
  void* address =
      write_all(descriptor, bytes) ? mmap(nullptr, bytes.size(), PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
  close(descriptor);
  if (address == MAP_FAILED) return std::nullopt;
  Blob blob = borrow({static_cast<const char*>(address), bytes.size()});
  blob.mapping_ = std::make_shared<Mapping>();
  blob.mapping_->address = address;
  blob.mapping_->status.st_size = std::ssize(bytes);
  return blob;
}

std::string Blob::path() const { return mapping_ ? mapping_->path : ""; }

Tensor Blob::tensor(DType dtype, std::vector<int64_t> shape, std::string_view part) const {
  Tensor tensor(dtype, std::move(shape), {const_cast<char*>(part.data()), Borrowed{*this}});
  if (tensor.bytes() != part.size()) {
    fail("{} {} needs {} bytes, but has {}", name_of(dtype), to_string(tensor.shape()), tensor.bytes(), part.size());
  }
  return reinterpret_cast<uintptr_t>(part.data()) % size_of(dtype) == 0 ? tensor : owned(tensor);
}

void Blob::evict(std::string_view part) const {
  if (!mapping_ || part.empty()) return;
  // The system maps pages in runs around each fault, so whole runs are given back.
  constexpr int64_t kRun = 1 << 21;
  const int64_t start = part.data() - static_cast<const char*>(mapping_->address);
  const int64_t first = start / kRun * kRun;
  const int64_t end = std::min<int64_t>(round_up(start + std::ssize(part), kRun), mapping_->status.st_size);
  madvise(static_cast<char*>(mapping_->address) + first, end - first, MADV_DONTNEED);
}

bool Blob::changed() const {
  struct stat now = {};
  if (!mapping_ || fstat(mapping_->descriptor, &now) != 0) return false;
  const struct stat& then = mapping_->status;
  return now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != then.st_mtim.tv_nsec;
}

const Blob* blob_of(const Tensor& tensor) {
  const auto* borrowed = std::get_deleter<Borrowed>(tensor.storage());
  return borrowed != nullptr ? &borrowed->blob : nullptr;
}

bool is_borrowed(const Tensor& tensor) { return blob_of(tensor) != nullptr; }

void evict(const Tensor& tensor) {
  if (const auto* borrowed = std::get_deleter<Borrowed>(tensor.storage())) borrowed->blob.evict(bytes_of(tensor));
}

Tensor owned(const Tensor& tensor) {
  const auto* borrowed = std::get_deleter<Borrowed>(tensor.storage());
  if (borrowed == nullptr) return tensor;
  Tensor copy(tensor.dtype(), tensor.shape());
  constexpr size_t kPiece = size_t{8} << 20;
  for (size_t done = 0; done < copy.bytes(); done += kPiece) {
    const std::string_view piece = bytes_of(tensor).substr(done, kPiece);
    std::memcpy(static_cast<char*>(copy.data()) + done, piece.data(), piece.size());
    borrowed->blob.evict(piece);
  }
  return copy;
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  struct stat status = {};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    fail("cannot write \"{}\": it is {}", path_, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  // Renaming over a link would replace the link, not the file that the user means.
  if (char* target = exists ? realpath(path_.c_str(), nullptr) : nullptr) {
    path_ = target;
    std::free(target);
  }
  // A file without a name leaves nothing behind after a kill. Not every file system has them.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(folder_of(path_).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) {
    temporary_ = create_beside(path_, [&](const char* name) {
      descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      return descriptor_ >= 0;
    });
  }
  if (descriptor_ < 0) fail("cannot write \"{}\": {}", path_, last_error());
  if (exists) fchmod(descriptor_, status.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (!write_all(descriptor_, bytes)) fail("cannot write \"{}\": {}", path_, last_error());
}

void AtomicFile::commit(bool durable) {
  if (durable && fsync(descriptor_) != 0) fail("cannot write \"{}\": {}", path_, last_error());
  if (temporary_.empty()) {
    const std::string own = fmt::format("/proc/self/fd/{}", descriptor_);
    temporary_ = create_beside(
        path_, [&](const char* name) { return linkat(AT_FDCWD, own.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0; });
  }
  if (temporary_.empty() || rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail("cannot write \"{}\": {}", path_, last_error());
  }
  temporary_.clear();
}

std::string recognise_foreign_file(std::string_view bytes) {
  if (bytes.empty()) return "an empty file; download or export it again";
  const std::string_view head = bytes.substr(0, 512);
  const auto has = [&](std::string_view text) { return head.find(text) != std::string_view::npos; };
  const std::string_view text = head.substr(std::min(head.find_first_not_of(" \t\r\n\xEF\xBB\xBF"), head.size()));
  if (text.starts_with("version https://git-lfs"))
    return "a Git LFS pointer; run `git lfs pull` to fetch the real file";
  const std::string_view identifier = head.substr(std::min<size_t>(4, head.size()), 4);  // FlatBuffers keep it here.
  if (identifier == "ORTM") return "an ONNX Runtime .ort file; use the .onnx file that it was converted from";
  if (identifier == "TFL3") return "a TensorFlow Lite model; convert it with `python -m tf2onnx.convert --tflite`";
  if (head.starts_with("GGUF")) return "a GGUF file, which holds weights but no graph; export the model to ONNX";
  if (head.starts_with("\x1f\x8b")) return "compressed with gzip; unpack it with `gunzip`, or `tar xf` if an archive";
  if (head.starts_with("BZh")) return "compressed with bzip2; unpack it with `bunzip2`";
  if (head.starts_with("\xfd\x37zXZ")) return "compressed with xz; unpack it with `unxz`";
  if (head.starts_with("\x28\xb5\x2f\xfd")) return "compressed with Zstandard; unpack it with `unzstd`";
  if (head.size() > 262 && head.substr(257, 5) == "ustar") return "a tar archive; unpack it with `tar xf`";
  if (has("ir_version") || has("irVersion")) {
    return "ONNX in a text format; make it binary with onnx.save(onnx.load(path), \"model.onnx\")";
  }
  if (text.starts_with("<") && (has("html") || has("HTML") || has("<?xml"))) {
    return "an HTML or XML page, probably from a failed download; fetch the raw file";
  }
  if ((head.starts_with("PK\3\4") && has(".pkl")) || head.starts_with("\x80\x02\x8a\x0a")) {
    return "a PyTorch checkpoint; export the model with torch.onnx.export";
  }
  if (head.starts_with("ftrt") || head.starts_with("ptrt")) {
    return "a TensorRT plan, which only TensorRT can read; build from the ONNX model that it came from";
  }
  if (head.starts_with("\x89HDF")) return "an HDF5 file; export the model to ONNX";
  if (head.starts_with("PK\3\4")) return "a zip archive; unpack it, or export the model to ONNX";
  if (head.size() > 10 && head.substr(5, 5) == std::string_view("\0\0\0{\"", 5)) {
    return "a safetensors file, which holds weights but no graph; export the model to ONNX";
  }
  return "";
}

}  // namespace camshaft::core

void camshaft::save_files(const std::map<std::string, std::string_view>& contents) {
  std::list<core::AtomicFile> drafts;
  for (const auto& [path, bytes] : contents) {
    if (!core::write_to_stream(path, bytes)) drafts.emplace_back(path).write(bytes);
  }
  for (core::AtomicFile& draft : drafts) draft.commit();
}
