"""Small seeded PyTorch models that strain an importer, exported with dynamic sizes by either of PyTorch's exporters.

Exports are kept in $CAMSHAFT_TEST_MODELS, if that is set. PyTorch is imported only when one is missing.
"""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from support.architectures import SMALL_STACKS, Feeds, export_folder

EXPORTERS = ("torchscript", "dynamo")
# The first are those of the export.
SIZES = ({"batch": 2, "height": 72, "width": 88, "length": 12}, {"batch": 3, "height": 101, "width": 67, "length": 21})
IMAGE, FIXED_IMAGE = ("float32", "batch", 3, "height", "width"), ("float32", "batch", 3, 64, 64)
SEQUENCE, TOKENS = ("float32", "batch", "length", 16), ("int64", "batch", "length")


@dataclass(frozen=True)
class Unusual:
    source: tuple[Any, ...]  # The input's type, then its sizes.
    make: Callable[[], Any]

    def feeds(self, sizes: dict[str, int]) -> Feeds:
        dtype, *shape = (sizes.get(item, item) for item in self.source)
        rng = np.random.default_rng(0)
        return {"x": rng.integers(3, 90, shape) if dtype == "int64" else rng.standard_normal(shape, dtype)}


def _module(forward: Callable[..., Any], *parts: Any) -> Any:
    import torch

    class Wrapper(torch.nn.ModuleList):
        def forward(self, x: Any) -> Any:
            return forward(x, *self)

    return Wrapper(parts)


def _written(source: tuple[Any, ...], body: str, *layers: str) -> Unusual:
    """`body` makes `y` from `x`, and from the `layers` of torch.nn as `m`."""

    def make() -> Any:
        import torch
        import torchvision

        scope = {"torch": torch, "F": torch.nn.functional, "ops": torchvision.ops}
        exec(f"def forward(x, *m): {body}; return y", scope)
        return _module(scope["forward"], *(eval(layer, dict(vars(torch.nn))) for layer in layers))

    return Unusual(source, make)


def _transformer(kind: str, source: tuple[Any, ...] = TOKENS, **settings: Any) -> Unusual:
    def make() -> Any:
        import transformers

        model = getattr(transformers, f"{kind}Model", None) or getattr(transformers, kind)
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
        module = model(model.config_class(**{"vocab_size": 99, "use_cache": False} | sizes | settings))

        def forward(x: Any, m: Any) -> Any:
            extra = {"attention_mask": ((x % 7 != 0) | (x >= x[:, :1])).long()} if source == TOKENS else {}
            return m(x, **extra, **({"decoder_input_ids": x[:, 1:]} if m.config.is_encoder_decoder else {}))[0]

        return _module(forward, module)

    return Unusual(source, make)


def _timm(name: str, source: tuple[Any, ...] = IMAGE, **settings: Any) -> Unusual:
    def make() -> Any:
        import timm

        return timm.create_model(name, num_classes=10, **settings)

    return Unusual(source, make)


def _torchvision_detector(name: str, **settings: Any) -> Unusual:
    def make() -> Any:
        import torch
        from torchvision.models import detection

        backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 5, 4), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3, 2))
        backbone.out_channels = 32
        model = getattr(detection, name)(backbone, num_classes=3, min_size=64, max_size=96, **settings_for(detection))
        if name == "RetinaNet":  # As initialised, all its scores are tied.
            for weight in model.head.classification_head.parameters():
                torch.nn.init.normal_(weight, std=0.05)
        return _module(lambda x, m: tuple(m([x])[0].values()), model)

    def settings_for(detection: Any) -> dict[str, Any]:
        import torchvision

        anchors = detection.anchor_utils.AnchorGenerator(((16, 32),), ((0.5, 1.0),))
        if name == "RetinaNet":
            return {"anchor_generator": anchors, **settings}
        pools = {f"{head}_roi_pool": torchvision.ops.MultiScaleRoIAlign(["0"], 3, 2) for head in ("box", "mask")}
        return {"rpn_anchor_generator": anchors, **pools, **settings}

    return Unusual(("float32", 3, "height", "width"), make)


GROUPED = {"num_key_value_heads": 1, "head_dim": 16, "pad_token_id": 0}
MODELS = {
    "rescaled": _written(
        IMAGE,
        "a = F.interpolate(m[0](x), scale_factor=0.7, mode='bilinear', recompute_scale_factor=True);"
        "b = F.interpolate(a, scale_factor=1.3, mode='bicubic', align_corners=True);"
        "y = F.interpolate(b, x.shape[2:]) + F.interpolate(a, x.shape[2:], mode='bilinear')",
        "Conv2d(3, 4, 3, 2)",
    ),
    "warped": _written(
        IMAGE,
        "flow = m[0](x).permute(0, 2, 3, 1);"
        "y = F.grid_sample(x, flow, align_corners=False), F.grid_sample(x, flow * 2, 'bicubic', 'reflection', True)",
        "Conv2d(3, 2, 3, 2)",
    ),
    "unfolded": _written(
        IMAGE,
        "p = F.unfold(F.pad(x, (1, 2, 2, 1), 'reflect'), 3, stride=2); y = p * 2, F.pixel_shuffle(m[0](x), 2)",
        "ConvTranspose2d(3, 8, 3, 2, 1, 1)",
    ),
    "normalised": _written(
        IMAGE,
        "y = m[3](m[2](m[1](m[0](x)))); y = F.avg_pool2d(y, 3, 2, 1, True, False), F.max_pool2d(y, 3, 2, 0, 1, True)",
        *("Conv2d(3, 8, 3, dilation=2, padding_mode='replicate', padding=1)", "GroupNorm(2, 8)", "PReLU(8)"),
        "InstanceNorm2d(8, affine=True)",
    ),
    "volume": _written(
        IMAGE,
        "v = m[0](x[:, None]); y = F.interpolate(F.max_pool3d(v, 2), scale_factor=2.0, mode='trilinear')",
        "Conv3d(1, 4, 3, padding=1)",
    ),
    "edited": _written(
        IMAGE,
        "y = x * 2; y[:, 0, 1:-1:3] = 1; y[..., ::2] += x[..., ::2]; y[y > 2] = 0; y[:, 1:] = y[:, :2].flip(2);"
        "y[:, :, x.shape[2] // 2 :, -3:] *= 3; y = y.roll((2, -3), (2, 3))",
    ),
    "selected": _written(
        SEQUENCE,
        "rows = x[x[..., 0] > 0]; order = rows[:, 1].argsort(); z = torch.zeros_like(x[:, :4]);"
        "z = z.scatter_add(1, (x.abs() * 9).long() % 4, x);"
        "y = rows[order].cumsum(0), z, x.topk(3, 1)[1],"
        "(x @ x.transpose(1, 2)).tril(1), x.repeat_interleave(2, 1).std(1)",
    ),
    "recurrent": _written(
        SEQUENCE,
        "a, (h, c) = m[0](x); y = m[1](a)[0], h + c",
        *("LSTM(16, 8, 2, batch_first=True, bidirectional=True)", "GRU(16, 5, batch_first=True)"),
    ),
    "decoder": _written(
        SEQUENCE,
        "y = m[0](x[:, 2:], x, memory_key_padding_mask=x[..., 0] > 1)",
        "TransformerDecoderLayer(16, 2, 24, batch_first=True, norm_first=True)",
    ),
    "spectrum": _written(
        ("float32", "batch", 400),
        "y = torch.stft(x, 64, 16, window=torch.hann_window(64), return_complex=False).square().sum(-1).log1p()",
    ),
    "mask_rcnn": _torchvision_detector("MaskRCNN", rpn_post_nms_top_n_test=20, box_detections_per_img=4),
    "retinanet": _torchvision_detector("RetinaNet", score_thresh=0.001, topk_candidates=30),
    "llama": _transformer("Llama", **GROUPED),
    "mistral": _transformer("Mistral", sliding_window=5, **GROUPED),
    "gemma2": _transformer("Gemma2", sliding_window=5, **GROUPED),
    "gpt_neox": _transformer("GPTNeoX"),
    "bloom": _transformer("Bloom"),
    "t5": _transformer("T5", d_ff=48, d_kv=8, num_decoder_layers=1),
    "bart": _transformer("Bart", **SMALL_STACKS),
    "deberta": _transformer(
        "DebertaV2", relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=8, pooler_hidden_size=32
    ),
    "modernbert": _transformer("ModernBert", local_attention=4, pad_token_id=0),
    "convbert": _transformer("ConvBert", embedding_size=16),
    "mpnet": _transformer("MPNet"),
    "wav2vec2": _transformer(
        "Wav2Vec2", ("float32", "batch", "width"), conv_dim=[8, 8], conv_stride=[3, 2], conv_kernel=[5, 3]
    ),
    "dinov2": _transformer("Dinov2", IMAGE, image_size=56, patch_size=8),
    "segformer": _transformer(
        "SegformerForSemanticSegmentation",
        IMAGE,
        **{"hidden_sizes": [8, 16, 16, 24], "depths": [1] * 4, "num_attention_heads": [1, 2, 2, 2]},
        decoder_hidden_size=16,
    ),
    "swin": _timm(
        "swin_tiny_patch4_window7_224", FIXED_IMAGE, img_size=64, embed_dim=8, depths=(2, 2), num_heads=(1, 2)
    ),
    "convnext": _timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 16, 24, 32)),
    "efficientnet": _timm("test_efficientnet", pad_type="same"),
    "nfnet": _timm("test_nfnet"),
    "xcit": _timm("xcit_nano_12_p16_224", embed_dim=32, depth=1),
    "mobilevit": _timm("mobilevit_xxs", FIXED_IMAGE),
}


def exported(name: str, exporter: str) -> Path:
    path = export_folder() / f"{name}-{exporter}.onnx"
    if path.exists():
        return path
    import torch

    torch.manual_seed(0)
    model, partial = MODELS[name], path.with_suffix(f".{os.getpid()}.partial")
    axes = {axis: size for axis, size in enumerate(model.source[1:]) if isinstance(size, str)}
    settings: dict[str, Any] = {"dynamo": False, "dynamic_axes": {"x": axes}, "opset_version": 17}
    if exporter == "dynamo":
        settings = {"dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.AUTO)], "external_data": False}
    example = (torch.from_numpy(model.feeds(SIZES[0])["x"]),)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model.make().eval(), example, partial, input_names=["x"], verbose=False, **settings)
    return partial.rename(path)
