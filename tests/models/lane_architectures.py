"""Real architectures in all twelve directions, and two published models, which are downloaded (400 MB)."""

import functools
import importlib

import numpy as np
import pytest
from builders import ALL_PAIRS, NAMES, assert_same_outputs, between, framework, needs, normal, quiet
from huggingface_hub import hf_hub_download

import interop

pytestmark = [quiet, pytest.mark.filterwarnings("ignore:`build\\(\\)` was called")]
generator = np.random.default_rng(0)
SIZES = {"resnet": (), "language_model": (50, 32, 4, 3, 16), "tagger": (50, 16)}
from_torch = between(*(("torch", name) for name in NAMES))


def build(f, architecture, *sizes):
    module = importlib.import_module(f"architectures.in_{type(f).__name__.lower()}")
    return getattr(module, architecture)(*sizes or SIZES[architecture])


def example(architecture, count):
    if architecture == "resnet":
        return normal(count, 64, 48, 3)
    return generator.integers(0, 50, (count, 5 + count), np.int32)


@functools.cache
def trained(name, architecture):
    """No two weights are alike, as they are in a new model's norms and biases."""
    f = framework(name)

    def shaken(name, values):
        return np.float32(values * generator.uniform(0.8, 1.2, values.shape) + 0.02 * normal(*values.shape))

    return f.update(build(f, architecture), shaken)


@between(*ALL_PAIRS)
@pytest.mark.parametrize("architecture", list(SIZES))
def test_an_architecture_gives_the_same_outputs(ours, theirs, architecture):
    source, target = trained(type(ours).__name__.lower(), architecture), build(theirs, architecture)
    x, is_image = example(architecture, 2), architecture == "resnet"
    before = ours.state(source)
    comparison = interop.transfer(source, target, ours.image(x) if is_image else x)
    assert "not checked" not in str(comparison)
    assert ours.state(source) == before
    assert_same_outputs(ours, source, theirs, target, example(architecture, 3), is_image)


@from_torch
def test_a_published_resnet_ranks_the_classes_alike(ours, theirs):
    source, target = build(ours, "resnet"), build(theirs, "resnet")
    source.load_state_dict(
        interop.load(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), to="torch")
    )
    interop.transfer(source, target, np.zeros((1, 3, 224, 224), np.float32))
    rows, columns = np.mgrid[:224, :224]
    patterns = [
        np.sin(rows / 3),
        np.sign(np.sin(rows / 6) * np.sin(columns / 6)),
        np.sin(np.hypot(rows - 112, columns - 112) / 3),
    ]
    images = np.float32(patterns)[..., None].repeat(3, -1)
    expected, found = (
        f.output(m, f.image(images)).argsort()[:, -5:] for f, m in ((ours, source), (theirs, target))
    )
    assert len(set(expected[:, -1])) == 3
    assert np.array_equal(found, expected)


@pytest.fixture(scope="module")
def gpt2():
    import transformers

    name = "distilbert/distilgpt2"
    return transformers.AutoTokenizer.from_pretrained(name), transformers.GPT2LMHeadModel.from_pretrained(
        name
    )


@from_torch
def test_a_published_language_model_writes_the_same_text(ours, theirs, gpt2):
    tokenizer, source = gpt2
    target = build(theirs, "language_model", 50257, 768, 12, 6, 1024)
    interop.transfer(source, target, tokenizer("An example", return_tensors="pt").input_ids)
    prompt = tokenizer("Monday, Tuesday, Wednesday,", return_tensors="pt")
    ids = prompt.input_ids.numpy().astype(np.int32)
    for _ in range(6):
        ids = np.hstack([ids, theirs.output(target, ids)[:, -1:].argmax(-1)], dtype=np.int32)
    assert ids.tolist() == source.generate(**prompt, max_new_tokens=6, do_sample=False).tolist()
    assert "Thursday, Friday" in tokenizer.decode(ids[0])


@needs("torch")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_published_model_goes_into_another_dtype(ours, gpt2, dtype):
    tokenizer, source = gpt2
    target = build(ours, "language_model", 50257, 768, 12, 6, 1024).to(getattr(ours.ops, dtype))
    assert interop.transfer(source, target, tokenizer("An example", return_tensors="pt").input_ids).ok
