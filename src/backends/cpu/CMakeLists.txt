camshaft_module(cpu . HOT USES camshaft_runtime hwy::hwy)
# Only the loops that ask for a fused multiply-add get one, so that every instruction set rounds an `Expr` alike.
target_compile_options(camshaft_cpu PRIVATE -ffp-contract=off)
