#include "api/source/written_model.h"

#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/settings.h"

namespace camshaft::core {
namespace {

namespace fs = std::filesystem;

/// What changes when a file is written, replaced or removed.
using Stamp = std::pair<fs::file_time_type, uintmax_t>;

Stamp stamp_of(const std::string& path) {
  std::error_code missing;
  return {fs::last_write_time(path, missing), fs::file_size(path, missing)};
}

}  // namespace

WrittenModel::WrittenModel() : why_missing_([] { return "a plan does not hold the model as it was written"; }) {}

WrittenModel::WrittenModel(const std::vector<std::string>& files, std::function<Graph()> read,
                           std::function<DeferredModel()> copy)
    : read_(std::move(read)), copy_(std::move(copy)) {
  std::map<std::string, Stamp> stamps;
  for (const std::string& file : files) stamps[file] = stamp_of(file);
  why_missing_ = [stamps]() -> std::string {
    for (const auto& [file, stamp] : stamps) {
      if (stamp_of(file) != stamp) return fmt::format("\"{}\" has changed or gone since the build", file);
    }
    return "";
  };
}

bool WrittenModel::keeps(size_t bytes) { return bytes <= size_setting("CAMSHAFT_KEPT_MODEL_MIB", 256); }

WrittenModel WrittenModel::too_large() {
  WrittenModel model;
  model.why_missing_ = [] {
    return "the model was given in memory, and was too large to keep (build from its file, or raise "
           "$CAMSHAFT_KEPT_MODEL_MIB)";
  };
  return model;
}

}  // namespace camshaft::core
