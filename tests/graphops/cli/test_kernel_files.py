"""`graphops check --reference REF.py --kernel NEW.py`."""

import json
import shlex

import pytest

from graphops._cli import main

pytest.importorskip("torch", reason="needs the torch extra")

# Its weights and its input are 4 GB each.
REFERENCE = """
import torch

class Model(torch.nn.Module):
    def __init__(self, features, groups):
        super().__init__()
        self.linear = torch.nn.Linear(features, features)
        self.norm = torch.nn.GroupNorm(groups, features)

    def forward(self, x):
        return self.norm(self.linear(x))

def get_inputs():
    return [torch.rand(32768, 32768)]

def get_init_inputs():
    return [32768, 4]
"""
QUICK = ["--case", "sample0", "--case", "x[0]=33", "--no-isolation"]


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(result, *flags, reference=REFERENCE):
        (tmp_path / "ref.py").write_text(reference)
        (tmp_path / "new.py").write_text(
            f"{REFERENCE}\nclass ModelNew(Model):\n    def forward(self, x):\n"
            f"        y = super().forward(x)\n        return {result}\n"
        )
        return main(["check", "--reference", "ref.py", "--kernel", "new.py", *flags])

    return check


def test_a_problem_of_gigabytes_is_cut_and_says_to_what(check, capsys):
    assert check("y", *QUICK, "--case", "largest", "--forward-only") == 0
    output = capsys.readouterr().out
    assert "ref on new: pass" in output
    assert "self.linear.weight[512, 512]" in output


def test_a_failure_is_reported_and_its_command_replays_it(check, tmp_path, capsys):
    assert check("y * (1 + 0.01 * (len(x) == 33))", *QUICK, "--report", "r.json") == 1
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    failures = [result for result in results if result["status"] == "fail"]
    assert {result["case"] for result in failures} == {"x[0]=33"}
    capsys.readouterr()
    assert main([*shlex.split(failures[0]["replay"])[1:], "--no-isolation"]) == 1
    assert failures[0]["reason"] in capsys.readouterr().out


def test_a_kernel_for_inference_claims_no_gradient(check, capsys):
    assert check("y.detach()", *QUICK) == 0
    assert "grad    not implemented" in capsys.readouterr().out


def test_a_file_from_windows_whose_inputs_need_values_keeps_its_sizes(check):
    small = REFERENCE.replace("32768, 32768)", "3, 8) * torch.rand(()).item()").replace(
        "32768", "8"
    )
    assert check("y", *QUICK, reference="\ufeff" + small.replace("\n", "\r\n")) == 0


@pytest.mark.parametrize(
    ("flags", "reference", "words"),
    [
        ([], REFERENCE.replace("get_init_inputs", "other"), "does not define get_init_inputs"),
        ([], REFERENCE.replace("32768, 4", "32768"), "TypeError"),
        (
            [],
            REFERENCE.replace("(features, features)", "(features, 1 << 24)").replace(
                "(groups, features)", "(4, 1 << 24)"
            ),
            "cannot cut",
        ),
        (["--device", "cuda:99"], REFERENCE, "cannot use the device 'cuda:99'"),
        (["--place", "cpu"], REFERENCE, "take no op or --place"),
    ],
)
def test_bad_input_is_refused(check, capsys, flags, reference, words):
    assert check("y", *QUICK, *flags, reference=reference) == 2
    assert words in capsys.readouterr().err
