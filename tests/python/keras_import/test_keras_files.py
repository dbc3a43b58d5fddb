"""Files that Keras 3 and tf-keras 2 wrote, as engines. Neither Keras nor PyTorch is needed."""

import ast
import json
import shutil
import sys

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file

import camshaft
from camshaft import keras
from support import python, random, refusal, relative_error
from support.keras_files import CUSTOM, FILES, FOLDER, edited, known_traps, layer_of, recorded, run

CLASSIFIER = FOLDER / "classifier_3.keras"


@pytest.mark.parametrize("file", FILES)
def test_an_engine_agrees_with_keras(file):
    inputs, expected = recorded(file)
    for actual, wanted in zip(run(FOLDER / file, *inputs), expected, strict=True):
        assert relative_error(actual, wanted) < 1e-5


def test_operations_follow_tensorflow_where_no_other_back_end_is_named(monkeypatch):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    test_an_engine_agrees_with_keras("edges_and_waves_3.keras")


@pytest.mark.parametrize("version", [2, 3])
def test_a_json_architecture_with_its_weights(version):
    stem = FOLDER / f"classifier_{version}"
    inputs, (expected,) = recorded(stem.name)
    graph = keras.to_graph(stem.with_suffix(".json"), weights=stem.with_suffix(".weights.h5"))
    assert relative_error(run(graph, *inputs)[0], expected) < 1e-5
    with refusal("architecture alone", "weights="):
        keras.to_graph(stem.with_suffix(".json"))
    with refusal("no architecture", "model.save"):
        camshaft.build(stem.with_suffix(".weights.h5"))


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_sequential_model_whose_configuration_is_a_list(tmp_path, is_nested):
    """As Keras wrote it before 2.2.3, with no InputLayer and no name."""
    with h5py.File(path := shutil.copy(FOLDER / "classifier_2.h5", tmp_path), "r+") as file:
        declared, *layers = json.loads(file.attrs["model_config"])["config"]["layers"]
        layers[0]["config"]["batch_input_shape"] = declared["config"]["batch_input_shape"]
        if is_nested:
            layers[-1] = {"class_name": "Sequential", "config": [layers[-1]]}
            weights = file["model_weights"]
            weights.move("classes", "sequential_2")
            weights.attrs["layer_names"] = [*weights.attrs["layer_names"][:-1], "sequential_2"]
        file.attrs.update(
            model_config=json.dumps({"class_name": "Sequential", "config": layers}), keras_version="2.1.6"
        )
    inputs, (expected,) = recorded("classifier_2")
    assert relative_error(run(path, *inputs)[0], expected) < 1e-5


def test_build_takes_converters():
    (x,), (expected,) = recorded("custom_3")
    engine = camshaft.build(FOLDER / "custom_3.keras", converters=CUSTOM, tune=False)
    assert relative_error(engine.run({"x": x})["gain"], expected) < 1e-6
    with refusal("converters is for a Keras model"):
        camshaft.build(camshaft.Graph(), converters=CUSTOM)


def test_files_are_read_without_keras():
    code = f"import camshaft, sys; camshaft.build({str(CLASSIFIER)!r}, tune=False); print(*sys.modules)"
    assert not {"keras", "tensorflow", "torch"} & set(python("-c", code).stdout.split())


def test_no_transposes_are_left_between_layers():
    engine = camshaft.build(FOLDER / "unet_3.keras", tune=False, shapes={"image": (1, 8, 8, 2)})
    assert [info.name for info in (*engine.inputs, *engine.outputs)] == ["image", "mask"]
    assert "= conv{" in engine.graph_text()
    assert "= transpose{" not in engine.graph_text()


@pytest.mark.parametrize(("first_in", "first_out"), [(True, True), (True, False), (False, True)])
def test_input_and_output_layouts_are_separate_choices(first_in, first_out):
    (x,), (expected,) = recorded("unet_3")
    layouts = ["torch" if first else "keras" for first in (first_in, first_out)]
    graph = keras.to_graph(FOLDER / "unet_3.keras", input_layout=layouts[0], output_layout=layouts[1])
    (y,) = run(graph, x.transpose(0, 3, 1, 2) if first_in else x)
    assert relative_error(y.transpose(0, 2, 3, 1) if first_out else y, expected) < 1e-5


def test_preprocessing_can_be_part_of_the_plan():
    image = np.random.default_rng(0).integers(0, 256, (2, 8, 7, 3), np.uint8)
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
    graph = keras.to_graph(CLASSIFIER, pixels=keras.Pixels(1 / 255, mean, std, reverse_channels=True))
    (expected,) = run(CLASSIFIER, ((image[..., ::-1] / 255 - mean) / std).astype(np.float32))
    assert relative_error(run(graph, image)[0], expected) < 1e-5
    with refusal("one number or 3"):
        keras.to_graph(CLASSIFIER, pixels=keras.Pixels(mean=[1, 2]))


@pytest.mark.parametrize("version", [2, 3])
def test_custom_layers_are_named_and_can_be_given_converters(version):
    path = FOLDER / f"custom_{version}.keras"
    with refusal("Lambda 'twice'", "Gain 'gain'", "converters="):
        camshaft.build(path)
    inputs, (expected,) = recorded(path.name)
    assert relative_error(run(keras.to_graph(path, converters=CUSTOM), *inputs)[0], expected) < 1e-6
    with refusal("Lambda 'twice'", "must return a tensor"):
        keras.to_graph(path, converters=CUSTOM | {"twice": lambda call, x: None})


@pytest.mark.parametrize(
    ("layer", "change", "words"),
    [
        ("conv", {"new_field": 3}, ["Conv2D 'conv'", "new_field=3"]),
        ("conv", {"padding": "full"}, ["padding='full'"]),
        ("conv", {"filters": 5}, ["(3, 2, 3, 4)", "(3, 2, 3, 5)"]),
        ("conv", {"use_bias": False}, ["2 weights are stored", "needs 1"]),
        ("conv", {"strides": "2"}, ["strides must be 2 positive integers"]),
        ("norm", {"epsilon": "exit()"}, ["BatchNormalization 'norm'", "malformed"]),
        ("gate", {"activation": "mine"}, ["activation 'mine'", "converters="]),
        ("gate", {"activation": {"class_name": "function", "module": "builtins", "config": "relu"}}, ["'relu'"]),
        ("classes", {"dtype": "int8_from_float32"}, ["weight 0 is float32", "needs int8"]),
        ("classes", {"dtype": "int3_from_float32"}, ["quantisation mode, int3"]),
        ("classes", {"dtype": "float64"}, ["dtype policy is float64"]),
        ("classes", {"future_field": 2}, ["future_field=2"]),
    ],
)
def test_a_field_is_honoured_or_refused(tmp_path, layer, change, words):
    with refusal(*words):
        camshaft.build(edited(CLASSIFIER, tmp_path, lambda model: layer_of(model, layer).update(change)))


@pytest.mark.parametrize("file", ["classifier_3.keras", "classifier_2.h5"])
def test_a_damaged_file_gets_a_clear_error(tmp_path, file):
    content, path = (FOLDER / file).read_bytes(), tmp_path / file
    for length in (0, 3, 100, len(content) // 2, len(content) - 30):
        path.write_bytes(content[:length])
        with refusal("cannot read", file):
            camshaft.build(path)


def test_what_is_not_a_model_file_is_explained(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with refusal("SavedModel", 'model.save("model.keras")'):
        camshaft.build(tmp_path)
    with refusal("absent.keras", "No such file"):
        camshaft.build(tmp_path / "absent.keras")
    with h5py.File(shutil.copy(FOLDER / "classifier_2.h5", tmp_path), "r+") as file:
        file["more"] = h5py.ExternalLink("other.h5", "/")
    with refusal("links to other files"):
        camshaft.build(tmp_path / "classifier_2.h5")


def test_a_missing_h5py_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with refusal("pip install", "camshaft[keras]"):
        camshaft.build(CLASSIFIER)


def test_known_ports_that_went_wrong_elsewhere(tmp_path):
    for path, x, expected in known_traps(tmp_path):
        np.testing.assert_allclose(run(path, x)[0].squeeze(), expected, rtol=1e-4, atol=1e-6)


def test_names_stay_data_in_the_generated_file(tmp_path):
    names = {"conv": 'a"""\nraise SystemExit#\'', "norm": "class", "drop": "training", "classes": "1/é\\", "image": "F"}

    def rename(model):
        for old, new in names.items():
            layer_of(model, old)["name"] = new

    tree = ast.parse(keras.Port(edited(CLASSIFIER, tmp_path, rename)).code)
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(tree))
    assert list(ast.literal_eval(tree.body[-1].value).values()) == list(names.values())[:4]


def test_convert_writes_a_module_or_weights(tmp_path):
    python("-m", "camshaft", "convert", CLASSIFIER, "--no-verify", "-o", tmp_path / "port")
    code, state = (tmp_path / "port/model.py").read_text(), load_file(tmp_path / "port/model.safetensors")
    assert "camshaft" not in code.lower()
    assert "self.norm = nn.BatchNorm2d(4, eps=0.001, momentum=0.01)" in code
    printed = python("-m", "camshaft", "convert", CLASSIFIER, "--to", "npz", "-o", tmp_path / "w.npz", "--json").stdout
    assert json.loads(printed)["written"] == str(tmp_path / "w.npz")
    assert state["conv.weight"].shape == (4, 3, 3, 2)
    np.testing.assert_equal(dict(np.load(tmp_path / "w.npz")), state)


def test_an_old_output_is_never_half_overwritten(tmp_path):
    (tmp_path / "model.safetensors").write_text("old")
    (tmp_path / "model.py").mkdir()
    with refusal("cannot write", "model.py"):
        keras.Port(CLASSIFIER).save(tmp_path, force=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.py", "model.safetensors"]
    assert (tmp_path / "model.safetensors").read_text() == "old"


def test_the_build_command_takes_a_keras_file(tmp_path):
    python("-m", "camshaft", "build", FOLDER / "classifier_2.h5", "-o", tmp_path / "m.plan", "--no-tune")
    x = random(2, 8, 7, 3)
    (expected,) = run(FOLDER / "classifier_2.h5", x)
    assert relative_error(camshaft.load(tmp_path / "m.plan").run({"image": x})["classes"], expected) < 1e-6


def test_the_commands_take_converters_and_separate_weights(tmp_path):
    custom, converters, plan = FOLDER / "custom_3.keras", tmp_path / "mine.py", tmp_path / "m.plan"
    build = ("-m", "camshaft", "build", "-o", plan, "--no-tune")
    assert "--converters FILE.py" in python(*build, custom, status=1).stderr
    for text, words in (("x = 1\n1 / 0", "line 2: ZeroDivisionError"), ("x = 1", "must define CONVERTERS")):
        converters.write_text(text)
        assert words in python(*build, custom, "--converters", converters, status=1).stderr
    converters.write_text(
        'CONVERTERS = {"twice": lambda call, x: x * 2 + 1, "Gain": lambda call, x: x * call.weights[0]}'
    )
    python("-m", "camshaft", "convert", custom, "--converters", converters, "--no-verify", "-o", tmp_path / "port")
    assert "* 2" in (tmp_path / "port/model.py").read_text()
    for model, *more in (
        (custom, "--converters", converters),
        (FOLDER / "classifier_2.json", "--weights", FOLDER / "classifier_2.weights.h5"),
    ):
        python(*build, model, *more)
        engine, ((x,), (expected,)) = camshaft.load(plan), recorded(model.name)
        assert relative_error(*engine.run({engine.inputs[0].name: x}).values(), expected) < 1e-5
