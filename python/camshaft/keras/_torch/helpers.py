"""Functions that a generated file holds when it needs them, as text."""

HELPERS = {
    "pad_same": '''
def pad_same(x, spans, strides, value=0.0):
    """Keras's 'same' padding, which depends on the size of x and puts an odd element at the end."""
    pads = []
    for size, span, stride in zip(x.shape[2:], spans, strides):
        total = max(span - (size % stride or stride), 0)
        pads = [total // 2, total - total // 2, *pads]
    return F.pad(x, pads, value=value)
''',
    "recur": '''
def recur(layer, x, states, mask, activation, gate, reset_after):
    """Steps through what torch.nn's own loop lacks: masks, other activations and the reset-before GRU."""
    w, u = layer.weight_ih_l0, layer.weight_hh_l0
    w_bias, u_bias = (layer.bias_ih_l0, layer.bias_hh_l0) if layer.bias else (None, w.new_zeros(len(w)))
    units, output, outputs = layer.hidden_size, x.new_zeros(len(x), layer.hidden_size), []
    states = states or [output] * (2 if isinstance(layer, nn.LSTM) else 1)
    for step, a in enumerate(F.linear(x, w, w_bias).unbind(1)):
        h = states[0]
        b = F.linear(h, u, u_bias)
        if isinstance(layer, nn.LSTM):
            i, f, g, o = (a + b).chunk(4, 1)
            c = gate(f) * states[1] + gate(i) * activation(g)
            new = [gate(o) * activation(c), c]
        elif isinstance(layer, nn.GRU):
            r, z = gate((a + b)[:, : 2 * units]).chunk(2, 1)
            n = r * b[:, -units:] if reset_after else F.linear(r * h, u[-units:], u_bias[-units:])
            new = [z * h + (1 - z) * activation(a[:, -units:] + n)]
        else:
            new = [activation(a + b)]
        if mask is None:
            output, states = new[0], new
        else:
            keep = mask[:, step, None]
            output = torch.where(keep, new[0], output)
            states = [torch.where(keep, now, before) for now, before in zip(new, states)]
        outputs.append(output)
    return torch.stack(outputs, 1), *states
''',
    "class_indices": '''
def class_indices(target, output, axis):
    """Labels of shape (N, ...) or (N, ..., 1) as integers of shape (N, ...)."""
    return torch.as_tensor(target, device=output.device).reshape(output.select(axis, 0).shape).long()
''',
    "class_weights": '''
def class_weights(target, output, axis, from_last):
    """One-hot or index labels as probabilities shaped like output."""
    target = torch.as_tensor(target, device=output.device)
    if target.numel() != output.numel():
        indices = target.reshape(output.select(axis, 0).shape).long()
        target, from_last = F.one_hot(indices, output.shape[axis]), True
    return (target.movedim(-1, axis) if from_last else target).to(output.dtype)
''',
    "values_like": '''
def values_like(target, output, from_last):
    """A target in Keras's layout, with or without a last axis of size 1, shaped like output."""
    target = torch.as_tensor(target, dtype=output.dtype, device=output.device)
    target = target[..., None] if target.ndim == output.ndim - 1 else target
    target = target.movedim(-1, 1) if from_last else target
    if target.shape != output.shape and target.shape != (*output.shape, 1):
        raise ValueError(f"the target has shape {tuple(target.shape)}, but the output has {tuple(output.shape)}")
    return target.reshape(output.shape)
''',
}
