"""A Llama-like checkpoint with 4-bit weights, as llama.cpp and ONNX Runtime run it best. See cpu_decoder.py."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read as ONNX Runtime loads.

Array = np.ndarray[Any, Any]
BLOCK = 32


def read_checkpoint(folder: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    from safetensors.torch import load_file

    weights = {name: each.float().numpy() for name, each in load_file(folder / "model.safetensors").items()}
    return json.loads((folder / "config.json").read_text()), weights


def write_gguf(folder: Path, path: Path) -> None:
    import gguf

    config, weights = read_checkpoint(folder)
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(tokens))]
    )
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in weights.items():
        # llama.cpp rotates neighbouring pairs, where the checkpoint rotates halves.
        count = heads if "q_proj" in name else key_heads if "k_proj" in name else 0
        rows = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape) if count else array
        writer.add_tensor(str(names.get_name(name, [".weight"])), rows.astype(np.float16) if rows.ndim > 1 else rows)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize_gguf(source: Path, path: Path, is_pure: bool) -> None:
    """Q4_0. Unless it is pure, llama.cpp keeps more bits for the vocabulary."""
    command = ["llama-quantize", *(["--pure"] if is_pure else []), str(source), str(path), "Q4_0"]
    subprocess.run(command, check=True, capture_output=True)


def write_onnx(folder: Path, path: Path, accuracy_level: int, every_position: bool) -> None:
    """The fused graph that onnxruntime-genai runs, with the vocabulary packed and stored once."""
    import onnx
    from onnx import TensorProto, helper
    from onnxruntime.capi._pybind_state import quantize_matmul_4bits

    config, weights = read_checkpoint(folder)
    heads, key_heads, hidden = config["num_attention_heads"], config["num_key_value_heads"], config["hidden_size"]
    size = hidden // heads
    angles = np.outer(np.arange(2048), config["rope_theta"] ** (-np.arange(0, size, 2) / size)).astype(np.float32)
    constants: dict[str, Array] = {"cos": np.cos(angles), "sin": np.sin(angles), "last": np.array([-1])}
    nodes: list[onnx.NodeProto] = []

    def node(op: str, inputs: list[str], outputs: list[str], **attributes: Any) -> str:
        is_standard = op in ("Gather", "Mul", "Reshape", "SimplifiedLayerNormalization")
        nodes.append(helper.make_node(op, inputs, outputs, domain="" if is_standard else "com.microsoft", **attributes))
        return outputs[0]

    def pack(name: str, matrix: Array) -> None:
        columns, depth = matrix.shape
        constants[name] = np.zeros((columns, depth // BLOCK, BLOCK // 2), np.uint8)
        scales = constants[f"{name}.scales"] = np.zeros((columns, depth // BLOCK), np.float32)
        unused = np.zeros(scales.size, np.uint8)
        quantize_matmul_4bits(
            constants[name], np.ascontiguousarray(matrix.T), scales, unused, BLOCK, columns, depth, True
        )

    def linear(x: str, name: str, *parts: str) -> str:
        matrix = np.concatenate([weights[f"{part}.weight"] for part in parts or [name]])
        pack(name, matrix)
        sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "bits": 4, "block_size": BLOCK}
        return node("MatMulNBits", [x, name, f"{name}.scales"], [f"{name}.out"], accuracy_level=accuracy_level, **sizes)

    def norm(x: str, skip: str, name: str) -> tuple[str, str]:
        constants[name], epsilon = weights[f"{name}.weight"], config["rms_norm_eps"]
        if not skip:
            return node("SimplifiedLayerNormalization", [x, name], [f"{name}.out"], epsilon=epsilon), x
        outputs = [f"{name}.out", "", "", f"{name}.sum"]
        return node("SkipSimplifiedLayerNormalization", [x, skip, name], outputs, epsilon=epsilon), outputs[3]

    table = "model.embed_tokens"
    constants["rows"] = np.array([-1, hidden // 2])
    lookup = [node("Reshape", [table, "rows"], ["table"]), "ids", f"{table}.scales"]
    x, skip = node("GatherBlockQuantized", lookup, ["embedded"], bits=4, block_size=BLOCK), ""
    caches = [f"{kind}{i}" for i in range(config["num_hidden_layers"]) for kind in "kv"]
    for i in range(config["num_hidden_layers"]):
        at = f"model.layers.{i}"
        x, skip = norm(x, skip, f"{at}.input_layernorm")
        x = linear(x, f"{at}.qkv", *(f"{at}.self_attn.{each}_proj" for each in "qkv"))
        inputs = [x, "", "", f"k{i}", f"v{i}", "last_position", "length", "cos", "sin"]
        outputs = [f"{at}.attended", f"k{i}.next", f"v{i}.next"]
        x = node("GroupQueryAttention", inputs, outputs, num_heads=heads, kv_num_heads=key_heads, do_rotary=1)
        x, skip = norm(linear(x, f"{at}.self_attn.o_proj"), skip, f"{at}.post_attention_layernorm")
        gate = node("QuickGelu", [linear(x, f"{at}.mlp.gate_proj")], [f"{at}.gate"], alpha=1.0)
        x = linear(node("Mul", [gate, linear(x, f"{at}.mlp.up_proj")], [f"{at}.gated"]), f"{at}.mlp.down_proj")
    x, _ = norm(x, skip, "model.norm")
    logits = linear(x if every_position else node("Gather", [x, "last"], ["newest"], axis=1), table)

    value = helper.make_tensor_value_info
    ports = [value("ids", TensorProto.INT64, [1, "tokens"]), value("last_position", TensorProto.INT32, [1])]
    ports += [value("length", TensorProto.INT32, [])]
    ports += [value(name, TensorProto.FLOAT, [1, key_heads, "capacity", size]) for name in caches]
    results = [value(name, TensorProto.FLOAT, None) for name in [logits, *(f"{name}.next" for name in caches)]]
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "decoder", ports, results, initializers)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


class OrtDecoder:
    """Its caches are bound as both inputs and outputs, so they are written in place."""

    def __init__(self, path: Path, threads: int, capacity: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self.binding = self.session.io_binding()
        self.logits = self.session.get_outputs()[0].name
        self.binding.bind_output(self.logits)
        self.caches = []
        for port in self.session.get_inputs()[3:]:
            zeros = np.zeros((1, port.shape[1], capacity, port.shape[3]), np.float32)
            self.caches.append(onnxruntime.OrtValue.ortvalue_from_numpy(zeros))
            self.binding.bind_ortvalue_input(port.name, self.caches[-1])
            self.binding.bind_ortvalue_output(f"{port.name}.next", self.caches[-1])

    def run(self, ids: list[int], length: int) -> Array:
        """`length` counts these tokens too."""
        self.binding.bind_cpu_input("ids", np.array([ids]))
        self.binding.bind_cpu_input("last_position", np.array([length - 1], np.int32))
        self.binding.bind_cpu_input("length", np.array(length, np.int32))
        self.session.run_with_iobinding(self.binding)
        logits: Array = self.binding.get_outputs_as_ortvaluevector()[0].numpy()[0]
        return logits

    def generate(self, prompt: list[int], count: int) -> list[int]:
        tokens = [int(self.run(prompt, len(prompt))[-1].argmax())]
        while len(tokens) < count:
            tokens.append(int(self.run(tokens[-1:], len(prompt) + len(tokens))[-1].argmax()))
        return tokens
