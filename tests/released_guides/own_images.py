"""The code cells of nbs/guide/own_images.ipynb in release 0.3.1. Do not edit."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from osia import Attributor
from osia.audit import audit
from osia.plots.attribution import plot_curves
from osia.zoo.data import builtin_dataset

work, builtin = tempfile.TemporaryDirectory(), builtin_dataset(smoke=True).parent
for name in ("transposed", "nearest", "denoiser", "shuffle"):
    shutil.copytree(builtin / name, Path(work.name, "generators", name), ignore=shutil.ignore_patterns("test-00[0-2]*"))

inbox = Path(work.name, "inbox")
inbox.mkdir()
for name in ("transposed", "nearest", "shuffle"):
    for number in range(2):
        shutil.copy(builtin / name / f"test-00{number}.png", inbox / f"from-{name}-{number}.png")
(inbox / "failed-download.jpg").touch()

with chdir(work.name):
    print(audit("generators"))

with chdir(work.name):
    model = Attributor(preset="smoke")
    model.fit("generators", known=["transposed", "nearest", "denoiser"], out="model")
assert model.check_.fault is None
model

with chdir(work.name):
    evaluation = model.evaluate("generators")
evaluation

plot_curves(evaluation)

with chdir(work.name):
    results = Attributor.load("model").predict("inbox")

assert results["error"].notna().sum() == 1 and list(results["best_guess"][1:3]) == ["nearest"] * 2
results[["path", "label", "best_guess", "score", "p_value", "error"]]

with chdir(work.name):
    report = model.report("inbox", results)
    report.save("report.html")
report

with chdir(work.name):
    model.false_rejection = 0.2
    stricter = model.evaluate("generators")
    model.calibrate("generators", false_rejection=0.1).save("model", overwrite=True)
work.cleanup()

assert stricter.figures["unknown_rejection"] >= evaluation.figures["unknown_rejection"]
{rate: round(run.figures["unknown_rejection"], 2) for rate, run in {0.05: evaluation, 0.2: stricter}.items()}
