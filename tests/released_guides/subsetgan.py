"""The code cells of nbs/methods/subsetgan.ipynb in release 0.3.1. Do not edit."""

import numpy as np

from osia import empirical_pvalues, scan_group

random = np.random.default_rng(0)
background, suspects = random.normal(size=(1000, 100)), random.normal(size=(50, 100))
suspects[:5, :20] += 3
found = scan_group(empirical_pvalues(background, suspects))
assert sorted(found.rows) == [0, 1, 2, 3, 4] and set(found.nodes) >= set(range(20))
found.rows, found.nodes
