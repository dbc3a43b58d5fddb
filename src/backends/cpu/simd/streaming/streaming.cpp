#include "backends/cpu/simd/streaming/streaming.h"

namespace camshaft::core::cpu {

namespace avx512 {
extern const StreamingLoops streaming;
}
namespace avx2 {
extern const StreamingLoops streaming;
}
namespace portable {
extern const StreamingLoops streaming;
}

const StreamingLoops& streaming_loops([[maybe_unused]] const Simd& simd) {
#if defined(__x86_64__)
  if (simd.lanes() > 4) return simd.lanes() == 16 ? avx512::streaming : avx2::streaming;
#endif
  return portable::streaming;
}

}  // namespace camshaft::core::cpu
