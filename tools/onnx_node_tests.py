"""Run ONNX's node tests at a place, beside ONNX Runtime's CPU provider, and count by reason."""

import argparse
import os
import re
import warnings
from collections import defaultdict

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import graphops as go
from graphops.onnx import backend


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def compare(expected, results, test):
    """As ONNX's runner does, which cannot itself compare a sequence of 0-d or empty tensors."""
    assert len(results) == len(expected), f"{len(results)} values for {len(expected)}"
    for want, got in zip(arrays(expected), results):
        if isinstance(want, list):
            compare(want, got, test)
        else:
            Runner.assert_similar_outputs([want], [got], test.rtol, test.atol)


def outcome(prepare, test):
    """The kind of result, and its reason."""
    try:
        run = prepare(test.model)
        for inputs, expected in test.data_sets:
            compare(expected, run(arrays(inputs)), test)
    except AssertionError as error:
        return "differs", " ".join(str(error).split())[:300]
    except Exception as error:
        is_refusal = isinstance(error, go.GraphOpsError) and isinstance(error, NotImplementedError)
        return "refused" if is_refusal else "error", f"{type(error).__name__}: {error}"
    return "passed", ""


def onnx_runtime(model):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    names = [x.name for x in session.get_inputs()]

    def run(inputs):
        # It takes a 0-d array, but not a NumPy scalar.
        return session.run(
            None, {n: x[...] if hasattr(x, "ndim") else x for n, x in zip(names, inputs)}
        )

    return run


def reason_of(kind, message, test):
    if kind != "refused":
        return test.name.split("_")[1]
    if dtype := re.search(r"must be one of .*?, got (\w+)", message):
        return f"an op that does not take {dtype[1]}"
    lacks = re.findall(r"(?m)^  (.*?): ", message)
    return lacks[-1] if lacks else re.sub(r".*?model: | node '.*?'", "", message)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--place", default="cpu")
    parser.add_argument("--only", default="", help="a pattern for the tests' names")
    parser.add_argument("--alone", action="store_true", help="leave ONNX Runtime out")
    parser.add_argument("--verbose", action="store_true", help="show each test that did not pass")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    ours = backend.on(args.place)
    tests = [x for x in load_model_tests(kind="node") if re.search(args.only, x.name)]
    counts, theirs = defaultdict(lambda: defaultdict(int)), 0
    for test in tests:
        kind, message = outcome(lambda model: ours.prepare(model).run, test)
        counts[kind]["" if kind == "passed" else reason_of(kind, message, test)] += 1
        theirs += not args.alone and outcome(onnx_runtime, test)[0] == "passed"
        if args.verbose and kind != "passed":
            print(kind, test.name, " ".join(message.split()), flush=True)
    print(f"onnx {onnx.__version__}: {len(tests)} tests")
    for kind, reasons in sorted(counts.items()):
        print(f"{sum(reasons.values()):5} {kind}")
        for reason, count in (
            sorted(reasons.items(), key=lambda x: -x[1]) if kind != "passed" else ()
        ):
            print(f"{count:10} {reason}")
    if not args.alone:
        print(f"{theirs:5} passed by ONNX Runtime's CPU provider")


if __name__ == "__main__":
    main()
