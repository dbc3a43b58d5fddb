#include "ops/wide_matmul.h"

#include "ir/builder.h"
#include "ops/matmul.h"

namespace camshaft::core::ops {

CAMSHAFT_DEFINE_OP(WideMatMul);

Types WideMatMul::infer(TypeContext& c) const { return MatMul{}.infer(c); }
void WideMatMul::reference(const Evaluation& e) const { MatMul{}.reference(e); }
Values WideMatMul::decompose(GraphBuilder& b, const Values& in) const { return b.add(MatMul{}, in); }

}  // namespace camshaft::core::ops
