"""Multiplies matrices."""

import sys
from array import array
from collections.abc import Sequence
from pathlib import Path

from gemm._core import BACKEND, NoDeviceError, multiply_into

__all__ = ["BACKEND", "NoDeviceError", "multiply"]

Matrix = Sequence[Sequence[float]]
_KERNEL = Path(__file__).with_name("gemm.ptx").read_text() if BACKEND == "gpu" else ""


def multiply(a: Matrix, b: Matrix) -> list[list[float]]:
    """The product of two matrices, each a list of rows. The gpu build raises NoDeviceError without a GPU."""
    m, k, n = len(a), len(b), len(b[0]) if b else 0
    if any(len(row) != k for row in a) or any(len(row) != n for row in b):
        raise ValueError("the shapes of the matrices do not fit")
    flat_a, flat_b = (array("d", (cell for row in matrix for cell in row)) for matrix in (a, b))
    c = array("d", bytes(8 * m * n))
    multiply_into(m, k, n, flat_a, flat_b, c, _KERNEL)
    return [c[row * n : (row + 1) * n].tolist() for row in range(m)]


def main() -> None:
    """Prints the backend with `--backend`, and otherwise a small product."""
    try:
        print(BACKEND if "--backend" in sys.argv else multiply([[1, 2], [3, 4]], [[5, 6], [7, 8]]))
    except NoDeviceError as error:
        sys.exit(str(error))
