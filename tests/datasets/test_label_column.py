"""The ground truth is never a prediction, and never a guess between two columns."""

import shutil

import pandas as pd
import pytest
from PIL import Image

from osia import Attributor, OsiaError, load_dataset
from osia.audit import audit


@pytest.fixture(params=["manifest", "data frame", "Hugging Face"])
def make_data(request, tmp_path):
    "Builds a data set of three images with the given columns."
    paths = [str(tmp_path / name) for name in ("a.png", "b.png", "c.png")]
    for path in paths:
        Image.new("RGB", (8, 8)).save(path)

    def build_dataset(**columns):
        if request.param == "Hugging Face":
            import datasets

            return datasets.Dataset.from_dict({"image": paths, **columns}).cast_column("image", datasets.Image())
        frame = pd.DataFrame({"path": paths, **columns})
        frame.to_csv(tmp_path / "list.csv", index=False)
        return frame if request.param == "data frame" else tmp_path / "list.csv"

    return build_dataset


def load_labels(data, **options):
    "The labels after a second load, as `fit` does with a table."
    return load_dataset(load_dataset(data, **options))["label"].tolist()


@pytest.mark.parametrize(
    "labels, column",
    [
        (["real", "fake", "fake"], "generator"),
        (["Real", "AI-generated", "AI-generated"], "Model_Name"),
        ([0, 1, 1], "source"),
        ([True, False, False], "architecture"),
    ],
)
def test_a_binary_label_beside_a_generator_column_is_ambiguous(make_data, labels, column):
    data = make_data(label=labels, **{column: [None, "flux", "sdxl"]})
    with pytest.raises(OsiaError, match=rf"ambiguous.*'label'.*'{column.lower()}'.*flux, sdxl.*--label-column"):
        load_dataset(data)
    assert load_labels(data, label_column=column) == ["real", "flux", "sdxl"]
    assert load_labels(data, label_column="label") == list(map(str, labels))


def test_a_subject_label_beside_a_generator_column_is_ambiguous(make_data):
    with pytest.raises(OsiaError, match="ambiguous"):
        load_dataset(make_data(label=["cat", "dog", "cat"], generator=["flux", "flux", "sdxl"]))


@pytest.mark.parametrize(
    "columns",
    [
        {"label": ["flux", "flux", "sdxl"], "model": ["dev", "schnell", "base"], "family": ["f1", "f2", "f2"]},
        {"label": ["flux", "flux", "sdxl"], "generator": ["dev", "schnell", "base"]},
        {"label": ["real", "fake", "fake"], "prompt": ["a cat", "a dog", "a cow"]},
    ],
)
def test_an_unambiguous_label_is_used(make_data, columns):
    assert load_labels(make_data(**columns)) == columns["label"]


def test_fake_image_without_generator_is_not_labeled_real(make_data):
    data = make_data(label=["real", "fake", "fake"], generator=["coco", "flux", None])
    with pytest.raises(OsiaError, match="gives no label"):
        load_dataset(data, label_column="generator")


def test_a_missing_label_column_lists_the_others(make_data):
    data = make_data(maker=["a", "b", "c"], prompt=["x", "y", "z"])
    for label_column, name in [(None, "label"), ("typo", "typo")]:
        with pytest.raises(OsiaError, match=rf"no '{name}' column.*--label-column.*maker, prompt"):
            load_dataset(data, label_column=label_column)


def test_class_label_features_are_compared_by_their_names():
    import datasets

    features = datasets.Features(
        image=datasets.Image(),
        label=datasets.ClassLabel(names=["real", "fake"]),
        maker=datasets.ClassLabel(names=["real", "flux", "sdxl"]),
    )
    columns = {"image": [Image.new("RGB", (8, 8))] * 3, "label": [0, 1, 1], "maker": [0, 2, 1]}
    data = datasets.DatasetDict(train=datasets.Dataset.from_dict(columns, features))
    with pytest.raises(OsiaError, match=r"ambiguous.*'maker'"):
        load_dataset(data)
    assert load_labels(data, label_column="maker") == ["real", "sdxl", "flux"]


def test_commands_reject_results_file_as_ground_truth(run_osia, model_directory, manifest, tmp_path):
    model, results = shutil.copytree(model_directory, tmp_path / "model"), tmp_path / "results.csv"
    images = sorted(manifest.parent.glob("nearest/test-*"))
    assert run_osia("attribute", model, *images, "--out", results).status == 0
    for arguments in [
        ("evaluate", model, results),
        ("calibrate", model, results),
        ("audit", results),
        ("train", results, "--out", tmp_path / "new"),
        ("add-class", model, results, "new", *images, "--out", tmp_path / "new"),
    ]:
        run_osia(*arguments).assert_error("osia's own predictions", "not ground truth")


def test_functions_reject_predictions_without_label_column(model_directory, manifest):
    model = Attributor.load(model_directory)
    predictions = model.predict(sorted(manifest.parent.glob("dcgan/test-*")))
    for function in (model.evaluate, model.calibrate, Attributor().fit, audit):
        for table in (predictions, predictions[["path", "label", "p_value"]]):
            with pytest.raises(OsiaError, match="osia's own predictions"):
                function(table)
    with pytest.raises(OsiaError, match="osia's own predictions"):
        load_dataset(predictions, label_column="best_guess")
    evaluation = model.evaluate(load_dataset(predictions.assign(truth="dcgan"), label_column="truth"))
    assert load_labels(evaluation.images) == ["dcgan"] * len(predictions)
