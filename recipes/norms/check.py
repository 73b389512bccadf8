"""Checks the backend that the first argument names."""

import sys

import norms

assert norms.backend == sys.argv[1], norms.backend
assert norms.compute_norms([[3, 4], [0, 0], [5, 12]] * 100) == [5, 0, 13] * 100
try:
    norms.compute_norms([[1], [1, 2]])
except ValueError as error:
    assert "row 1" in str(error), error
else:
    sys.exit("rows of unequal length were accepted")
