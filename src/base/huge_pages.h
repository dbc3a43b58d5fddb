#pragma once

#include <memory>

#include "camshaft/tensor.h"

namespace camshaft::core {

/// `allocate_host` for weights. Those of middling size share huge pages, from which a core reads a third faster.
std::shared_ptr<void> allocate_weights(size_t bytes);

/// `tensor` in such memory, unless it owns memory that is as good.
Tensor on_huge_pages(const Tensor& tensor);

/// For memory that is about to be filled: fewer page faults then make that several times as quick.
void prefer_huge_pages(void* data, size_t bytes);

}  // namespace camshaft::core
