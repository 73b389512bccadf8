"""Minimises -x over 0 <= x <= 1 with the backend that the argument names."""

import sys

import numpy as np
import scs
from scipy import sparse

backend = sys.argv[1]

data = {"A": sparse.csc_matrix([[1.0], [-1.0]]), "b": np.array([1.0, 0.0]), "c": np.array([-1.0])}
options = {"cpu": {}, "mkl": {"mkl": True}, "gpu": {"gpu": True, "use_indirect": False}}[backend]
solution = scs.SCS(data, {"l": 2}, verbose=False, **options).solve()
assert solution["info"]["status"] == "solved", solution["info"]
assert abs(solution["x"][0] - 1) < 1e-3, solution["x"]
print(f"solved with the {backend} backend")
