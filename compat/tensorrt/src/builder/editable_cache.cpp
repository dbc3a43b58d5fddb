#include "builder/editable_cache.h"

#include <algorithm>
#include <bit>

#include "support/bytes.h"
#include "support/device.h"

using namespace camshaft::trt;

namespace camshaft::trt {
namespace {

/// The core's own keys are hexadecimal, so none begins with this.
constexpr std::string_view kPrefix = "tactic of ";

struct Entry {
  TimingCacheValue chosen;
  /// The hashes of all the layer's tactics.
  Ints offered;
};

std::string stored_key(const TimingCacheKey& key) {
  return std::string(kPrefix).append(std::begin(key.data), std::end(key.data));
}

std::optional<Entry> read_entry(const TimingCache& cache, const TimingCacheKey& key) {
  const std::optional<std::string> bytes = cache.get(stored_key(key));
  if (!bytes) return std::nullopt;
  ByteReader in(*bytes);
  Entry entry{};
  read_items(in, entry.chosen.tacticHash, entry.offered);
  entry.chosen.timingMSec = static_cast<float>(in.real());
  return entry;
}

void write_entry(TimingCache& cache, const TimingCacheKey& key, const Entry& entry) {
  ByteWriter out;
  write_items(out, entry.chosen.tacticHash, entry.offered);
  out.real(entry.chosen.timingMSec);
  cache.put(stored_key(key), out.bytes());
}

/// Layers with the same operands and tactics on one kind of device share an entry.
TimingCacheKey key_of(const LayerTactics& layer, const Ints& offered) {
  ByteWriter operands, tactics;
  for (const auto* list : {&layer.inputs, &layer.outputs}) {
    for (const OperandInfo& x : *list) write_items(operands, x.dtype, x.shapes.opt, x.strides);
  }
  write_items(tactics, target_device().architecture, offered);
  return std::bit_cast<TimingCacheKey>(std::array{checksum(operands.bytes()), checksum(tactics.bytes())});
}

/// In the layout that programs which edit a cache look for.
void log_choice(const Reporter& reporter, const LayerTactics& layer, const TimingCacheKey& key,
                const TimingCacheValue& chosen) {
  const auto log = [&](const std::string& line) { reporter.report(Level::kVERBOSE, line); };
  std::string digits;
  for (const uint8_t byte : key.data) digits += fmt::format("{:02x}", byte);
  log(fmt::format("Autotuning op {}(key: 0x{}):", layer.name, digits));
  log("Sorted table of all evaluated tactics:");
  log("tactic_id, cost(in ms), cost/fastest_cost, prediction_correlation, kernel_name, tactic_hash, tunable_parameter");
  std::vector<TacticInfo> sorted = layer.tactics;
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const auto& a, const auto& b) { return a.milliseconds < b.milliseconds; });
  for (size_t i = 0; i < sorted.size(); ++i) {
    const double ms = sorted[i].milliseconds;
    log(fmt::format("{}, {:.7f}, {:.5f}, 0, {}, {:#x}, ", i, ms, ms / sorted[0].milliseconds, sorted[i].name,
                    checksum(sorted[i].name)));
  }
  log(fmt::format("The selected tactic is (tactic hash, cost(in ms)):{:#x}, {:.7f}", chosen.tacticHash,
                  chosen.timingMSec));
}

}  // namespace

size_t EditableCache::choose(const LayerTactics& layer, const std::vector<size_t>& allowed) const {
  Ints offered;
  for (const TacticInfo& tactic : layer.tactics) offered.push_back(static_cast<int64_t>(checksum(tactic.name)));
  const TimingCacheKey key = key_of(layer, offered);
  const std::optional<Entry> entry = read_entry(*entries_, key);
  const auto rank = [&](size_t i) {
    const bool is_named = entry && entry->chosen.tacticHash == static_cast<uint64_t>(offered[i]);
    return std::pair(!is_named, layer.tactics[i].milliseconds);
  };
  const size_t best =
      *std::min_element(allowed.begin(), allowed.end(), [&](size_t a, size_t b) { return rank(a) < rank(b); });
  const TimingCacheValue chosen{static_cast<uint64_t>(offered[best]),
                                static_cast<float>(layer.tactics[best].milliseconds)};
  write_entry(*entries_, key, {chosen, offered});
  log_choice(reporter_, layer, key, chosen);
  return best;
}

}  // namespace camshaft::trt

namespace nvinfer1 {

int64_t ITimingCache::queryKeys(TimingCacheKey* keys, int64_t capacity) const noexcept {
  int64_t count = 0;
  for (const std::string& key : entries->keys()) {
    if (!key.starts_with(kPrefix) || key.size() != kPrefix.size() + sizeof(TimingCacheKey)) continue;
    if (keys != nullptr && count < capacity) std::copy(key.begin() + kPrefix.size(), key.end(), keys[count].data);
    ++count;
  }
  return count;
}

TimingCacheValue ITimingCache::query(const TimingCacheKey& key) const noexcept {
  const Entry missing{{TimingCacheValue::kINVALID_TACTIC_HASH, -1}, {}};
  return guarded(Reporter(*getLogger()), "query", missing.chosen,
                 [&] { return read_entry(*entries, key).value_or(missing).chosen; });
}

bool ITimingCache::update(const TimingCacheKey& key, const TimingCacheValue& value) noexcept {
  return succeeds(Reporter(*getLogger()), "updating a timing cache", [&] {
    const std::optional<Entry> entry = read_entry(*entries, key);
    if (!entry) fail("it has no such key. Build with the flag EDITABLE_TIMING_CACHE first");
    if (std::count(entry->offered.begin(), entry->offered.end(), static_cast<int64_t>(value.tacticHash)) == 0)
      fail("{:#x} is not one of the tactics that the verbose log listed for that key", value.tacticHash);
    write_entry(*entries, key, {value, entry->offered});
  });
}

}  // namespace nvinfer1
