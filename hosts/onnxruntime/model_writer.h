// Turning nodes of ONNX Runtime's graph back into an ONNX model.
#pragma once

#include "onnxruntime/runtime.h"

namespace camshaft::hosts::ort {

using Values = std::vector<Ort::ConstValueInfo>;

/// Its inputs, and what its sub-graphs read from outside. Skipped ones are left out.
Values values_read(Ort::ConstNode node);
Values values_written(Ort::ConstNode node);
std::string name_of(Ort::ConstNode node);

/// Nodes in order, with the values that enter and leave them. Constants are not among the inputs.
struct Subgraph {
  std::vector<Ort::ConstNode> nodes;
  Values inputs, outputs;
};

struct WrittenModel {
  std::string bytes;
  /// Where the weights lie that ONNX Runtime itself has in files.
  std::string folder;
};

/// Inputs take their types from `known` if it is given, since it knows more sizes than `graph` does.
WrittenModel write_model(Ort::ConstGraph graph, const Subgraph& subgraph, const CamshaftSupport* known);

}  // namespace camshaft::hosts::ort
