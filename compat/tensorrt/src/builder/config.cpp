#include <algorithm>

#include "camshaft/tuning.h"
#include "support/device.h"

using namespace camshaft::trt;

namespace nvinfer1 {
namespace {

using Range = std::array<Dims, 3>;

/// Whether those of the three that are set agree.
bool is_ordered(const Range& range) {
  const Dims* lower = nullptr;
  for (const Dims& dims : range) {
    if (dims.nbDims < 0) continue;
    if (dims.nbDims > Dims::MAX_DIMS || (lower != nullptr && lower->nbDims != dims.nbDims)) return false;
    for (int32_t i = 0; i < dims.nbDims; ++i) {
      if (dims.d[i] < (lower != nullptr ? lower->d[i] : 0)) return false;
    }
    lower = &dims;
  }
  return true;
}

/// The three may be changed one at a time, so a clash is kept, for `isValid` to find if it stays.
bool set_corner(IOptimizationProfile::Ranges& ranges, const char* input, OptProfileSelector which, const Dims& dims) {
  if (input == nullptr || static_cast<size_t>(which) > 2) return false;
  Range& range = ranges.try_emplace(input, Range{kInvalidDims, kInvalidDims, kInvalidDims}).first->second;
  range[static_cast<size_t>(which)] = dims;
  return dims.nbDims >= 0 && is_ordered(range);
}

const Dims& get_corner(const IOptimizationProfile::Ranges& ranges, const char* input, OptProfileSelector which) {
  const auto found = input != nullptr && static_cast<size_t>(which) <= 2 ? ranges.find(input) : ranges.end();
  return found != ranges.end() ? found->second[static_cast<size_t>(which)] : kInvalidDims;
}

template <class Number>
Dims as_dims(const Number* values, int32_t count) {
  const bool fits = values != nullptr && count >= 0 && count <= Dims::MAX_DIMS;
  return fits ? to_dims(Ints(values, values + count)) : kInvalidDims;
}

}  // namespace

bool IOptimizationProfile::setDimensions(const char* input, OptProfileSelector which, const Dims& dims) noexcept {
  return set_corner(shapes, input, which, dims);
}

Dims IOptimizationProfile::getDimensions(const char* input, OptProfileSelector which) const noexcept {
  return get_corner(shapes, input, which);
}

bool IOptimizationProfile::setShapeValues(const char* input, OptProfileSelector which, const int32_t* given,
                                          int32_t count) noexcept {
  return set_corner(values, input, which, as_dims(given, count));
}

bool IOptimizationProfile::setShapeValuesV2(const char* input, OptProfileSelector which, const int64_t* given,
                                            int32_t count) noexcept {
  return set_corner(values, input, which, as_dims(given, count));
}

const int64_t* IOptimizationProfile::getShapeValuesV2(const char* input, OptProfileSelector which) const noexcept {
  const Dims& found = get_corner(values, input, which);
  return found.nbDims >= 0 ? found.d : nullptr;
}

const int32_t* IOptimizationProfile::getShapeValues(const char* input, OptProfileSelector which) const noexcept {
  return narrowed(getShapeValuesV2(input, which), get_corner(values, input, which).nbDims);
}

int32_t IOptimizationProfile::getNbShapeValues(const char* input) const noexcept {
  return get_corner(values, input, OptProfileSelector::kOPT).nbDims;
}

bool IOptimizationProfile::isValid() const noexcept {
  const auto is_whole = [](const auto& entry) {
    const Range& range = entry.second;
    return is_ordered(range) &&
           std::all_of(range.begin(), range.end(), [](const Dims& dims) { return dims.nbDims >= 0; });
  };
  return std::all_of(shapes.begin(), shapes.end(), is_whole) && std::all_of(values.begin(), values.end(), is_whole);
}

IBuilderConfig::IBuilderConfig(ILogger& logger)
    : mLogger(&logger),
      mTacticSources(bit(TacticSource::kEDGE_MASK_CONVOLUTIONS) | bit(TacticSource::kJIT_CONVOLUTIONS)) {}

size_t IBuilderConfig::getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
  if (poolLimits.contains(pool)) return poolLimits.at(pool);
  if (pool != MemoryPoolType::kWORKSPACE && pool != MemoryPoolType::kTACTIC_DRAM) return 0;
  return guarded<size_t>(Reporter(*mLogger), "getMemoryPoolLimit", 0, [] { return target_device().memory_bytes; });
}

int32_t IBuilderConfig::addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
  return guarded(Reporter(*mLogger), "addOptimizationProfile", -1, [&] {
    if (profile == nullptr || !profile->isValid()) {
      fail("each input needs a min, an opt and a max of one rank, with 0 <= min <= opt <= max on every axis");
    }
    profiles.push_back(profile->shared_from_this());
    return getNbOptimizationProfiles() - 1;
  });
}

bool IBuilderConfig::setCalibrationProfile(const IOptimizationProfile* profile) noexcept {
  if (profile != nullptr && !profile->isValid()) return false;
  mCalibrationProfile = profile != nullptr ? profile->weak_from_this().lock() : nullptr;
  return true;
}

ITimingCache* IBuilderConfig::createTimingCache(const void* bytes, size_t size) const noexcept try {
  const std::string_view given(static_cast<const char*>(bytes), bytes != nullptr ? size : 0);
  return new ITimingCache(std::make_shared<camshaft::TimingCache>(given));
} catch (const camshaft::Error& error) {
  mLogger->log(Level::kWARNING, fmt::format("starting with an empty timing cache: {}", error.what()).c_str());
  return createTimingCache(nullptr, 0);
}

IHostMemory* ITimingCache::serialize() const noexcept { return new IHostMemory(entries->serialize()); }
bool ITimingCache::reset() noexcept {
  entries->clear();
  return true;
}

bool ITimingCache::combine(const ITimingCache& other, bool) noexcept {
  if (entries != other.entries) entries->merge(*other.entries);
  return true;
}

}  // namespace nvinfer1
