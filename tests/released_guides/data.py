"""The code cells of nbs/guide/data.ipynb in release 0.3.1. Do not edit."""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from osia import load_dataset
from osia.audit import audit
from osia.datasets.splits import assign_splits, inspect_images

scratch = tempfile.TemporaryDirectory()
rng = np.random.default_rng(0)

with chdir(scratch.name):
    for label, extension in [("flux", "png"), ("sdxl", "jpg")]:
        Path("images", label).mkdir(parents=True)
        for number in range(50):
            pixels = rng.integers(0, 256, (64, 64, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(f"images/{label}/{number}.{extension}")
    table = load_dataset("images")

assert table["label"].value_counts().to_dict() == {"flux": 50, "sdxl": 50}
table[["path", "label"]].iloc[[0, -1]]

with chdir(scratch.name):
    Path("list.csv").write_text(
        "Path;Label;Group\n\nimages\\flux\\0.png;flux;a cat\nD:\\work\\images\\sdxl\\0.jpg;sdxl;a cat\n"
    )
    listed = load_dataset("list.csv")

assert listed["source"].tolist() == [Path("images/flux/0.png"), Path("images/sdxl/0.jpg")]
listed[["path", "label", "group"]]

import datasets

features = datasets.Features(image=datasets.Image(), generator=datasets.ClassLabel(names=["flux", "sdxl"]))
data = datasets.Dataset.from_dict({"image": [Image.fromarray(pixels)] * 2, "generator": [1, 0]}, features)
assert load_dataset(data)["label"].tolist() == ["sdxl", "flux"]

with chdir(scratch.name):
    divided = assign_splits(inspect_images(table), seed=0)

counts = pd.crosstab(divided["label"], divided["split"])[["train", "val", "test"]]
assert counts.to_numpy().tolist() == [[30, 10, 10]] * 2
counts

with chdir(scratch.name):
    Path("images/flux/broken.png").write_bytes(b"")
    result = audit("images")
scratch.cleanup()

assert [finding.kind for finding in result.findings] == ["format", "quantization", "subsampling", "unreadable"]
print(result)
