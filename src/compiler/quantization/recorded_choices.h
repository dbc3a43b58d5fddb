// A build's choices as entries among its ranges, so that a build from its calibration cache repeats them.
#pragma once

#include "passes/quantization/scheme.h"

namespace camshaft::core {

/// The names of the model's nodes that have products or attention, in order.
std::vector<std::string> product_names(const Graph& graph);

struct RecordedChoices {
  /// The products that a tolerance widened, by name.
  std::map<std::string, Precision> widened;
  /// Whether weights were rounded to suit the samples, which ranges cannot repeat.
  bool used_moments = false;
  /// Whether a stem was quantised. `record_choices` writes this one.
  bool has_stems = false;
};

/// Reads which layers were widened.
RecordedChoices recorded_in(const Ranges& ranges, const Graph& graph);
/// Reads the rest into `choices`. Entries that do not fit the scheme are skipped, like any unknown name.
void read_choices(const Ranges& ranges, const Graph& graph, const passes::Scheme& scheme,
                  passes::QuantizationChoices& choices);

void record(const RecordedChoices& recorded, Ranges& ranges);
void record_choices(const Graph& graph, const passes::Scheme& scheme, Ranges& ranges);

}  // namespace camshaft::core
