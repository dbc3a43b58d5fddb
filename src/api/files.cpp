// Which files a model lies in, and which may be written over.
#include "camshaft/files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "import/onnx/import.h"

namespace camshaft {
namespace {

namespace fs = std::filesystem;
namespace onnx = core::onnx;

/// Where a write to `path` lands, even through a link to a file that is not there yet.
fs::path resolved(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  for (int i = 0; i < kMostLinks && fs::is_symlink(path, ignored); ++i) {
    path = path.parent_path() / fs::read_symlink(path, ignored);
  }
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

bool is_same_file(const fs::path& target, const fs::path& other) {
  std::error_code ignored;
  if (fs::exists(target, ignored))
    return fs::is_regular_file(target, ignored) && fs::equivalent(target, other, ignored);
  const fs::path place = resolved(target);
  return !place.empty() && place == resolved(other);
}

}  // namespace

std::vector<std::string> files_of_model(const std::string& path) {
  std::error_code ignored;
  const fs::path model = fs::absolute(path, ignored);
  std::vector<std::string> files = {model};
  try {
    const std::set<std::string> external = onnx::external_files(core::Blob::map(path), {.folder = model.parent_path()});
    files.insert(files.end(), external.begin(), external.end());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): whoever goes on to read the file says what is wrong.
  }
  return files;
}

void require_separate_files(const std::vector<std::string>& written, const std::vector<std::string>& read) {
  for (auto target = written.begin(); target != written.end(); ++target) {
    const auto is_target = [&](const std::string& other) { return is_same_file(*target, other); };
    if (const auto source = std::ranges::find_if(read, is_target); source != read.end()) {
      core::fail("writing {} would replace the model or another file that it is made from, {}; name another file",
                 *target, *source);
    }
    if (const auto twin = std::find_if(written.begin(), target, is_target); twin != target) {
      core::fail("two outputs, {} and {}, would be written to one file; give each its own", *twin, *target);
    }
  }
}

void require_output_files(const std::vector<std::string>& written, const std::vector<std::string>& read) {
  constexpr std::array kSourceSuffixes = {".onnx", ".onnx_data", ".keras", ".h5", ".hdf5", ".pb", ".pt", ".pth", ".pt2",
                                          ".py",   ".ipynb",     ".c",     ".cc", ".cpp",  ".cu", ".h",  ".hpp", ".sh"};
  require_separate_files(written, read);
  for (const std::string& target : written) {
    std::error_code ignored;
    const fs::path place = resolved(target);
    if (fs::is_directory(place, ignored)) core::fail("cannot write {}: it is a folder", target);
    if (!fs::exists(target, ignored) && !fs::is_directory(place.parent_path(), ignored)) {
      core::fail("cannot write {}: there is no folder {}", target, fs::path(target).parent_path().string());
    }
    const auto is_suffix = [&](const char* suffix) {
      return place.extension() == suffix || fs::path(target).extension() == suffix;
    };
    if (fs::is_regular_file(place, ignored) && std::ranges::any_of(kSourceSuffixes, is_suffix)) {
      core::fail("writing {} would replace a model or source file; name another file, or delete that one", target);
    }
  }
}

}  // namespace camshaft
