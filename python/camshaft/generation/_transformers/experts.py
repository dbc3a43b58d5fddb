"""A mixture of experts in which no size depends on data: each expert sees each token, and the chosen ones count."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.integrations.moe import ExpertsInterface

NAME = "camshaft"


def _project(experts: Any, name: str, x: Tensor) -> Tensor:
    """From [tokens, width] or [experts, tokens, width] to the latter."""
    weight = getattr(experts, name)
    if x.ndim == 2 and not experts.is_transposed:
        y = functional.linear(x, weight.flatten(0, 1)).unflatten(1, weight.shape[:2]).transpose(0, 1)
    else:
        y = x @ (weight if experts.is_transposed else weight.transpose(1, 2))
    return y + getattr(experts, f"{name}_bias")[:, None] if experts.has_bias else y


def _all_experts(experts: Any, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    if getattr(experts, "has_post_expert_norm", False):
        raise NotImplementedError("experts with norms of their own are not supported")
    if getattr(experts, "has_gate", True):
        projected = _project(experts, "gate_up_proj", x)
        inner = experts._apply_gate(projected.flatten(0, 1)).unflatten(0, projected.shape[:2])
    else:
        inner = experts.act_fn(_project(experts, "up_proj", x))
    results = _project(experts, "down_proj", inner).transpose(0, 1)
    picked = torch.gather(results, 1, chosen[..., None].expand(-1, -1, results.shape[-1]))
    return (picked * shares[..., None]).sum(1)


ExpertsInterface.register(NAME, _all_experts)
