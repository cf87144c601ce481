"""Published models, as PyTorch modules and as ONNX files. They need the `models` extra."""

import tempfile
from pathlib import Path

from platformdirs import user_cache_path

FOLDER = user_cache_path("graphops-benchmark")
SOURCES = {
    "minilm": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
    "resnet50": ("AutoModelForImageClassification", "microsoft/resnet-50"),
    "vit": ("AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "gpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2"),
}


def module(name: str):
    """The model, with the inputs and outputs of its ONNX file."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            kind, repository = SOURCES[name]
            self.inner = getattr(transformers, kind).from_pretrained(repository)

        def forward(self, *inputs):
            if name != "gpt2":
                return (self.inner(*inputs)[0],)
            tokens, *past = inputs
            cache = transformers.DynamicCache(zip(past[::2], past[1::2]))
            logits = self.inner(tokens, past_key_values=cache, use_cache=True).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    return Module().eval()


def onnx_file(name: str) -> Path:
    """MiniLM's ready-made file, or one that is exported on first use, with a dynamic batch."""
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = FOLDER / name / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=FOLDER))
        _export(name, partial / path.name)
        partial.rename(path.parent)
    return path


def _export(name: str, path: Path) -> None:
    import torch

    examples, axes = [torch.zeros(2, 3, 224, 224)], [(0,)]
    if name == "gpt2":
        past = [torch.zeros(2, 12, 5, 64) for _ in range(12)]
        examples, axes = [torch.ones(2, 7, dtype=torch.int64), *past], [(0, 1), *[(0, 2)] * 12]
    sizes = tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes)
    torch.onnx.export(module(name), tuple(examples), path, dynamic_shapes=(sizes,))
