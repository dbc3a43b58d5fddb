// Wraps a graph in the transposes and elementwise maths that `ImageOptions` asks for. The passes then fuse them away.
#pragma once

#include "camshaft/images.h"
#include "ir/builder.h"

namespace camshaft::core {

bool changes_nothing(const ImageOptions& images);

GraphBuilder with_images(const Graph& graph, const ImageOptions& images);

/// Turns sizes of the new inputs, by name, into those of `graph`'s own. If `graph`'s sizes are a guess, they are not
/// taken to show its layout.
std::map<std::string, Ints> in_model_layout(std::map<std::string, Ints> sizes, const Graph& graph,
                                            const ImageOptions& images, bool sizes_are_guessed);

}  // namespace camshaft::core
