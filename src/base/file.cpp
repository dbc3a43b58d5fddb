#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <system_error>

#include "base/error.h"
#include "base/memory.h"
#include "base/numeric.h"

namespace camshaft::core {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

/// The deleter of a tensor that points into a blob. Its type is what marks such tensors.
struct Borrowed {
  Blob blob;
  void operator()(void* /*data*/) const {}
};

}  // namespace

struct Blob::Mapping {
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
  const int64_t start = part.data() - bytes_.data();
  const int64_t first = start / kRun * kRun;
  const int64_t end = std::min<int64_t>(round_up(start + std::ssize(part), kRun), std::ssize(bytes_));
  madvise(static_cast<char*>(mapping_->address) + first, end - first, MADV_DONTNEED);
}

bool Blob::changed() const {
  struct stat now = {};
  if (!mapping_ || fstat(mapping_->descriptor, &now) != 0) return false;
  const struct stat& then = mapping_->status;
  return now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != then.st_mtim.tv_nsec;
}

bool is_borrowed(const Tensor& tensor) { return std::get_deleter<Borrowed>(tensor.storage()) != nullptr; }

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
  if (exists && !S_ISREG(status.st_mode)) fail("cannot write \"{}\": it exists and is not a regular file", path_);
  // Renaming over a link would replace the link, not the file that the user means.
  if (char* target = exists ? realpath(path_.c_str(), nullptr) : nullptr) {
    path_ = target;
    std::free(target);
  }
  static std::atomic<unsigned> serial = 0;
  do {
    temporary_ = fmt::format("{}.{}-{}.tmp", path_, getpid(), serial++);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) fail("cannot write \"{}\": {}", path_, last_error());
  if (exists) fchmod(descriptor_, status.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail("cannot write \"{}\": {}", path_, last_error());
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void AtomicFile::commit(bool durable) {
  if ((durable && fsync(descriptor_) != 0) || rename(temporary_.c_str(), path_.c_str()) != 0) {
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
