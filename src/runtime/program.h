// A graph lowered for running: layers that read and write buffers, in blocks between which the host decides.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "runtime/problem.h"

namespace camshaft::core {

struct Buffer {
  enum class Kind : uint8_t { input, output, constant, temporary };

  Kind kind = Kind::temporary;
  DType dtype = DType::f32;
  /// It is evaluated in the blocks that write the buffer.
  Dim elements;
  /// Which input or output it is, or for a temporary, the slot of activation memory that holds it.
  size_t index = 0;
  Tensor constant = {};
  /// It is filled over a loop's trips, so it cannot share its slot.
  bool accumulates = false;
  /// It is an input that layers also write, so that it holds the next run's value.
  bool is_state = false;

  size_t bytes(Symbols symbols) const;
};

struct Layer {
  Problem problem;
  /// The buffer behind each operand.
  std::vector<size_t> inputs, outputs;
  Origin origin;
  /// A sentence for each fusion that it could not have. Most are there only if lowering is given diagnostics.
  std::vector<std::string> declined = {};

  std::string name() const;
  bool is_empty(Symbols symbols) const;
};

/// Layers that run without the host looking at data, and so can be one CUDA graph.
struct Block {
  /// A scalar that the host fetches once the layers are done.
  struct Read {
    size_t buffer = 0;
    Dim offset;
    Symbol symbol;
    std::string node;
  };

  std::vector<Guard> guards;
  std::vector<Layer> layers;
  std::optional<Read> read;
  /// Symbols that then take new values, all at once.
  std::vector<std::pair<int32_t, Dim>> assignments;
  /// The next block follows if this holds, and otherwise block `jump`.
  Dim falls_through = 1;
  size_t jump = 0;
  bool in_loop = false;
};

struct Port {
  std::string name;
  Type type;
};

struct Program {
  std::vector<Port> inputs, outputs;
  std::vector<Buffer> buffers;
  std::vector<Block> blocks;
  size_t symbol_count = 0;
  size_t slot_count = 0;
  /// By symbol: whether the inputs' shapes give its value.
  std::vector<bool> is_input_symbol;

  /// By its position among the layers of all blocks.
  const Layer& layer(size_t position) const;
  /// Whether a run knows `size` before it starts.
  bool known_at_start(const Dim& size) const;
};

/// Throws for the first guard that fails.
void check_guards(const std::vector<Guard>& guards, Symbols symbols);

}  // namespace camshaft::core
