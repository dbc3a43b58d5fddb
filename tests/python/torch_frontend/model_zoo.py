"""Small models of many architectures, with seeded weights. Each is made by name, with its keyword arguments."""

import itertools

import torch
from torch import nn

# One of each family, and the side of its images where 64 will not do.
TIMM = """
beit_base_patch16_224 gernet_s botnet26t_256:256 cait_xxs24_224 coat_lite_tiny convit_tiny convmixer_768_32
convnext_atto crossvit_tiny_240:240 cspresnet50 davit_tiny deit_tiny_distilled_patch16_224 densenet121 dla34 dpn68
edgenext_xx_small efficientformer_l1:224 efficientformerv2_s0 tf_efficientnet_b0 efficientvit_b0 efficientvit_m0:224
eva02_tiny_patch14_224:56 fasternet_t0 fastvit_t8 focalnet_tiny_srf gcvit_xxtiny:224 ghostnet_050 hardcorenas_a
hgnetv2_b0 hiera_tiny_224 sam2_hiera_tiny hrnet_w18_small inception_next_atto inception_resnet_v2:96 inception_v3:96
inception_v4:96 levit_128s mambaout_femto maxvit_pico_rw_256 poolformer_s12 mixer_s16_224 mobilenetv3_small_050
mobilevit_xxs mvitv2_tiny nest_tiny nextvit_small nf_regnet_b0 pit_ti_224 pvt_v2_b0 rdnet_tiny regnety_002
repghostnet_050 repvit_m0_9 res2net50_48w_2s resnest14d resnet18 resnetv2_50d_gn rexnet_100 selecsls42 legacy_seresnet18
sequencer2d_s shvit_s1 skresnet18 starnet_s050 swiftformer_xs swin_tiny_patch4_window7_224 swinv2_tiny_window8_256
swinv2_cr_tiny_224 tiny_vit_5m_224 tnt_s_patch16_224 tresnet_m twins_svt_small visformer_tiny vit_tiny_patch16_224
vit_tiny_r_s16_p8_224 vit_relpos_small_patch16_224 volo_d1_224 ese_vovnet19b_dw legacy_xception:96 xception41
xcit_nano_12_p16_224 naflexvit_base_patch16_gap
""".split()  # noqa: SIM905

_WIDTHS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
_TEXT = _WIDTHS | {"vocab_size": 100, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
_DECODER = _TEXT | {"num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
_PAIR = {"vocab_size": 100, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "use_cache": False}
_PAIR |= {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("attention_heads", 4), ("ffn_dim", 48))
}
_T5 = {"vocab_size": 100, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "use_cache": False}
_IMAGE = _WIDTHS | {"image_size": 32, "patch_size": 8}
_WAVE = _WIDTHS | {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 8}
_WAVE |= {"num_conv_pos_embedding_groups": 2}

# A class, its kind of input, and its configuration.
TRANSFORMERS = {
    "AlbertModel": ("text", _TEXT | {"embedding_size": 16}),
    "BertModel": ("text", _TEXT),
    "ConvBertModel": ("text", _TEXT | {"embedding_size": 32}),
    "DebertaV2Model": (
        "text",
        _TEXT | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
    ),
    "DistilBertModel": ("text", {"vocab_size": 100, "dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48}),
    "ElectraModel": ("text", _TEXT),
    "FNetModel": ("ids", _TEXT),
    "MPNetModel": ("text", _TEXT),
    "ModernBertModel": ("text", _TEXT | {"local_attention": 8, "cls_token_id": 3, "sep_token_id": 4}),
    "RobertaModel": ("text", _TEXT),
    "CLIPTextModel": ("text", _TEXT),
    "BloomForCausalLM": ("text", {"vocab_size": 100, "hidden_size": 32, "n_layer": 2, "n_head": 4, "use_cache": False}),
    "FalconForCausalLM": ("text", _TEXT | {"use_cache": False}),
    "Gemma2ForCausalLM": ("text", _DECODER | {"sliding_window": 6}),
    "GPT2LMHeadModel": ("text", _TEXT | {"use_cache": False}),
    "GPTNeoXForCausalLM": ("text", _TEXT | {"use_cache": False}),
    "LlamaForCausalLM": ("text", _DECODER),
    "MistralForCausalLM": ("text", _DECODER | {"sliding_window": 6}),
    "OPTForCausalLM": ("text", _TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 32, "use_cache": False}),
    "Phi3ForCausalLM": ("text", _DECODER),
    "Qwen3ForCausalLM": ("text", _DECODER),
    "BartModel": ("pair", _PAIR),
    "PegasusModel": ("pair", _PAIR),
    "T5ForConditionalGeneration": ("pair", _T5),
    "BeitModel": ("image", _IMAGE | {"use_relative_position_bias": True}),
    "CLIPVisionModel": ("image", _IMAGE),
    "ConvNextV2Model": ("image", {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}),
    "Dinov2Model": ("image", _IMAGE | {"image_size": 48}),
    "MobileNetV2Model": ("image", {"depth_multiplier": 0.25}),
    "ResNetModel": ("image", {"hidden_sizes": [16, 32], "depths": [1, 1], "embedding_size": 8}),
    "SegformerForSemanticSegmentation": ("image", {"depths": [1, 1, 1, 1], "decoder_hidden_size": 16}),
    "SiglipVisionModel": ("image", _IMAGE),
    "SwinModel": (
        "image",
        {"image_size": 32, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4},
    ),
    "ViTModel": ("image", _IMAGE),
    "YolosForObjectDetection": ("image", _IMAGE | {"image_size": [48, 48], "num_detection_tokens": 5}),
    "ASTModel": ("spectrum", _WIDTHS | {"max_length": 32, "num_mel_bins": 24, "patch_size": 8}),
    "HubertModel": ("wave", _WAVE),
    "Wav2Vec2ForCTC": ("wave", _WAVE),
    "WavLMModel": ("wave", _WAVE),
    "WhisperModel": ("speech", _PAIR | {"num_mel_bins": 24, "max_source_positions": 16, "pad_token_id": 1}),
}

DIFFUSERS = ("UNet2DConditionModel", "AutoencoderKL", "DiTTransformer2DModel", "FluxTransformer2DModel")

NAMES = [f"timm/{name}" for name in TIMM]
NAMES += [f"transformers/{name}" for name in TRANSFORMERS]
NAMES += [f"diffusers/{name}" for name in DIFFUSERS]


def _without_repeats(module):
    """Of a run of blocks with the same parameters, two show all that the rest would."""

    def form(block):
        return type(block), [(name, weight.shape) for name, weight in block.named_parameters()]

    for parent in list(module.modules()):
        if type(parent) in (nn.Sequential, nn.ModuleList):
            runs = [list(run) for (_, weights), run in itertools.groupby(parent, form) if weights]
            for block in (block for run in runs if len(list(run[0].children())) > 1 for block in run[2:]):
                del parent[list(parent).index(block)]


def _from_timm(entry):
    import timm

    name, _, side = entry.partition(":")
    side = int(side or 64)
    has_fixed_size = timm.get_pretrained_cfg(name).fixed_input_size and side < 200
    module = timm.create_model(name, num_classes=10, **({"img_size": side} if has_fixed_size else {}))
    counts_its_blocks = name.startswith(("hiera", "sam2", "crossvit", "hrnet", "hgnet", "coat", "efficientvit_m"))
    if not counts_its_blocks:
        _without_repeats(module)
    return module, lambda: {"x": torch.randn(2, 3, side, side)}


def _from_transformers(name):
    import transformers

    kind, settings = TRANSFORMERS[name]
    architecture = getattr(transformers, name)

    def inputs():
        ids = torch.randint(3, 100, (2, 12))
        text = {"input_ids": ids, "attention_mask": (torch.arange(12) < torch.tensor([[12], [9]])).long()}
        return {
            "ids": {"input_ids": ids},
            "text": text,
            "pair": text | {"decoder_input_ids": ids[:, :5].flip(1)},
            "image": {"pixel_values": torch.randn(2, 3, 32, 32)},
            "spectrum": {"input_values": torch.randn(2, 32, 24)},
            "wave": {"input_values": torch.randn(2, 400)},
            "speech": {"input_features": torch.randn(2, 24, 32), "decoder_input_ids": ids},
        }[kind]

    return architecture(architecture.config_class(**settings)), inputs


def _from_diffusers(name):
    import diffusers

    small = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 4}
    blocks = {"num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 16}
    settings = {
        "UNet2DConditionModel": small
        | {"cross_attention_dim": 24, "attention_head_dim": 4}
        | {
            "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
            "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
        },
        "AutoencoderKL": small
        | {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2},
        "DiTTransformer2DModel": blocks | {"sample_size": 8, "num_embeds_ada_norm": 10},
        "FluxTransformer2DModel": blocks
        | {"num_single_layers": 1, "in_channels": 4, "joint_attention_dim": 24, "pooled_projection_dim": 24}
        | {"axes_dims_rope": (4, 6, 6)},
    }[name]

    def inputs():
        latents, steps, text = torch.randn(2, 4, 8, 8), torch.tensor([3, 500]), torch.randn(2, 5, 24)
        return {
            "UNet2DConditionModel": {"sample": latents, "timestep": steps, "encoder_hidden_states": text},
            "AutoencoderKL": {"sample": torch.randn(2, 3, 16, 16)},
            "DiTTransformer2DModel": {
                "hidden_states": latents,
                "timestep": steps,
                "class_labels": torch.tensor([1, 7]),
            },
            "FluxTransformer2DModel": {
                "hidden_states": torch.randn(2, 16, 4),
                "encoder_hidden_states": text,
                "pooled_projections": torch.randn(2, 24),
                "timestep": steps / 1000,
                "img_ids": torch.randint(4, (16, 3)).float(),
                "txt_ids": torch.zeros(5, 3),
            },
        }[name]

    return getattr(diffusers, name)(**settings), inputs


@torch.no_grad()
def _condition(module, inputs):
    """Fresh weights would hide mistakes: biases are zero, many branches are scaled to nothing, and signals fade."""
    for name, weight in module.named_parameters():
        if weight.abs().max() < 1e-3:
            is_scale = weight.squeeze().ndim <= 1 and "bias" not in name
            weight.uniform_(0.1, 0.3) if is_scale else weight.normal_(std=0.02)
        elif weight.ndim == 1:
            weight.mul_(torch.empty_like(weight).uniform_(0.8, 1.2))
    module.eval()
    norms = [each for each in module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        module(**inputs())
    for norm in norms:
        # So few samples give some channels almost no variance, which would magnify rounding errors.
        norm.running_var += norm.running_var.mean() + norm.running_mean.square().mean() / 10
    module.eval()


def make(name):
    """The module, and a function that gives new inputs."""
    torch.manual_seed(0)
    library, _, entry = name.partition("/")
    module, inputs = {"timm": _from_timm, "transformers": _from_transformers, "diffusers": _from_diffusers}[library](
        entry
    )
    _condition(module, inputs)
    return module, inputs
