"""Models as ONNX Runtime's optimisers and quantisers write them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from support import networks, parse, random, saved

Feeds = dict[str, np.ndarray]
# Writes the second file from the first, given inputs to calibrate on.
Tool = Callable[[Path, Path, Feeds], None]


class _OneSample(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self._left = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self._left, None)


def optimise(source: Path, target: Path, _: Feeds, level: str) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def fuse_transformer(source: Path, target: Path, _: Feeds) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), opt_level=0).save_model_to_file(str(target))


def remove_padding(source: Path, target: Path, _: Feeds) -> None:
    from onnxruntime.transformers.convert_to_packing_mode import OnnxModel, PackingMode

    model = OnnxModel(onnx.load(source))
    PackingMode(model).convert(use_symbolic_shape_infer=False)
    model.save_model_to_file(str(target))


def quantise_as_bitsandbytes(source: Path, target: Path, _: Feeds) -> None:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantiser = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=32)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


# Shapes cannot be inferred past ONNX Runtime's own operators.
_FLOATS = {"DefaultTensorType": onnx.TensorProto.FLOAT}


def quantise_statically(source: Path, target: Path, feeds: Feeds, **settings: Any) -> None:
    quantization.quantize_static(source, target, _OneSample(feeds), extra_options=_FLOATS, **settings)


def quantise_dynamically(source: Path, target: Path, _: Feeds, **settings: Any) -> None:
    quantization.quantize_dynamic(source, target, extra_options=_FLOATS, **settings)


_UNSIGNED = {"activation_type": QuantType.QUInt8}
TOOLS: dict[str, Tool] = {
    "basic": partial(optimise, level="BASIC"),
    "extended": partial(optimise, level="EXTENDED"),
    "all": partial(optimise, level="ALL"),
    "transformers": fuse_transformer,
    "packing": remove_padding,
    "bitsandbytes": quantise_as_bitsandbytes,
    "qoperator": partial(quantise_statically, quant_format=QuantFormat.QOperator, **_UNSIGNED),
    "qoperator_by_channel": partial(
        quantise_statically,
        quant_format=QuantFormat.QOperator,
        per_channel=True,
        weight_type=QuantType.QUInt8,
        **_UNSIGNED,
    ),
    "qdq": partial(quantise_statically, quant_format=QuantFormat.QDQ),
    "dynamic": quantise_dynamically,
    "dynamic_unsigned": partial(quantise_dynamically, weight_type=QuantType.QUInt8, per_channel=True),
}


def rewritten(source: Path, recipe: str, feeds: Feeds, folder: Path) -> Path:
    """The model after the tools that `recipe` names, such as "dynamic+all"."""
    for number, tool in enumerate(recipe.split("+")):
        target = folder / f"{number}-{tool}.onnx"
        TOOLS[tool](source, target, feeds)
        source = target
    return source


def operators_of(path: Path) -> set[str]:
    return {node.op_type for node in onnx.load(path).graph.node}


def exact_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """Without VNNI, ONNX Runtime's products of bytes saturate at 16 bits unless it is asked to avoid that."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        # The setting below misses this operator, so its weights are made unsigned here.
        if (node.domain, node.op_type) == ("com.microsoft", "QLinearConv") and node.input[2] in constants:
            types = [constants[node.input[at]].data_type for at in (2, 3)]
            for at in (3, 5) if types == [onnx.TensorProto.UINT8, onnx.TensorProto.INT8] else ():
                unsigned = onnx.numpy_helper.to_array(constants[node.input[at]]).view(np.uint8) ^ np.uint8(128)
                node.input[at] = f"{node.output[0]}/{at}"
                model.graph.initializer.append(onnx.numpy_helper.from_array(unsigned, node.input[at]))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def cut_at_roundings(model: onnx.ModelProto, feeds: Feeds) -> tuple[onnx.ModelProto, Feeds]:
    """The model in pieces that each round once, and their inputs as ONNX Runtime computes them in the whole."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, outputs = model.graph, {value.name for value in model.graph.output}
    names = [node.output[0] for node in graph.node if node.op_type.startswith(("QLinear", "QuantizeLinear", "QGemm"))]
    names += [node.input[0] for node in graph.node if node.op_type.startswith("DynamicQuantize")]
    names = [name for name in dict.fromkeys(names) if name not in outputs and name not in feeds]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    cuts = dict(zip(names, exact_session(model).run(names, feeds), strict=True))
    for node in graph.node:
        node.input[:] = [f"{name}/given" if name in cuts else name for name in node.input]
    for name, x in cuts.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(f"{name}/given", dtype, x.shape))
    return model, feeds | {f"{name}/given": x for name, x in cuts.items()}


def bert_layer() -> tuple[onnx.ModelProto, Feeds]:
    """A BERT layer in the form that the transformer optimiser looks for."""
    heads = "\n".join(
        f"{n}0 = MatMul(h, w{n})  {n}1 = Add({n}0, b{n})  {n}2 = Reshape({n}1, split)  "
        f"{n} = Transpose<perm = {order}>({n}2)"
        for n, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    body = f"""e = Gather(words, ids)  size = Shape(ids)  length = Gather(size, i1)  end = Unsqueeze(length, l0)
        places = Slice(counting, l0, end, l1, l1)  p = Gather(positions, places)  t = Gather(types, segments)
        e1 = Add(e, t)  e2 = Add(e1, p)  h = LayerNormalization(e2, gamma, beta)
        m0 = Unsqueeze(mask, l1)  m1 = Unsqueeze(m0, l2)  m2 = Cast<to = 1>(m1)  m3 = Sub(one, m2)  m = Mul(m3, hidden)
        {heads}
        s0 = MatMul(q, k)  s1 = Div(s0, root)  s2 = Add(s1, m)  s = Softmax<axis = 3>(s2)  c0 = MatMul(s, v)
        c1 = Transpose<perm = [0, 2, 1, 3]>(c0)  c = Reshape(c1, merge)  o0 = MatMul(c, wo)  o1 = Add(o0, bo)
        o2 = Add(o1, h)  o = LayerNormalization(o2, gamma, beta)
        f0 = MatMul(o, wf)  f1 = Add(f0, bf)  g0 = Div(f1, root2)  g1 = Erf(g0)  g2 = Add(g1, one)  g3 = Mul(f1, g2)
        y = Mul(g3, half)"""
    weights = {f"w{n}": random(32, 32, seed=i) / 6 for i, n in enumerate("qkvof")}
    weights |= {n: random(32, seed=i) for i, n in enumerate(["bq", "bk", "bv", "bo", "bf", "gamma", "beta"], 5)}
    weights |= {"words": random(20, 32, seed=20), "positions": random(16, 32, seed=21), "types": random(2, 32, seed=22)}
    reals = {"one": 1, "hidden": -10000, "root": 4, "root2": 2**0.5, "half": 0.5}
    wholes = {
        "split": [0, 0, 2, 16],
        "merge": [0, 0, 32],
        "i1": 1,
        "l0": [0],
        "l1": [1],
        "l2": [2],
        "counting": [range(16)],
    }
    weights |= {n: np.float32(v) for n, v in reals.items()} | {n: np.int64(v) for n, v in wholes.items()}
    inputs = "int64[N, S] ids, int64[N, S] segments, int64[N, S] mask"
    ids = np.random.default_rng(0).integers(20, size=(2, 6))
    feeds = {"ids": ids, "segments": ids % 2, "mask": np.int64([[1] * 6, [1] * 4 + [0] * 2])}
    return parse(f"({inputs}) => (float[N, S, 32] y) {{ {body} }}", 17, **weights), feeds


def download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def pretrained_resnet18(folder: Path) -> tuple[Path, Feeds]:
    from safetensors.numpy import load_file
    from skimage.data import chelsea

    model = networks.resnet18(load_file(download("timm/resnet18.a1_in1k", "model.safetensors")))
    image = (chelsea()[38:262, 113:337].transpose(2, 0, 1)[None] / 255 - 0.45) / 0.225
    return saved(model, folder / "resnet18.onnx"), {model.graph.input[0].name: np.ascontiguousarray(image, np.float32)}


def pretrained_minilm(folder: Path) -> tuple[Path, Feeds]:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return saved(onnx.load(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), folder / "minilm.onnx"), feeds


PRETRAINED = {"resnet18": pretrained_resnet18, "minilm": pretrained_minilm}
_RECIPES = ["basic", "extended", "all", "qoperator", "qoperator+all", "qdq", "qdq+all", "dynamic", "dynamic+all"]
PRETRAINED_CASES = [(name, recipe) for name in PRETRAINED for recipe in _RECIPES]
PRETRAINED_CASES += [("minilm", "transformers"), ("minilm", "transformers+dynamic")]
