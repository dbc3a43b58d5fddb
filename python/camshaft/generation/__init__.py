"""`camshaft.Generator`: the front ends that make its engines, and its text. The token loop is the core's."""
