"""Layers that call other layers."""

from typing import Any

from camshaft.keras._call import Call, converts
from camshaft.keras._description import leaves
from camshaft.keras._layers.recurrent import handed_on, obeyed_mask, sequence_and_states
from camshaft.keras._network import Tensor


@converts("Bidirectional")
def _bidirectional(call: Call, *given: Any) -> Any:
    network, (x, states) = call.network, sequence_and_states(call, list(given))
    carried, half = call.mask(x), len(states) // 2
    sequences = bool(call.layer.layers[0].config.get("return_sequences"))
    named = {"mask": obeyed_mask(call, x, states), "zero_output_for_mask": sequences}
    (forward, *first), (backward, *second) = (
        leaves(call.run(layer, [x.masked(None)], named | {"initial_state": share}))
        for layer, share in zip(call.layer.layers, (states[:half], states[half:]), strict=True)
    )
    time_axis = 0 if call.layer.layers[0].config.get("time_major") else 1
    backward = network.flip(backward, time_axis) if sequences else backward
    if call.get("merge_mode", None) is None:
        outputs = [forward, backward]
    elif (mode := call.choice("merge_mode", "concat", "sum", "ave", "mul")) == "concat":
        outputs = [network.concat([forward, backward])]
    else:
        outputs = [
            forward * backward if mode == "mul" else (forward + backward) / 2 if mode == "ave" else forward + backward
        ]
    outputs = [y.masked(handed_on(call, carried) if sequences else None) for y in outputs] + first + second
    return outputs if len(outputs) > 1 else outputs[0]


@converts("TimeDistributed")
def _time_distributed(call: Call, x: Tensor) -> Tensor:
    network, mask = call.network, call.mask(x)

    def merged(x: Tensor) -> Tensor:
        return network.reshape(x, [-1, *map(x.size, range(2, x.ndim))])

    inner_mask = merged(mask) if mask is not None and mask.ndim > 2 else None
    y = call.run(call.layer.layers[0], [merged(x).masked(inner_mask)], {})

    def parted(y: Tensor) -> Tensor:
        return network.reshape(y, [x.size(0), x.size(1), *map(y.size, range(1, y.ndim))])

    # Keras 2 hands on the inner layer's mask, and Keras 3 only the one that came in.
    return parted(y).masked(parted(y.mask) if y.mask is not None and call.version < (3, 0) else handed_on(call, mask))


@converts("SpectralNormalization", "Pipeline")
def _in_turn(call: Call, x: Any) -> Any:
    """Spectral normalisation rescales the kernel in training, and so the stored one is ready."""
    call.ignore("power_iterations", "mask")
    for layer in call.layer.layers:
        x = call.run(layer, [x], {})
    return x
