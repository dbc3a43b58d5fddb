// Where weights lie while a model is built, and for as long as its engine lives.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "camshaft/tensor.h"

namespace camshaft::core {

/// From this size on, a model's weights stay in files: 1 GiB, or $CAMSHAFT_LARGE_MODEL_MIB.
size_t large_model_bytes();

/// `tensor`, in memory that no caller or file of theirs can change. Once the process holds `large_model_bytes` of such
/// weights, further ones go to temporary files, whose pages `evict` gives back.
Tensor stored(const Tensor& tensor);
/// The same for a tensor that is seldom read, which goes to a temporary file whatever the process holds.
Tensor spilled(const Tensor& tensor);

/// What an earlier call made of this constant for this `layout`, if that is still held, or else `make()`.
std::shared_ptr<void> shared_layout(const Tensor& constant, const std::string& layout,
                                    const std::function<std::shared_ptr<void>()>& make);

}  // namespace camshaft::core
