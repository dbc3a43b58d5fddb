#include "api/generate/generator_file.h"

#include <cstring>

#include "api/engine_build.h"
#include "base/error.h"
#include "camshaft/files.h"
#include "compiler/plan/mapped_weights.h"

namespace camshaft {
namespace core {
namespace {

constexpr std::string_view kPairMagic = "CAMPAIR1";
/// Each plan starts at a multiple of this, so its weights stay aligned. The file ends with where the first ends.
constexpr size_t kAlignment = 4096;

Engine load_part(std::string_view part, const std::string& path, const LoadOptions& options) {
  return EngineBuild::run("loaded", options, [&](EngineBuild& steps) {
    PlanFile file = read_plan(Blob::behind(part), fmt::format("\"{}\"", path));
    file.model.graph = own_weights(file.model.graph);
    steps.load(std::move(file));
  });
}

}  // namespace

void save_generator(const DecoderModel& model, const std::string& path) {
  std::vector<const Compiled*> parts = {model.decoder.impl().compiled.get()};
  if (model.encoder) parts.push_back(model.encoder->impl().compiled.get());
  for (const Compiled* part : parts) {
    require_separate_files({path}, part->model_files);
    require_unchanged_weights(part->file.model.graph);
  }
  AtomicFile file(path);
  uint64_t written = 0;
  const auto write = [&](std::string_view bytes) {
    file.write(bytes);
    written += bytes.size();
  };
  const auto pad = [&] { write(std::string((kAlignment - written % kAlignment) % kAlignment, '\0')); };
  PlanFile decoder = parts[0]->file;
  decoder.metadata = model.metadata();
  if (!model.encoder) {
    write_plan(decoder, write);
    return file.commit();
  }
  write(kPairMagic);
  pad();
  write_plan(decoder, write);
  const uint64_t decoder_end = written;
  pad();
  write_plan(parts[1]->file, write);
  write({reinterpret_cast<const char*>(&decoder_end), sizeof decoder_end});
  file.commit();
}

DecoderModel load_generator(const std::string& path, const LoadOptions& options) {
  const Blob file = Blob::map(path);
  std::string_view bytes = file.bytes();
  if (!bytes.starts_with(kPairMagic)) {
    const Engine decoder = load(path, options);
    return {decoder, std::nullopt, {}};
  }
  uint64_t decoder_end = 0;
  bytes.remove_suffix(sizeof decoder_end);
  std::memcpy(&decoder_end, bytes.data() + bytes.size(), sizeof decoder_end);
  if (decoder_end < kAlignment || decoder_end > bytes.size())
    fail("\"{}\" is truncated or damaged. Copy or build it again", path);
  const size_t encoder_start = std::min<size_t>(round_up(static_cast<int64_t>(decoder_end), kAlignment), bytes.size());
  const Engine decoder = load_part(bytes.substr(kAlignment, decoder_end - kAlignment), path, options);
  return {decoder, load_part(bytes.substr(encoder_start), path, options), {}};
}

}  // namespace core

bool is_generator_plan(const std::string& path) {
  return is_plan(path) || core::Blob::map(path).bytes().starts_with(core::kPairMagic);
}

}  // namespace camshaft
