"""Records a build's choice of algorithms, or replays it to get the same plan, byte for byte.

python -m camshaft.trt replay_tactics.py record|replay MODEL.onnx CHOICES.json PLAN
"""

import json
import sys
from pathlib import Path
from typing import Any

import tensorrt as trt


def identity(algorithm: Any) -> list[int]:
    return [algorithm.algorithm_variant.implementation, algorithm.algorithm_variant.tactic]


class Recorder(trt.IAlgorithmSelector):
    def __init__(self) -> None:
        trt.IAlgorithmSelector.__init__(self)
        self.chosen: dict[str, list[int]] = {}

    def select_algorithms(self, context: Any, choices: list[Any]) -> list[int]:
        return list(range(len(choices)))

    def report_algorithms(self, contexts: list[Any], choices: list[Any]) -> None:
        self.chosen |= {context.name: identity(choice) for context, choice in zip(contexts, choices, strict=True)}


class Replayer(Recorder):
    def __init__(self, recorded: dict[str, list[int]]) -> None:
        super().__init__()
        self.recorded = recorded

    def select_algorithms(self, context: Any, choices: list[Any]) -> list[int]:
        return [i for i, choice in enumerate(choices) if identity(choice) == self.recorded.get(context.name)]


def main(mode: str, model: str, choices: str, target: str) -> None:
    logger = trt.Logger()
    builder = trt.Builder(logger)
    network, config = builder.create_network(), builder.create_builder_config()
    if not trt.OnnxParser(network, logger).parse_from_file(model):
        sys.exit(1)
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        profile.set_shape(tensor.name, *([n if size < 0 else size for size in tensor.shape] for n in (1, 2, 4)))
    config.add_optimization_profile(profile)
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.REJECT_EMPTY_ALGORITHMS)  # So that a miss is an error.
    selector = Recorder() if mode == "record" else Replayer(json.loads(Path(choices).read_text()))
    config.algorithm_selector = selector
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        sys.exit(1)
    Path(target).write_bytes(plan)
    if mode == "record":
        Path(choices).write_text(json.dumps(selector.chosen, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
