"""The code cells of nbs/methods/bosc.ipynb in release 0.3.1. Do not edit."""

import torch

from osia import cls_m

known = [[1, -3, 6], [5, -3, -2]]  # a row for each trigger; the last output is the backdoor
unknown = [[2, 0, -1], [2, 0, -2]]
scores = cls_m(torch.tensor([known, unknown], dtype=torch.float), torch.tensor([0, 0]))
assert scores.tolist() == [9, 1]
