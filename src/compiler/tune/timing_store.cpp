#include "compiler/tune/timing_store.h"

#include "base/bytes.h"
#include "base/error.h"
#include "camshaft/tuning.h"

namespace camshaft {
namespace {

constexpr std::string_view kHeader = "camshaft-timings 1\n";

}  // namespace

TimingCache::TimingCache(std::string_view bytes) {
  if (bytes.empty()) return;
  if (!bytes.starts_with(kHeader)) core::fail("these bytes are not a Camshaft timing cache that this release can read");
  try {
    core::ByteReader in(bytes.substr(kHeader.size()));
    const core::Digest digest = in.digest();
    const std::string_view body = in.text();
    if (digest != core::digest_of(body) || !in.done()) core::fail("its checksum does not match");
    for (core::ByteReader entries(body); !entries.done();) {
      std::string& value = entries_[std::string(entries.text())];
      value = entries.text();
    }
  } catch (const Error& error) {
    core::fail("the timing cache is damaged: {}. Start with an empty one", error.what());
  }
}

std::string TimingCache::serialize() const {
  const std::lock_guard lock(mutex_);
  core::ByteWriter body;
  for (const auto& [key, value] : entries_) {
    body.text(key);
    body.text(value);
  }
  core::ByteWriter out;
  out.digest(core::digest_of(body.bytes()));
  out.text(body.bytes());
  return std::string(kHeader) + out.bytes();
}

void TimingCache::merge(const TimingCache& other) {
  if (&other == this) return;
  const std::scoped_lock lock(mutex_, other.mutex_);
  entries_.insert(other.entries_.begin(), other.entries_.end());
}

void TimingCache::clear() {
  const std::lock_guard lock(mutex_);
  entries_.clear();
}

size_t TimingCache::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

std::vector<std::string> TimingCache::keys() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> all;
  for (const auto& [key, value] : entries_) all.push_back(key);
  return all;
}

std::optional<std::string> TimingCache::get(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  return found != entries_.end() ? std::optional(found->second) : std::nullopt;
}

void TimingCache::put(const std::string& key, std::string value) {
  const std::lock_guard lock(mutex_);
  entries_[key] = std::move(value);
}

namespace core {

std::optional<std::string> TimingStore::get(const Digest& key) const {
  std::optional<std::string> value = own_ ? own_->get(key.hex()) : std::nullopt;
  if (value) return value;
  value = disk_.get(key);
  if (value && own_) own_->put(key.hex(), *value);
  return value;
}

void TimingStore::put(const Digest& key, const std::string& value) const {
  if (own_) own_->put(key.hex(), value);
  disk_.put(key, value);
}

}  // namespace core
}  // namespace camshaft
