camshaft_module(cpu . HOT USES camshaft_runtime hwy::hwy)
