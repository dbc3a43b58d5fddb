#include <cstring>

#include "compiler/plan/plan_file.h"
#include "support.h"

namespace camshaft::core::fuzz {

/// The length and the checksum are made good, or no mutation would get past them.
void read(std::string_view bytes) {
  constexpr size_t kLengthAt = 16;
  std::string plan(bytes);
  if (const uint64_t length = plan.size(); length >= kLengthAt + sizeof length + sizeof(Digest)) {
    std::memcpy(&plan[kLengthAt], &length, sizeof length);
    const Digest digest = digest_of(std::string_view(plan).substr(0, length - sizeof digest));
    std::memcpy(&plan[length - sizeof digest], &digest, sizeof digest);
  }
  const PlanFile file = read_plan(Blob::borrow(plan), "the plan");
  if (!file.deferred) compile_and_run(file.model, file.tuning);
}

}  // namespace camshaft::core::fuzz
