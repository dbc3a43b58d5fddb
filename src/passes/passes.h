// The passes, one to a file. Each keeps the graph's meaning, covers its sub-graphs, and takes near-linear time.
#pragma once

#include "passes/pipeline.h"

namespace camshaft::core::passes {

class Targets;

/// Computes what depends on constants alone. Views stay views, and nothing is broadcast into a large constant.
Graph fold_constants(const Graph& graph);
/// The same, but large 16-bit weights are not widened, since they may yet be narrowed again or packed.
Graph fold_constants_keeping_halves(const Graph& graph);
/// Merges views, removes maths that changes nothing, and does maths before a broadcast rather than after it.
Graph simplify(const Graph& graph);
/// Turns the spelled-out forms of GELU and SiLU into their opcodes.
Graph recognize_activations(const Graph& graph);
/// Turns the spelled-out forms of layer norm, RMS norm and softmax into `ops::Norm` and `ops::Softmax`.
Graph recognize_norms(const Graph& graph);
/// Turns softmax(q k^T) v, with its scales and masks, into `ops::Attention`.
Graph recognize_attention(const Graph& graph);
/// Takes the causal part out of an attention's mask, so that kernels skip the keys that it hides.
Graph recognize_causal(const Graph& graph);
/// Turns gathers with evenly spaced indices into slices, and such scatters, or a slice, edit and join, into
/// `ops::Assign`.
Graph recognize_slices(const Graph& graph);
/// Moves a slice up through the row-wise ops before it, so that rows that nothing reads are not computed.
Graph prune_rows(const Graph& graph);
/// Moves transposes down until they cancel, which leaves the tensors between convolutions channels-last.
Graph choose_layout(const Graph& graph);
/// Arranges concatenations so that their parts are written in place, and does the maths after them part by part.
Graph arrange_concats(const Graph& graph);
/// Makes a Pad part of the convolution or pooling that reads it, where the result is the same.
Graph fold_pads(const Graph& graph);
/// Makes a batched MatMul with one matrix of weights into a MatMul of rank 2.
Graph flatten_linears(const Graph& graph);
/// Gives a batched GEMM the two batch axes that an operand had before a copy merged them.
Graph split_batches(const Graph& graph);
/// Folds per-channel scales and shifts, such as batch norm, into the weights and bias of the GEMM before them.
Graph fold_scales(const Graph& graph);
/// Makes the linear layers that read one input, such as Q, K and V, into slices of one layer.
Graph merge_projections(const Graph& graph);
/// Turns convolutions over three axes into ones over two.
Graph flatten_volumes(const Graph& graph);
/// Makes the products and lookups that read an `ops::Dequantize` read its packed weights.
Graph packed_products(const Graph& graph);
/// Turns GEMMs of dequantised operands, as in models with Q/DQ nodes, into GEMMs of the quantised values.
Graph integer_products(const Graph& graph);

/// Quantises the GEMMs that are to be int8 or fp8. `targets` must have measured this graph.
Graph quantize(const Graph& graph, const Targets& targets);
/// Gives FP32 values, and the graph's inputs and outputs, the floating-point types that `targets` asks for.
Graph apply_precision(const Graph& graph, const Targets& targets);

/// Replaces composite ops that the device does not keep whole.
Graph decompose(const Graph& graph, const KeepsWhole& keeps_whole);
/// Moves reshapes and transposes below the elementwise maths that reads them, next to the op that it can fuse with.
Graph sink_views(const Graph& graph);
/// Moves the reshapes and transposes that are left between elementwise maths and its reader above that maths.
Graph raise_views(const Graph& graph);
/// Merges elementwise maths into single Maps, and into the prologues and epilogues of `ops::Fused`.
Graph fuse_elementwise(const Graph& graph);
/// Orders nodes so that each directly follows what it reads, wherever that is possible.
Graph schedule(const Graph& graph);

}  // namespace camshaft::core::passes
