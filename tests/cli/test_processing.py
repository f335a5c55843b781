"""`osia evaluate --processing`, and `Attributor.evaluate(processing=...)`."""

import json
import shutil
import weakref

import pytest
from PIL import Image

from osia import Attributor, OsiaError, load_dataset
from osia.cli.parser import _PROCESSING_HELP
from osia.images.chains import ProcessingChain
from osia.images.decoding import MAX_WORKERS
from osia.images.operations import OPERATIONS

SHARES = ["correct", "wrong", "unknown", "unknown_named"]


@pytest.fixture(scope="module")
def test_table(manifest):
    return load_dataset(manifest).query("split == 'test'")


def test_json_has_a_row_per_condition(run_osia, model_directory, test_table, tmp_path):
    test_table[["path", "label"]].to_csv(tmp_path / "list.csv", index=False)
    command = "evaluate", model_directory, tmp_path / "list.csv", "--json"
    outcome = run_osia(*command, "--processing", "brightness:1,resize:0.8+jpeg:20", "--processing", "crop:60,crop:64")
    metrics = json.loads(outcome.out)
    rates = metrics.pop("per_condition")
    assert metrics == json.loads(run_osia(*command).out)
    assert list(rates) == ["untouched", "brightness:1", "resize:0.8+jpeg:20", "crop:60", "crop:64"]
    assert rates["brightness:1"] == rates["untouched"]
    assert rates["untouched"]["unknown"] == pytest.approx(metrics["false_rejection"])
    assert rates["untouched"]["unknown_named"] == pytest.approx(1 - metrics["unknown_rejection"])
    assert rates["resize:0.8+jpeg:20"]["correct"] < rates["untouched"]["correct"]
    assert all(row["correct"] + row["wrong"] + row["unknown"] == pytest.approx(1) for row in rates.values())
    too_small = {"correct": 0, "wrong": 0, "unknown": 1, "unknown_named": 0, "unscored": metrics["images"]}
    assert rates["crop:60"] == rates["crop:64"] == too_small


def test_rates_match_predictions_on_processed_files(model_directory, test_table, known_classes):
    model = Attributor.load(model_directory)
    rates = model.evaluate(test_table, processing=["mirror"]).per_condition.loc["mirror"]
    mirrored = [Image.open(file).transpose(Image.Transpose.FLIP_LEFT_RIGHT) for file in test_table["source"]]
    labels = model.predict(mirrored, exact=True)["label"].to_numpy()
    is_known = test_table["label"].isin(known_classes).to_numpy()
    assert rates["correct"] == (labels == test_table["label"].to_numpy())[is_known].mean()
    assert rates["unknown_named"] == (labels != "unknown")[~is_known].mean()


def test_every_operation_runs_without_training_or_unreadable_images(run_osia, model_directory, manifest, tmp_path):
    directory = tmp_path / "Nearest"
    directory.mkdir()
    for name in ("test-000.png", "test-001.png", "train-000.png"):
        shutil.copy(manifest.parent / "nearest" / name, directory)
    (directory / "empty.png").touch()
    conditions = [f"{name}:1" if operation.level_range else name for name, operation in OPERATIONS.items()]
    outcome = run_osia("evaluate", model_directory, tmp_path, "--processing", ",".join(conditions))
    rows = {name: cells for name, *cells in map(str.split, filter(None, outcome.out.splitlines()))}
    assert set(conditions) <= set(rows) and all(name in _PROCESSING_HELP for name in OPERATIONS)
    assert rows["contrast:1"] == rows["untouched"] and rows["untouched"][3:] == ["-", "0"]
    assert "Left out 1 image" in outcome.err and "1 image(s) could not be scored" in outcome.out


def test_processed_images_are_not_kept(model_directory, test_table, monkeypatch):
    references, live_counts = [], []

    def track_output(chain, source, apply=ProcessingChain.apply):
        output = apply(chain, source)
        references.append(weakref.ref(output))
        live_counts.append(sum(reference() is not None for reference in references))
        return output

    monkeypatch.setattr(ProcessingChain, "apply", track_output)
    Attributor.load(model_directory).evaluate(test_table, processing="resize:2")
    assert len(references) == len(test_table) > 4 * MAX_WORKERS >= 2 * max(live_counts)


@pytest.mark.parametrize(
    "processing, message",
    [
        ("", "empty item"),
        ("jpeg:70,", "empty item"),
        ("resize:0.8++jpeg:85", "empty item"),
        ("rotate:90", "No operation is called 'rotate'"),
        ("jpeg=70", "No operation is called 'jpeg=70'"),
        ("jpeg", "needs a level"),
        ("jpeg:high", "non-negative number"),
        ("blur:nan", "non-negative number"),
        ("blur:-1", "non-negative number"),
        ("jpeg:0.7", "between 1 and 100"),
        ("jpeg:70.5", "integer"),
        ("resize:512", "between 0.01 and 4"),
        ("resize:1.5-0.6", "start with its minimum"),
        ("resize:0.8:sinc", "torch-bicubic"),
        ("jpeg:70:lanczos", "takes no filter"),
        ("mirror:1", "takes no level"),
    ],
)
def test_invalid_processing_is_reported_before_the_model_and_data_are_read(run_osia, tmp_path, processing, message):
    run_osia("evaluate", tmp_path / "model", tmp_path / "data", "--processing", processing).assert_error(message)


@pytest.mark.parametrize("processing", [70, [("jpeg", 70)], [], "jpeg"])
def test_invalid_processing_argument_raises_before_the_data_is_read(model_directory, tmp_path, processing):
    with pytest.raises(OsiaError, match=r"processing (must|has)|needs a level"):
        Attributor.load(model_directory).evaluate(tmp_path / "data", processing=processing)
