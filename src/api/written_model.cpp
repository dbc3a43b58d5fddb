#include "api/written_model.h"

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "compiler/plan/plan_file.h"
#include "passes/layout/images.h"

namespace camshaft::core {
namespace {

namespace fs = std::filesystem;

/// Whether an engine keeps a model of that size that was given in memory.
bool is_kept(size_t bytes) {
  constexpr double kUsualMebibytes = 256;
  const char* setting = std::getenv("CAMSHAFT_KEPT_MODEL_MIB");
  const bool is_set = setting != nullptr && *setting != '\0';
  char* end = nullptr;
  const double most = is_set ? std::strtod(setting, &end) : kUsualMebibytes;
  if (is_set && (*end != '\0' || !(most >= 0)))
    fail("$CAMSHAFT_KEPT_MODEL_MIB is \"{}\", but must be a size in MiB", setting);
  return static_cast<double>(bytes) <= most * (1 << 20);
}

std::string too_large() {
  return "the model was given in memory, and was too large to keep (build from its file, or raise "
         "$CAMSHAFT_KEPT_MODEL_MIB)";
}

/// What changes when a file is written, replaced or removed.
using Stamp = std::pair<fs::file_time_type, uintmax_t>;

Stamp stamp_of(const std::string& path) {
  std::error_code missing;
  return {fs::last_write_time(path, missing), fs::file_size(path, missing)};
}

/// The working directory may change before the file is read again.
std::string anchored(const std::string& path) {
  std::error_code no_directory;
  return path.empty() ? path : fs::absolute(path, no_directory).string();
}

}  // namespace

WrittenModel::WrittenModel() : why_missing_([] { return "a plan does not hold the model as it was written"; }) {}

WrittenModel::WrittenModel(const Graph& graph) : why_missing_(too_large) {
  if (!is_kept(weight_bytes(graph))) return;
  why_missing_ = [] { return ""; };
  read_ = [kept = own_weights(graph)] { return kept; };
}

WrittenModel::WrittenModel(const Blob& bytes, const std::string& path, onnx::ImportOptions import,
                           const ImageOptions& images)
    : why_missing_(too_large) {
  if (path.empty() && !is_kept(bytes.bytes().size())) return;
  import.tick = {};
  import.folder = anchored(import.folder);
  std::map<std::string, Stamp> stamps;
  for (const std::string& file : onnx::external_files(bytes, import)) stamps[file] = stamp_of(file);
  if (path.empty()) {
    const auto kept = std::make_shared<const std::string>(bytes.bytes());
    read_ = [=] { return import_with_images(Blob::borrow(*kept), import, images); };
  } else {
    const std::string file = anchored(path);
    stamps[file] = stamp_of(file);
    read_ = [=] { return import_with_images(Blob::map(file), import, images); };
  }
  why_missing_ = [stamps]() -> std::string {
    for (const auto& [file, stamp] : stamps) {
      if (stamp_of(file) != stamp) return fmt::format("\"{}\" has changed or gone since the build", file);
    }
    return "";
  };
}

Graph import_with_images(const Blob& model, const onnx::ImportOptions& import, const ImageOptions& images) {
  Graph graph = onnx::import_model(model, import);
  if (changes_nothing(images)) return graph;
  return with_images(graph, images).finish();
}

}  // namespace camshaft::core
