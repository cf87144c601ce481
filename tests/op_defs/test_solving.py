import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import formula as f
from graphops import ops
from graphops.testing import check_op

rng = np.random.default_rng(0)
SINGULAR = np.array([[1.0, 2, 3], [0.1, 0.7, 0.3], [1, 2, 3]])


def test_a_random_system_past_a_panel_and_a_tile_leaves_a_small_residual(place):
    a, b = rng.normal(size=(2, 1, 75, 75)), rng.normal(size=(3, 75, 70))
    x = go.run_op("solve", {"X": a, "Y": b}, place=place)["Out"]
    assert np.abs(a @ x - b).max() < 1e-13 * np.abs(x).max()
    determinants = go.run_op("determinant", {"Input": a}, place=place)["Out"]
    assert_allclose(determinants, np.linalg.det(a), rtol=1e-11)


def test_inverse_pivots_past_a_tiny_entry(place):
    out = go.run_op("inverse", {"Input": [[1e-20, 1.0], [1.0, 1.0]]}, place=place)["Output"]
    assert_allclose(out, [[-1, 1], [1, -1e-20]], rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("inverse", {"Input": [[1.0, 2.0], [2.0, 4.0]]}, "singular"),
        ("solve", {"X": np.stack([np.eye(3), SINGULAR]), "Y": np.ones(3)}, "singular"),
        ("triangular_solve", {"X": np.diag([1.0, 0]), "Y": np.ones((2, 1))}, "singular"),
        ("cholesky", {"X": np.array([[1.0, 2], [2, 1]])}, "not positive definite"),
        ("cholesky", {"X": np.ones((3, 3))}, "not positive definite"),
    ],
)
def test_a_singular_or_indefinite_matrix_is_an_error(op, inputs, message, place):
    with pytest.raises(ValueError, match=f"op {op}: the matrix is {message}"):
        go.run_op(op, inputs, place=place)


def test_determinants_of_singular_and_of_permutation_matrices(place):
    stack = np.stack([SINGULAR, np.zeros((3, 3)), np.eye(3)[[1, 0, 2]], np.eye(3)[[1, 2, 0]]])
    assert_array_equal(
        go.run_op("determinant", {"Input": stack}, place=place)["Out"], [0, 0, -1, 1]
    )


def test_the_gradient_of_a_singular_determinant_is_the_cofactors(place):
    # Sparse matrices of signs have zero pivots in every number and place.
    stack = rng.choice([-1.0, 0, 0, 1], (300, 4, 4))
    inputs = {"Input": stack, "Out@GRAD": np.ones(300)}
    got = go.run_op("determinant_grad", inputs, place=place)["Input@GRAD"]
    for i, j in np.ndindex(4, 4):
        minors = np.linalg.det(np.delete(np.delete(stack, i, 1), j, 2))
        assert_allclose(got[:, i, j], (-1) ** (i + j) * minors, atol=1e-13)


def test_a_triangular_solve_reads_nothing_but_its_triangle(place):
    inputs = {"X": np.array([[np.nan, 2], [np.nan, 0]]), "Y": np.array([[5.0], [1]])}
    out = go.run_op("triangular_solve", inputs, {"unitriangular": True}, place)["Out"]
    assert out.tolist() == [[3], [1]]


def test_the_bound_tells_elimination_without_pivoting_from_one_with_it():
    device = go.CustomPlace("solver")

    @device.kernel("solve", dtypes=["float32"])
    def solve(inputs, outputs, attrs):
        work = np.hstack([inputs["X"], inputs["Y"]])
        for k in range(len(work)):
            if pivots:
                best = k + np.abs(work[k:, k]).argmax()
                work[[k, best]] = work[[best, k]]
            row = work[k] / work[k, k]
            work -= work[:, k, None] * row
            work[k] = row
        return {"Out": work[:, len(work) :]}

    for pivots in (True, False):
        report = check_op("solve", device, ["float32"], cases="5to67", backward=False)
        assert report.ok == pivots, report


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.inverse(x(2, 3)), "square"),
        (lambda x: ops.det(x(3)), "square"),
        (lambda x: ops.cholesky(x(2, 3)), "square"),
        (lambda x: ops.inverse(x(5000, 5000)), "up to 4096 rows"),
        (lambda x: ops.solve(x(3, 3), x(2, 4)), r"\[3, 3\] do not fit .* \[2, 4\]"),
        (lambda x: ops.triangular_solve(x(3, 3), x(3)), r"\[3, 3\] do not fit .* \[3\]"),
    ],
)
def test_bad_input_is_refused(main, build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(lambda *shape: main.global_block().create_var(None, shape, "float32"))


def test_integers_cannot_be_factored():
    with pytest.raises(go.GraphOpsError, match="floats, got int32"):
        f.lu(f.full((2, 2), 1, "int32"))
