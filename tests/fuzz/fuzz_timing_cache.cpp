#include <cstdlib>

#include "base/bytes.h"
#include "camshaft/tuning.h"
#include "ir/builder.h"
#include "ops/reduce.h"
#include "support.h"

namespace camshaft::core::fuzz {
namespace {

constexpr std::string_view kHeader = "camshaft-timings 1\n";

/// With a selector, even a layer that has one tactic is timed, and so looked up in the cache.
struct AnyTactic final : TacticSelector {
  std::vector<size_t> select(const LayerTactics& /*layer*/) override { return {}; }
};

void build_with(const std::shared_ptr<TimingCache>& cache) {
  GraphBuilder b;
  b.output("y", b.add1(ops::Cumulative{0}, {b.input("x", {DType::f32, {4}})}));
  LoadOptions options = plain_options();
  options.tune = true;
  options.timing_cache = cache;
  options.selector = std::make_shared<AnyTactic>();
  compile_and_run({b.finish()}, {}, options);
}

std::string sealed(std::string_view body) {
  ByteWriter out;
  out.digest(digest_of(body));
  out.text(body);
  return std::string(kHeader) + out.bytes();
}

/// The key that `build_with` looks up.
std::string layer_key() {
  const auto cache = std::make_shared<TimingCache>();
  build_with(cache);
  const std::string bytes = cache->serialize();
  ByteReader in(std::string_view(bytes).substr(kHeader.size()));
  in.digest();
  return std::string(ByteReader(in.text()).text());
}

}  // namespace

/// The first byte says what the rest is: a whole cache, the entries under a good checksum, or one layer's timings.
void read(std::string_view bytes) {
  if (bytes.empty()) return;
  const std::string_view rest = bytes.substr(1);
  if (bytes[0] == 'w' || bytes[0] == 'e') {
    const std::string again = TimingCache(bytes[0] == 'w' ? std::string(rest) : sealed(rest)).serialize();
    if (TimingCache(again).serialize() != again) std::abort();
    return;
  }
  static const std::string key = layer_key();
  const auto cache = std::make_shared<TimingCache>();
  cache->put(key, std::string(rest));
  try {
    build_with(cache);
  } catch (const Error&) {
    std::abort();  // An entry that makes no sense is a miss.
  }
}

}  // namespace camshaft::core::fuzz
