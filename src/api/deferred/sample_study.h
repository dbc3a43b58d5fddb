#pragma once

#include "api/deferred/specializer.h"

namespace camshaft::core {

/// Does for a deferred model what the `Optimizer` does with samples for any other: it calibrates, holds the tolerance
/// and measures. What it finds goes into `model` by the names of tensors and nodes, so it also serves the forms that no
/// sample had. `specializer` is that of `model`, and has not run yet.
Accuracy study_samples(DeferredModel& model, Specializer& specializer, const BuildOptions& options,
                       const Backends& backends, Monitor& monitor);

}  // namespace camshaft::core
