"""The code cells of nbs/guide/scan.ipynb in release 0.3.1. Do not edit."""

import io
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from osia import SubsetScanner, empirical_pvalues, scan_group, scan_individual
from osia.activations import activations
from osia.detection.probe import Probe
from osia.detection.protocol import Protocol, roc_table, summarise
from osia.devices import to_pixels, to_tensor
from osia.plots.scan import plot_evidence, plot_pvalues, plot_roc, plot_scores
from osia.zoo.photos import photo_crops
from osia.zoo.train import load_zoo

photos = np.random.default_rng(0).permutation(photo_crops("train", 400, 64))
real, others, originals = photos[:200], photos[200:320], photos[320:]
redrawn = to_pixels(load_zoo(smoke=True)["coordinates"](to_tensor(originals)))

scanner = SubsetScanner(preset="smoke").fit(real)
result = scanner.scan([*redrawn[:10], *others[:30]])
assert result.verdict == "alarm" and (result.rows < 10).mean() >= 0.8
result

result.table.drop(columns="sha256")[8:12]

clean = scanner.scan(others[:40])
assert clean.verdict == "no alarm" and clean.score > 0
clean

sets = {"real": others, "redrawn": redrawn}
plot_pvalues({name: scanner.node_pvalues(images) for name, images in sets.items()}, "At each node")

plot_scores({name: scanner.score_samples(images) for name, images in sets.items()}, "Of each image")

patched = originals[:20].copy()
patched[:, :32, :32] = redrawn[:20, :32, :32]
partly = scanner.scan([*patched, *others[:20]])
assert np.mean([partly.evidence(row)[1][:32, :32].sum() / partly.evidence(row)[1].sum() for row in partly.rows]) > 0.5
plot_evidence(partly)

files = [io.BytesIO() for _ in range(60)]
for photo, file in zip(others, files, strict=False):
    Image.fromarray(photo).save(file, "JPEG", quality=30)
compressed = scanner.scan([file.getvalue() for file in files])
assert compressed.verdict == "no alarm" and compressed.comparisons["as they are"] <= 0.05
compressed

torch.manual_seed(0)
discriminator = nn.Sequential(nn.Conv2d(3, 16, 4, 2), nn.LeakyReLU(0.2), nn.Conv2d(16, 32, 4, 2), nn.LeakyReLU(0.2))
own = SubsetScanner(discriminator, "2", nodes="map", tail="upper", size=32, mean=[0.5], std=[0.5]).fit(real)

with tempfile.TemporaryDirectory() as folder:
    own.save(Path(folder, "scanner"))
    # No code is saved, so a module of your own is passed again. Its weights come from the folder.
    loaded = SubsetScanner.load(Path(folder, "scanner"), network=discriminator)
assert np.array_equal(loaded.score_samples(redrawn), own.score_samples(redrawn))

background, asked = (activations(discriminator, to_tensor(images), "2", pooled=True) for images in (real, redrawn))
p = empirical_pvalues(background, asked, tail="two-sided")
subset = scan_group(p, statistic="hc")
assert subset.score >= scan_individual(p, statistic="hc").max() > 0

probe = Probe(scanner.network_, ["block1", "block3", "block5"], "whitened")
runs = Protocol(size=30, shares=[0.1, 0.3], runs=50).per_layer(probe, real, others, redrawn)
plot_roc(roc_table(runs.query("view == 'values'")))

summarise(runs).query("layer == 'block5'").round(2)
