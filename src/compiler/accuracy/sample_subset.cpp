#include "compiler/accuracy/sample_subset.h"

#include "base/error.h"
#include "base/memory.h"

namespace camshaft::core {
namespace {

Digest digest_of_inputs(const Sample& sample) {
  Hasher hasher;
  for (const auto& [name, tensor] : sample.inputs) {
    if (tensor.memory() != Memory::host) fail("sample {}: input \"{}\" must be in host memory", sample.name, name);
    hasher.add(bytes_of(tensor));
  }
  return hasher.digest();
}

size_t input_bytes(const Sample& sample) {
  size_t bytes = 0;
  for (const auto& [name, tensor] : sample.inputs) bytes += tensor.bytes();
  return bytes;
}

}  // namespace

void SampleSubset::offer(const Sample& sample) {
  ++offered_;
  const Digest digest = digest_of_inputs(sample);
  if (cutoff_ && digest >= *cutoff_) return;
  // The caller may fill the same buffers again for its next sample.
  Sample& copy = kept_.emplace(digest, sample)->second;
  for (auto& [name, tensor] : copy.inputs) tensor = Tensor::copy_of(tensor.view());
  bytes_ += input_bytes(copy);
  while (kept_.size() > 1 && (kept_.size() > most_samples_ || bytes_ > most_bytes_)) {
    const auto last = std::prev(kept_.end());
    cutoff_ = last->first;
    bytes_ -= input_bytes(last->second);
    kept_.erase(last);
  }
}

std::vector<Sample> SampleSubset::kept() const {
  std::vector<Sample> samples;
  for (const auto& [digest, sample] : kept_) samples.push_back(sample);
  return samples;
}

}  // namespace camshaft::core
