"""Compares gemm's product with one computed in Python. Each argument is a shape: rows x inner x columns."""

import math
import random
import sys

import gemm

generator = random.Random(1)
assert sys.argv[1:], "no shapes were given"
for shape in sys.argv[1:]:
    rows, inner, columns = map(int, shape.split("x"))
    a = [[generator.uniform(-1, 1) for _ in range(inner)] for _ in range(rows)]
    b = [[generator.uniform(-1, 1) for _ in range(columns)] for _ in range(inner)]
    product = gemm.multiply(a, b)
    for i in range(rows):
        for j in range(columns):
            reference = math.fsum(a[i][k] * b[k][j] for k in range(inner))
            assert math.isclose(product[i][j], reference, abs_tol=1e-12), (i, j)
    print(f"{gemm.BACKEND}: {shape} matches the reference")
