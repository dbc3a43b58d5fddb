#include "runtime/suspect_runs.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

namespace camshaft::core {
namespace {

enum Region : uint8_t { kCounters, kRecords };

/// The ring takes this much, unless `kLeastRecords` need more.
constexpr int64_t kRingBytes = 8 << 20;
constexpr int64_t kLeastRecords = 2;

int64_t aligned(size_t bytes) { return round_up(static_cast<int64_t>(bytes), ScanOrder::kAlignment); }

uint32_t load(uint32_t& count) { return std::atomic_ref(count).load(std::memory_order_acquire); }

void store(uint32_t& count, uint32_t value) { std::atomic_ref(count).store(value, std::memory_order_release); }

}  // namespace

SuspectRuns::SuspectRuns(const Program& program, const Backend& backend, StreamQueue& queue)
    : program_(program), queue_(queue), memory_(backend, queue) {
  for (size_t id = 0; id < program.symbol_count; ++id) {
    if (program.is_input_symbol[id]) input_symbols_.push_back(id);
  }
  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind == Buffer::Kind::input && !buffer.is_state) saved_inputs_.push_back(buffer.index);
  }
  const size_t order_bytes = Checkpoint::kMostScans * sizeof(ScanRange) +
                             saved_inputs_.size() * sizeof(ScanOrder::Saved) +
                             (1 + input_symbols_.size()) * sizeof(int64_t);
  saves_inputs_ = order_bytes <= ScanOrder::kMostBytes;
  if (!saves_inputs_) input_symbols_.clear();
  saved_.resize(saves_inputs_ ? saved_inputs_.size() : 0);
  notes_.resize(1 + input_symbols_.size());
}

int64_t SuspectRuns::input_bytes(size_t input, Symbols symbols) const {
  const Type& type = program_.inputs[input].type;
  auto bytes = static_cast<int64_t>(size_of(type.dtype));
  for (const Dim& size : type.shape) bytes *= size.eval(symbols);
  return bytes;
}

bool SuspectRuns::make_room(Symbols symbols) {
  int64_t bytes = aligned(notes_.size() * sizeof(int64_t));
  for (size_t i = 0; i < saved_.size(); ++i) bytes += aligned(input_bytes(saved_inputs_[i], symbols));
  if (bytes <= ring_.record_bytes) return false;

  if (memory_.address(kCounters) == nullptr) {
    const std::array<char, ScanOrder::kCounterBytes> zeros = {};
    queue_.copy(memory_.reserve(kCounters, zeros.size()), zeros.data(), zeros.size(), Queue::Direction::to_device);
  }
  // Each growth makes recordings stale, so slowly growing inputs get room to spare.
  bytes = std::max(bytes, aligned(ring_.record_bytes + ring_.record_bytes / 2));
  const int64_t capacity = std::clamp<int64_t>(kRingBytes / bytes, kLeastRecords, ScanLog::kMostRecords);
  // Runs in flight have records in the old ring, so the new one must be other memory, even if it is no larger.
  void* data = memory_.replace(kRecords, capacity * bytes);
  ring_ = {data, bytes, static_cast<uint32_t>(capacity)};
  return true;
}

void SuspectRuns::scan(size_t profile, std::span<const ScanRange> ranges, std::span<void* const> inputs,
                       Symbols symbols, bool ends_run) {
  for (size_t i = 0; i < saved_.size(); ++i)
    saved_[i] = {inputs[saved_inputs_[i]], input_bytes(saved_inputs_[i], symbols)};
  notes_[0] = static_cast<int64_t>(profile);
  for (size_t i = 0; i < input_symbols_.size(); ++i) notes_[1 + i] = symbols[input_symbols_[i]];
  queue_.scan({ranges, saved_, notes_, ring_, memory_.address(kCounters), ends_run});
}

void SuspectRuns::end_run() {
  const ScanRange nothing;
  queue_.scan({std::span(&nothing, 1), {}, {}, ring_, memory_.address(kCounters), true});
}

bool SuspectRuns::has_any() const {
  ScanLog* log = queue_.scan_log();
  return log != nullptr && (load(log->saved) != log->taken || load(log->missed) != missed_);
}

Suspicion SuspectRuns::read(const void* record) const {
  const char* next = static_cast<const char*>(record);
  const auto read_part = [&](void* target, size_t bytes) {
    queue_.copy(target, next, bytes, Queue::Direction::to_host);
    queue_.synchronize();
    next += aligned(bytes);
  };
  Ints notes(notes_.size());
  read_part(notes.data(), notes.size() * sizeof(int64_t));
  Suspicion suspicion{static_cast<size_t>(notes[0])};
  if (!saves_inputs_) return suspicion;

  Ints symbols(program_.symbol_count);
  for (size_t i = 0; i < input_symbols_.size(); ++i) symbols[input_symbols_[i]] = notes[1 + i];
  std::vector<Tensor>& inputs = suspicion.inputs.emplace();
  for (const Port& port : program_.inputs) {
    const size_t index = inputs.size();
    const Tensor& input = inputs.emplace_back(port.type.dtype, eval(port.type.shape, symbols));
    if (std::ranges::count(saved_inputs_, index) > 0) {
      read_part(input.data(), input.bytes());
    } else {
      queue_.copy(input.data(), last_inputs_[index], input.bytes(), Queue::Direction::to_host);
    }
  }
  queue_.synchronize();
  return suspicion;
}

Suspicions SuspectRuns::take() {
  ScanLog& log = *queue_.scan_log();
  Suspicions suspicions;
  const uint32_t saved = load(log.saved);
  for (uint32_t number = log.taken; number != saved; ++number) {
    suspicions.runs.push_back(read(log.records[number % ScanLog::kMostRecords]));
  }
  store(log.taken, saved);
  const uint32_t missed = load(log.missed);
  suspicions.missed = missed - std::exchange(missed_, missed);
  return suspicions;
}

void SuspectRuns::discard() {
  ScanLog* log = queue_.scan_log();
  if (log == nullptr) return;
  store(log->taken, load(log->saved));
  missed_ = load(log->missed);
}

}  // namespace camshaft::core
