"""all-MiniLM-L6-v2, as the example downloads it."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from model_faults import FAULTS, whole_device

import graphops as go
from graphops._runtime.places import defined
from graphops.testing import check_model

pytestmark = pytest.mark.full
pytest.importorskip("onnx")

from graphops.onnx import export_model, import_model  # noqa: E402

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/embeddings.py"))


@pytest.fixture(scope="module")
def path():
    return EXAMPLE["download"]() / "onnx/model.onnx"


@pytest.fixture(scope="module")
def model(path):
    return import_model(path)


@pytest.fixture(autouse=True)
def forget_the_devices():
    yield
    for name in ("toy", "whole"):
        defined.pop(name, None)


def test_the_example_ranks_the_sentences_and_finds_its_fault(capsys):
    report = EXAMPLE["main"]()
    near, far = map(float, re.findall(r"^ +(-?\d\.\d{3}) ", capsys.readouterr().out, re.M)[:2])
    assert near > 0.5 > 0.1 > far
    assert report.first_wrong.origin == "node '/encoder/layer.0/attention/self/Softmax'"


def test_exported_again_it_gives_the_same_result(model, path, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    export_model(model, tmp_path / "again.onnx")
    first, again = map(runtime.InferenceSession, (path, tmp_path / "again.onnx"))
    for shape in ((1, 7), (3, 40)):
        ids = np.random.default_rng(0).integers(30000, size=shape)
        feed = {"input_ids": ids, "attention_mask": np.sign(ids % 5), "token_type_ids": ids % 2}
        np.testing.assert_allclose(again.run(None, feed), first.run(None, feed), atol=1e-5)


def test_a_right_device_passes_every_call(model):
    report = check_model(model, place=whole_device("whole"))
    assert {result.status for result in report.results} == {"pass"}, report


@pytest.mark.parametrize(("fault", "op_type", "node"), FAULTS, ids=[x[0].__name__ for x in FAULTS])
def test_a_planted_fault_is_named_by_its_node(model, fault, op_type, node):
    whole_device("whole").kernel(op_type, ["float32"])(fault)
    report = check_model(model, place=go.CustomPlace("whole"), fail_fast=True)
    assert report.first_wrong.origin == f"node {node!r}", report
