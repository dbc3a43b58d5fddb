"""The loss that a model was compiled with, and the adapter that fits Keras's targets to it."""

from dataclasses import dataclass
from typing import Any

from camshaft.keras._network import Step, Tensor
from camshaft.keras._torch.source import Source, literal

_SHORT = {"mse": "meansquarederror", "mae": "meanabsoluteerror", "bce": "binarycrossentropy"}
_REGRESSIONS = {"meansquarederror": "F.mse_loss", "meanabsoluteerror": "F.l1_loss"}
_MEAN = ("auto", "sum_over_batch_size", "mean")
_USUAL = {"axis": -1, "ignore_class": None}
_UNDERSTOOD = ("name", "fn", "dtype", "reduction", "from_logits", "label_smoothing", *_USUAL)


class NoLoss(Exception):
    """Says why the recorded loss has no counterpart."""


@dataclass(frozen=True)
class Loss:
    logits: Tensor
    """What the loss takes: the output, or what went into its last softmax or sigmoid."""
    adapter: str
    """An expression of `target` and `output`."""
    expression: str


def _name_and_settings(given: Any) -> tuple[str, dict[str, Any]]:
    settings: dict[str, Any] = {}
    if isinstance(given, dict):
        if not str(given.get("module", "keras")).startswith(("keras", "tf_keras", "builtins")):
            raise NoLoss(f"the loss {given.get('class_name')!r} is the model's own code")
        is_function = given.get("class_name") == "function"
        given, settings = (
            (given.get("config"), {}) if is_function else (given.get("class_name"), given.get("config") or {})
        )
    for key, value in settings.items():
        if key not in _UNDERSTOOD or value != _USUAL.get(key, value) or (key == "reduction" and value not in _MEAN):
            raise NoLoss(f"the loss has {key}={value!r}")
    name = str(given).replace("_", "").lower()
    return _SHORT.get(name, name), settings


def _before(activation: str, y: Tensor, steps: list[Step]) -> Tensor | None:
    last = next((step for step in steps if step.results[0].id == y.id), None)
    if last is None:
        return None
    is_softmax = last.kind == "softmax" and last.settings == {"axis": y.ndim - 1, "log": False}
    return last.operands[0] if ("softmax" if is_softmax else last.settings.get("function")) == activation else None


def _loss(source: Source, given: Any, y: Tensor, moved: bool, steps: list[Step]) -> Loss:
    """`moved` says that the module returns `y` channels first."""
    name, settings = _name_and_settings(given)
    if y.mask is not None:
        raise NoLoss("the output is masked, which Keras's loss takes into account")
    values, smoothing = f"values_like(target, output, from_last={moved})", float(settings.get("label_smoothing", 0))
    if name in _REGRESSIONS:
        source.helper("values_like")
        return Loss(y, values, f"{_REGRESSIONS[name]}(output, target)")
    if name == "binarycrossentropy":
        source.helper("values_like")
        logits = _before("sigmoid", y, steps) or (y if settings.get("from_logits") else None)
        target = f"target * {literal(1 - smoothing)} + {literal(smoothing / 2)}" if smoothing else "target"
        if logits is None:
            return Loss(y, values, f"F.binary_cross_entropy(output.clamp(1e-7, 1 - 1e-7), {target})")
        return Loss(logits, values, f"F.binary_cross_entropy_with_logits(output, {target})")
    if name not in ("categoricalcrossentropy", "sparsecategoricalcrossentropy"):
        raise NoLoss(f"the loss is {name!r}")
    logits, axis = _before("softmax", y, steps) or (y if settings.get("from_logits") else None), 1 if moved else -1
    scores = "output" if logits else f"(output / output.sum({axis}, keepdim=True)).clamp(1e-7, 1 - 1e-7).log()"
    front = "" if moved or y.ndim == 2 else ".movedim(-1, 1)"
    if name.startswith("sparse"):
        adapter = f"{source.helper('class_indices')}(target, output, {axis})"
        return Loss(logits or y, adapter, f"F.cross_entropy({scores}{front}, target)")
    adapter = f"{source.helper('class_weights')}(target, output, {axis}, from_last={moved})"
    smoothed = f", label_smoothing={literal(smoothing)}" if smoothing else ""
    return Loss(logits or y, adapter, f"F.cross_entropy({scores}{front}, target{front}{smoothed})")


def _per_output(given: Any, names: list[str]) -> list[Any]:
    if isinstance(given, dict) and given.get("class_name") == "__tuple__":
        given = given.get("items") or given["config"]["value"]
    if isinstance(given, dict) and "class_name" not in given:
        given = [given[name] for name in names if name in given]
    each = given if isinstance(given, list) else [given] * len(names)
    if len(each) != len(names) or None in each:
        raise NoLoss("not every output has one loss")
    return each


def write(
    source: Source, training: dict[str, Any], outputs: dict[str, Tensor], moved: set[int], steps: list[Step]
) -> tuple[list[Tensor], str]:
    """What `forward(logits=True)` is to return, and the text of `adapt_target` and `loss`."""
    recorded = zip(_per_output(training["loss"], list(outputs)), outputs.values(), strict=True)
    losses = [_loss(source, given, y, y.id in moved, steps) for given, y in recorded]
    factors = _per_output(training.get("loss_weights") or 1, list(outputs))
    suffixes = [""] if len(losses) == 1 else [f"_{index}" for index in range(len(losses))]
    text = ""
    for loss, factor, suffix in zip(losses, factors, suffixes, strict=True):
        text += f'''

def adapt_target{suffix}(target, output):
    """A target as Keras took it, made fit for PyTorch's loss."""
    return {loss.adapter}


def loss{suffix}(output, target):
    """Keras's loss, without regularisers, for output = model(x, logits=True)."""
    target = adapt_target{suffix}(target, output)
    return {"" if factor == 1 else f"{literal(factor)} * "}{loss.expression}
'''
    if len(losses) > 1:
        terms = " + ".join(f"loss_{index}(outputs[{index}], targets[{index}])" for index in range(len(losses)))
        text += f"\n\ndef loss(outputs, targets):\n    return {terms}\n"
    return [loss.logits for loss in losses], text
