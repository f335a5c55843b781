"""Startup cost of the scan: numba's on-disk cache and the imports."""

import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
from osia import empirical_pvalues, scan_group, scan_individual
from osia.scan import ascent, individual, planes, pvalues

p = empirical_pvalues(*np.random.default_rng(0).normal(size=(2, 30, 40)))
scan_group(p), scan_individual(p)
kernels = [ascent.run_restart, individual._scan_rows, planes._pack_rows, planes._gather_planes, pvalues._fill_pvalues]
cache_miss_count = sum(len(kernel.stats.cache_misses) for kernel in kernels)
print(cache_miss_count, all(kernel.signatures for kernel in kernels), "torch" in sys.modules)
"""


def test_second_process_loads_cached_kernels_without_importing_torch():
    outputs = [subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) for _ in range(2)]
    assert outputs[1].split() == ["0", "True", "False"]
