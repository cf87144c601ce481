"""Models from Hugging Face, through ONNX and through PyTorch. They need the `models` extra."""

import functools

import numpy as np
import pytest

pytestmark = pytest.mark.full
MINILM, GPT2 = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"


@pytest.fixture(autouse=True)
def torch():
    pytest.importorskip("transformers", reason="install graphops[models]")
    return pytest.importorskip("torch")


def sentences(batch):
    rng, length = np.random.default_rng(batch), 6 + 3 * batch
    mask = np.arange(length) < length - 2 * np.arange(batch)[:, None]
    return [rng.integers(1000, 20000, (batch, length)), mask.astype("int64")]


def images(batch):
    return [np.random.default_rng(batch).normal(size=(batch, 3, 224, 224)).astype("float32")]


MODELS = {
    MINILM: ("AutoModel", sentences),
    "microsoft/resnet-50": ("AutoModelForImageClassification", images),
    "google/vit-base-patch16-224": ("AutoModelForImageClassification", images),
    GPT2: ("AutoModelForCausalLM", sentences),
}


@functools.lru_cache(1)
def pretrained(name):
    import transformers

    return getattr(transformers, MODELS[name][0]).from_pretrained(name).eval()


def as_module(torch, inner, call):
    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = inner

        def forward(self, *inputs):
            return call(self.inner, *inputs)

    return Module().eval()


def through_torch(torch, module, examples, axes, folder):
    import graphops.torch

    return graphops.torch.import_model(module, examples)


def through_onnx(torch, module, examples, axes, folder):
    import graphops.onnx

    sizes = tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes)
    torch.onnx.export(module, examples, folder / "model.onnx", dynamic_shapes=(sizes,))
    return graphops.onnx.import_model(folder / "model.onnx")


def require_close(result, expected):
    assert result.shape == expected.shape
    error = np.abs(result - expected).max() / np.abs(expected).max()
    print(f"error {error:.1e} of the output's scale")
    assert error < 1e-4


@pytest.mark.parametrize("route", [through_onnx, through_torch])
@pytest.mark.parametrize("name", MODELS)
def test_it_agrees_with_pytorch_at_two_batch_sizes(name, route, torch, tmp_path):
    inputs_of = MODELS[name][1]

    def call(inner, x, *mask):
        options = {"use_cache": False} if name == GPT2 else {}
        return inner(x, **dict(zip(["attention_mask"], mask)), **options)[0]

    module = as_module(torch, pretrained(name), call)
    examples = tuple(map(torch.from_numpy, inputs_of(2)))
    axes = [(0, 1) if inputs_of is sentences else (0,)] * len(examples)
    model = route(torch, module, examples, axes, tmp_path)
    for inputs in map(inputs_of, (1, 3)):
        with torch.no_grad():
            expected = module(*map(torch.from_numpy, inputs)).numpy()
        require_close(model.run(inputs)[0], expected)


@pytest.mark.parametrize("route", [through_onnx, through_torch])
def test_gpt2_generates_the_same_tokens_with_a_cache(route, torch, tmp_path):
    from transformers import AutoTokenizer, DynamicCache

    def step(inner, tokens, *past):
        cache = DynamicCache(zip(past[::2], past[1::2]))
        logits = inner(tokens, past_key_values=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    def past_of(batch, length):
        return [np.zeros((batch, 12, length, 64), "float32") for _ in range(12)]

    examples = tuple(map(torch.from_numpy, [sentences(2)[0], *past_of(2, 5)]))
    module = as_module(torch, pretrained(GPT2), step)
    model = route(torch, module, examples, [(0, 1), *[(0, 2)] * 12], tmp_path)
    prompts = ["A compiler turns a graph into", "The capital of France is a"]
    for batch in (1, 2):
        prompt = AutoTokenizer.from_pretrained(GPT2)(prompts[:batch], return_tensors="pt")
        expected = pretrained(GPT2).generate(**prompt, max_new_tokens=30, do_sample=False)
        tokens, past = [prompt.input_ids.numpy()], past_of(batch, 0)
        for _ in range(30):
            logits, *past = model.run([tokens[-1], *past])
            tokens.append(logits[:, -1:].argmax(-1))
        assert np.concatenate(tokens, 1).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("repository", "file", "feeds"),
    [
        (
            "Xenova/all-MiniLM-L6-v2",
            "onnx/model.onnx",
            [[ids, mask, 0 * ids] for ids, mask in map(sentences, (1, 3))],
        ),
        (
            "rhasspy/piper-voices",
            "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
            # The scales of its noise are zero.
            [[np.arange(20, 32)[None], np.array([12]), np.array([0, 1, 0], "float32")]],
        ),
    ],
    ids=["minilm", "piper"],
)
def test_a_ready_made_file_agrees_with_onnx_runtime(repository, file, feeds):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    import graphops.onnx

    path = hf_hub_download(repository, file)
    model, session = graphops.onnx.import_model(path), onnxruntime.InferenceSession(path)
    for feed in feeds:
        require_close(model.run(feed)[0], session.run(None, dict(zip(model.inputs, feed)))[0])
