"""The code cells of nbs/guide/own_method.ipynb in release 0.3.1. Do not edit."""

import tempfile
from pathlib import Path
from typing import ClassVar

from torch.nn import functional as F

from osia import Attributor
from osia.experiments.reproduce import run_all
from osia.experiments.runs import Experiment
from osia.experiments.studies import figures_of
from osia.methods import Baseline
from osia.zoo.data import builtin_dataset


class Agreement(Baseline):
    name = "agreement"
    score_names: ClassVar = ["agreement", "mls"]  # the first is calibrated
    temperature = 0.2

    def objective(self, network, step):
        logits = F.normalize(network(step.x).float(), dim=1)
        return F.cross_entropy(logits / self.temperature, step.y)

    def scores(self, response):
        votes = response.patch_logits.softmax(dim=1).mean(dim=0)
        return {"agreement": float(votes.max()), "mls": float(response.logits.max())}


images = builtin_dataset(smoke=True)
with tempfile.TemporaryDirectory() as folder:
    Attributor(Agreement, "smoke").fit(images, ["transposed", "nearest", "denoiser"], out=Path(folder, "model"))
    evaluation = Attributor.load(Path(folder, "model")).evaluate(images, post_hoc=True)

assert evaluation.figures["accuracy"] > 0.9
evaluation.per_score.round(2)

grid = [
    Experiment("B1", "agreement", "smoke"),
    Experiment("B1", "agreement", "smoke", changes={"temperature": 0.05}),
    Experiment("B1", "agreement", "smoke", operation=("jpeg", 90)),
]
figures_of(run_all(grid))[["method", "variant", "accuracy", "auroc"]].round(2)
