#include "compiler/optimizer.h"
#include "import/onnx/import.h"
#include "support.h"

namespace camshaft::core::fuzz {

void read(std::string_view bytes) {
  // A few bytes may expand to millions of nodes within the limits, which the sanitizers would make look like a hang.
  const auto tick = [ticks = 0](size_t, size_t) mutable {
    if (++ticks > 4) throw Cancelled("too slow to fuzz");
  };
  Graph graph = onnx::import_model(Blob::borrow(bytes), {.tick = tick});
  const BuildOptions options = plain_options();
  Monitor monitor(options);
  compile_and_run(Optimizer(options, reference_backends(), monitor).optimize(std::move(graph), {}), {});
}

}  // namespace camshaft::core::fuzz
