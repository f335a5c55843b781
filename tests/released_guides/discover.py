"""The code cells of nbs/guide/discover.ipynb in release 0.3.1. Do not edit."""

import pandas as pd
from matplotlib.figure import Figure

from osia import Attributor, load_dataset
from osia.images import read_image
from osia.plots.style import styled
from osia.zoo.data import builtin_dataset

data, known = load_dataset(builtin_dataset(smoke=True)), ["transposed", "nearest", "denoiser"]
model = Attributor(preset="smoke").fit(data, known)

familiar = data[data.label.isin(known) & (data.split == "test")]
pile = pd.concat([familiar, data[data.label.isin(["dcgan", "shuffle"]) & (data.split == "train")]], ignore_index=True)
found = model.discover(pile)
assert len(found.groups) >= 2 and not model.discover(familiar).groups
pd.crosstab(found.table.group.astype("string").fillna("none"), pile.label)

with styled():
    figure = Figure(figsize=(7, 1.45 * len(found.groups)))
    for group, row in zip(found.groups, figure.subfigures(len(found.groups)), strict=True):
        row.suptitle(
            f"Group {group.number}: {len(group.rows)} images, p = {group.p_value:.1g}, {len(group.nodes)} nodes"
        )
        for axes, example in zip(row.subplots(1, 6), group.examples, strict=False):
            axes.imshow(read_image(found.images[example].source).pixels)
            axes.set_axis_off()
figure

group = found.groups[0]
wiser = model.add_class(data, "newcomer", group.images)

source = pile.label[group.rows].mode()[0]
labels = wiser.predict(data[(data.label == source) & (data.split == "test")]).label
assert (labels == "newcomer").mean() > 0.7 and model.classes_ == known
labels.value_counts()
