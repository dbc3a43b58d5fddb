#pragma once

#include "camshaft/graph.h"
#include "camshaft/metadata.h"
#include "ir/builder.h"

namespace camshaft {

struct Graph::State {
  core::GraphBuilder builder;
  /// Tells this graph's values from those of others.
  uint64_t serial = 0;
  std::map<std::string, core::Dim> named_sizes;
  size_t operators = 0;
  Metadata metadata;

  core::Value unwrap(Value value) const;
  Value wrap(core::Value value) const { return {value.id, serial}; }
};

}  // namespace camshaft
