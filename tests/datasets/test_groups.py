"""One prompt stays in one split, and an image in two classes is in none."""

import itertools
import logging
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from osia import load_dataset
from osia.attribution.selection import (
    compute_short_hashes,
    prepare_training_data,
    select_calibration_rows,
    select_evaluation_rows,
)
from osia.datasets.groups import infer_groups
from osia.datasets.named import read_source_manifest
from osia.datasets.splits import assign_splits, inspect_images

PROMPTS = ["".join(letters) for letters in itertools.product("abcde", repeat=2)]


def write_images(directory, paths):
    rng = np.random.default_rng(0)
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (4, 4, 3), dtype=np.uint8)).save(directory / path)


def write_grid(directory, template, sample_count=1):
    "An image for each class, prompt and sample. Returns the prompt of each path."
    prompts = {
        template.format(label=label, prompt=prompt, index=index, sample=sample): prompt
        for label in ("flux", "sdxl")
        for index, prompt in enumerate(PROMPTS)
        for sample in range(sample_count)
    }
    write_images(directory, prompts)
    return {str(directory / path): prompt for path, prompt in prompts.items()}


def split_dataset(data):
    return assign_splits(inspect_images(load_dataset(data)))


@pytest.mark.parametrize(
    "template, sample_count",
    [
        ("{label}/{prompt}.png", 1),
        ("{label}/{index}.png", 1),
        ("{label}/{label}-checkpoint{sample}/{prompt}.png", 2),
        ("{label}/seed{sample}/{prompt}.png", 4),
        ("{label}/seed{sample}/{index}.png", 4),
        ("{label}/{prompt}/image.png", 1),
        ("{label}/{prompt}/{sample}.png", 2),
        ("{label}/{prompt}/{sample}.png", 5),
    ],
)
def test_prompt_is_assigned_to_one_split(tmp_path, template, sample_count):
    prompts = write_grid(tmp_path, template, sample_count)
    table = split_dataset(tmp_path)
    splits = table.groupby(table["path"].map(prompts))["split"]
    assert (splits.nunique() == 1).all()
    expected = {"train": 10, "val": 10, "test": 5} if sample_count == 1 else {"train": 15, "val": 5, "test": 5}
    assert splits.first().value_counts().to_dict() == expected


def test_lists_and_frames_without_groups_get_those_of_the_directory(tmp_path):
    write_images(tmp_path, ["flux/cat.png", "flux/dog.png", "sdxl/Cat.jpg"])
    table = load_dataset(tmp_path)
    assert table["group"].tolist() == ["name:cat", "", "name:cat"]
    for data in (table, table[["path", "label"]], table["path"].tolist(), sorted(tmp_path.iterdir())):
        assert load_dataset(data)["group"].equals(table["group"])
    for group in ("", "mine"):
        assert load_dataset(table.assign(group=group))["group"].tolist() == [group] * 3


def test_given_splits_with_recurring_names_are_kept(tmp_path):
    prompts = write_grid(tmp_path / "train", "{label}/{index}.png") | write_grid(
        tmp_path / "test", "{label}/{index}.jpg"
    )
    table = split_dataset(tmp_path)
    assert (table["path"].str.endswith(".jpg") == (table["split"] == "test")).all()
    training = table[table["split"] != "test"]
    assert training["split"].value_counts().to_dict() == {"train": 30, "val": 20}
    assert (training.groupby(training["path"].map(prompts))["split"].nunique() == 1).all()


def test_splits_that_a_program_adds_to_a_table_are_kept(tmp_path):
    write_grid(tmp_path, "{label}/{prompt}.png")
    splits = (["train", "val", "test"] * 17)[:50]
    assert split_dataset(load_dataset(tmp_path).assign(split=splits))["split"].tolist() == splits


def test_rows_of_a_new_class_join_the_groups(tmp_path):
    write_images(tmp_path, ["old/flux/cat.png", "old/sdxl/cat.png", "new/wan/cat.png"])
    table = pd.concat([load_dataset(tmp_path / "old"), load_dataset(tmp_path / "new")])
    assert load_dataset(table)["group"].tolist() == ["name:cat"] * 3


def test_numbered_classes_of_unequal_size_each_get_every_split(tmp_path):
    write_images(tmp_path, [f"{label}/{index}.png" for label, size in [("a", 200), ("b", 20)] for index in range(size)])
    table = split_dataset(tmp_path)
    counts = pd.crosstab(table["label"], table["split"])
    assert counts.loc["b"].to_dict() == {"train": 12, "val": 4, "test": 4}
    assert counts.loc["a"].between(40, 120).all()


def test_numbered_files_test_a_model_that_was_trained_without_groups(tmp_path):
    write_grid(tmp_path, "{label}/{index}.png")
    table = split_dataset(load_dataset(tmp_path).assign(group=""))
    is_test = table["split"] == "test"
    rows = select_evaluation_rows(tmp_path, ["flux", "sdxl"], compute_short_hashes(table[~is_test]))
    assert rows["path"].tolist() == table["path"][is_test].tolist()


def test_no_groups_are_inferred_for_horse2zebra():
    assert set(infer_groups(read_source_manifest("horse2zebra"))) == {""}


def test_image_in_two_classes_is_dropped_from_all_splits(tmp_path, caplog):
    write_grid(tmp_path, "{label}/{label}{index}.png")
    conflicts = {str(tmp_path / "flux/flux0.png"), str(shutil.copy(tmp_path / "flux/flux0.png", tmp_path / "sdxl"))}
    expected = set(map(str, tmp_path.glob("*/*"))) - conflicts
    assert set(split_dataset(tmp_path)["path"]) == expected
    assert [message for _, level, message in caplog.record_tuples if level == logging.WARNING] == [
        f"Dropped 2 file(s) whose image occurs in more than one class, such as {' and '.join(sorted(conflicts))}. "
        "osia audit lists them."
    ]

    data, no_hashes = prepare_training_data(tmp_path, None, seed=0), np.array([], np.int64)
    assert set(pd.concat([data.train, data.check, data.val])["path"]) < expected
    assert set(select_calibration_rows(tmp_path, ["flux", "sdxl"], no_hashes, seed=0)["path"]) == expected
    for classes in (["flux", "sdxl"], ["flux"]):
        assert set(select_evaluation_rows(tmp_path, classes, no_hashes)["path"]) == expected


def test_a_training_image_in_an_unknown_class_is_not_evaluated(tmp_path):
    write_images(tmp_path, ["train/flux/1.png", "test/flux/2.png", "test/wan/3.png"])
    shutil.copy(tmp_path / "train/flux/1.png", tmp_path / "test/wan")
    trained = inspect_images(load_dataset(tmp_path / "train"))
    rows = select_evaluation_rows(tmp_path, ["flux"], compute_short_hashes(trained))
    assert [source.name for source in rows["source"]] == ["2.png", "3.png"]
