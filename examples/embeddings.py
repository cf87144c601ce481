"""Run a sentence-embedding model on the toy device, and find a fault that is planted in it.

python examples/embeddings.py           downloads all-MiniLM-L6-v2 (90 MB) from Hugging Face
python examples/embeddings.py FOLDER    takes tokenizer.json and onnx/model.onnx from there
"""

import json
import re
import runpy
import sys
import urllib.request
import warnings
from pathlib import Path

import numpy as np
import platformdirs

from graphops.onnx import import_model
from graphops.testing import check_model

SOURCE = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main"
FILES = ("tokenizer.json", "onnx/model.onnx")
SENTENCES = [
    "A cat is asleep on the sofa.",
    "The kitten naps on a couch all afternoon, and wakes up only for dinner.",
    "Interest rates rose again.",
]


def download():
    folder = platformdirs.user_cache_path("graphops-examples") / "all-MiniLM-L6-v2"
    for name in FILES:
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial, _ = urllib.request.urlretrieve(f"{SOURCE}/{name}", f"{path}.partial")
            Path(partial).replace(path)
    return folder


def word_pieces(word, vocabulary, prefix=""):
    """The longest start of the word that is a token, and then the same for the rest."""
    for end in range(len(word), 0, -1):
        if prefix + word[:end] in vocabulary:
            rest = word_pieces(word[end:], vocabulary, "##") if word[end:] else []
            return [prefix + word[:end], *rest]
    return ["[UNK]"]


def encode(sentences, vocabulary):
    rows = []
    for sentence in sentences:
        words = re.findall(r"\w+|\S", sentence.lower())
        pieces = [piece for word in words for piece in word_pieces(word, vocabulary)]
        rows.append([vocabulary[piece] for piece in ("[CLS]", *pieces, "[SEP]")])
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


def print_similarities(model, feed, place):
    """Of the first sentence to the others, by the mean of their tokens' vectors."""
    with warnings.catch_warnings(action="ignore"):
        tokens = model.run(feed, fallback := place.with_fallback())[0]
    vectors = (tokens * feed["attention_mask"][..., None]).sum(1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for sentence, similarity in zip(SENTENCES[1:], vectors[1:] @ vectors[0]):
        print(f"  {similarity:6.3f}  {sentence}")
    print(f"  ({fallback.fallbacks.total()} calls fell back to the CPU)\n")


def blocked_softmax(inputs, outputs, attrs):
    """The fault: its sum leaves out the elements after the last whole block of eight."""
    x = np.moveaxis(inputs["X"], attrs["axis"], -1)
    weights = np.exp(x - x.max(-1, keepdims=True))
    total = weights[..., : max(x.shape[-1] // 8 * 8, 8)].sum(-1, keepdims=True)
    return {"Out": np.moveaxis(weights / total, -1, attrs["axis"])}


def main(folder=None):
    folder = Path(folder or download())
    found = (folder / name for name in (FILES[1], "model.onnx"))
    model = import_model(next((path for path in found if path.exists()), folder / FILES[1]))
    vocabulary = json.loads((folder / FILES[0]).read_text("utf-8"))["model"]["vocab"]
    feed = {name: x for name, x in encode(SENTENCES, vocabulary).items() if name in model.inputs}
    place = runpy.run_path(str(Path(__file__).parent / "device/toy_device/__init__.py"))["place"]

    print(f"On the toy device, the similarity to: {SENTENCES[0]}")
    print_similarities(model, feed, place)
    print("With a faulty softmax, the result still looks plausible:")
    place.kernel("softmax", ["float32"])(blocked_softmax)
    print_similarities(model, feed, place)
    print(report := check_model(model, feed, place))
    return report


if __name__ == "__main__":
    main(*sys.argv[1:2])
