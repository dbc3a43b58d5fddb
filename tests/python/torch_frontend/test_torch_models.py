"""Models of many architectures as one engine each, within 1e-4 of PyTorch."""

import pytest

import model_zoo
from torch_support import Compiled, assert_agree, engine_module

QUICK = [
    "timm/resnet18",
    "timm/vit_tiny_patch16_224",
    "transformers/BertModel",
    "transformers/LlamaForCausalLM",
    "transformers/WhisperModel",
    "diffusers/FluxTransformer2DModel",
]


def test_the_sweep_is_wide():
    import timm

    families = {timm.model_entrypoint(entry.partition(":")[0]).__module__ for entry in model_zoo.TIMM}
    assert len(families) >= 80
    assert len(model_zoo.TRANSFORMERS) >= 30


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.full]) for name in model_zoo.NAMES]
)
def test_one_engine(name):
    module, inputs = model_zoo.make(name)
    fast = engine_module(module, inputs(), allow_fallback=False)
    assert_agree(fast, module, **inputs(), tolerance=1e-4)


@pytest.mark.full
@pytest.mark.parametrize("name", [*QUICK, "timm/sequencer2d_s", "transformers/T5ForConditionalGeneration"])
def test_through_compile(name):
    module, inputs = model_zoo.make(name)
    fast = Compiled(module)
    assert_agree(fast, module, **inputs(), tolerance=1e-4)
    assert fast.engines >= 1


@pytest.mark.full
@pytest.mark.parametrize("name", ["BertModel", "LlamaForCausalLM", "ModernBertModel", "MPNetModel", "GPT2LMHeadModel"])
def test_dynamic_batch_and_length(name):
    module, inputs = model_zoo.make(f"transformers/{name}")
    given = inputs()
    fast = engine_module(module, given, shapes=dict.fromkeys(given, ((1, 1), (2, 12), (4, 24))))
    for batch, length in ((1, 1), (1, 7), (4, 24)):
        cut = {key: x.repeat(2, 2)[:batch, :length] for key, x in given.items()}
        assert_agree(fast, module, **cut, tolerance=1e-4)
