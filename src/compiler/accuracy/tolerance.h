// What a build's options ask of its accuracy, and whether the finished engine meets that.
#pragma once

#include <functional>

#include "compiler/accuracy/accuracy.h"
#include "compiler/accuracy/sample_subset.h"

namespace camshaft::core {

/// Throws for a tolerance or a range that makes no sense.
void require_valid_accuracy_options(const BuildOptions& options);

/// The caller's or the default. It is infinite where there is none.
double tolerance_of(const BuildOptions& options);

/// Whether there are samples, and a reason to compare the engine with FP32 on them.
bool is_measured(const BuildOptions& options);

/// An empty subset, with room for the samples that such a build measures.
SampleSubset measured_subset(const BuildOptions& options);

/// Reads the caller's samples, which can be done only once. Each gets a name, is visited, and is offered to `subset`.
void for_each_sample(const BuildOptions& options, SampleSubset& subset, const Monitor& monitor,
                     const std::function<void(const Sample&)>& visit);

/// Reports what the finished engine showed on `measured` of the `offered` samples. Throws if that breaks the tolerance.
void judge_accuracy(const Measurement& measurement, size_t measured, size_t offered, const BuildOptions& options,
                    Monitor& monitor);

}  // namespace camshaft::core
