"""train, attribute, evaluate and calibrate, through the command line."""

import csv
import hashlib
import io
import json
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import timm
from PIL import Image
from safetensors.torch import save_file

import osia as package


def parse_csv_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_importing_osia_loads_no_torch_and_using_a_model_loads_no_fastai(model_directory, manifest):
    program = (
        "import sys, osia, osia.cli; osia.auroc; assert 'torch' not in sys.modules;"
        "osia.Attributor.load(sys.argv[1]).predict(sys.argv[2]);"
        "assert not {'fastai', 'timm', 'scipy.stats'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, model_directory, manifest.parent / "dcgan/val-000.png"], check=True)


def test_evaluate_uses_known_test_images_and_all_unknown_ones(run_osia, model_directory, manifest):
    outcome = run_osia("evaluate", model_directory, manifest, "--json")
    metrics = json.loads(outcome.out)
    assert metrics["accuracy"] > 0.8 and metrics["auroc"] > 0.6 and metrics["au_oscr"] <= metrics["auroc"]
    assert metrics["false_rejection"] < 0.25 and metrics["score"] == "cls-m"
    assert [metrics["per_class"][name]["images"] for name in ("nearest", "dcgan")] == [13, 56]
    assert metrics["model"] == hashlib.sha256((model_directory / "model.json").read_bytes()).hexdigest()


def test_evaluate_takes_new_unsplit_data_with_classes_absent(run_osia, model_directory, manifest, tmp_path):
    (tmp_path / "Nearest").mkdir()
    for file in [*manifest.parent.glob("nearest/test-*"), manifest.parent / "nearest/train-000.png"]:
        shutil.copy(file, tmp_path / "Nearest")
    outcome = run_osia("evaluate", model_directory, tmp_path, "--json")
    metrics = json.loads(outcome.out)
    assert metrics["images"] == 13 and metrics["auroc"] is None and "Left out 1 image" in outcome.err


def test_attribute_keeps_a_row_for_every_file(run_osia, model_directory, manifest, tmp_path):
    valid_png = (manifest.parent / "nearest/test-000.png").read_bytes()
    files = {
        "valid.png": valid_png,
        "копия": valid_png,
        "empty.png": b"",
        "truncated.png": valid_png[:300],
        "notes.txt": b"hello",
    }
    for name, content in (files | {".DS_Store": b"x", "._valid.png": b"x"}).items():
        (tmp_path / name).write_bytes(content)
    Image.new("RGB", (200, 200), "teal").save(tmp_path / "flat.jpg")
    Image.open(tmp_path / "valid.png").crop((0, 0, 64, 12)).save(tmp_path / "narrow.png")

    for _ in range(2):  # the second run has its previous output among the images
        outcome = run_osia("attribute", model_directory, tmp_path, "--out", tmp_path / "results.csv", "--exact")
    rows = {row["path"].split("/")[-1]: row for row in parse_csv_rows((tmp_path / "results.csv").read_text("utf-8"))}
    assert outcome.status == 0 and "5 of 7 file(s) could not be scored" in outcome.err
    assert rows["valid.png"]["best_guess"] == "nearest" and rows["valid.png"]["score"] == rows["копия"]["score"]
    assert rows["valid.png"]["sha256"] == hashlib.sha256(valid_png).hexdigest()
    assert rows["valid.png"]["osia_version"] == package.__version__
    reasons = {"empty.png": "empty", "truncated.png": "cut off", "notes.txt": "not an image"}
    for name, reason in (reasons | {"flat.jpg": "no texture", "narrow.png": "too small"}).items():
        assert reason in rows[name]["error"] and rows[name]["label"] == rows[name]["best_guess"] == ""


def test_formula_prefixes_are_escaped_in_the_csv(run_osia, model_directory, manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=HYPERLINK(1).png", "@a.png", 'a;=1,"b".png']
    for name in names:
        shutil.copy(manifest.parent / "nearest/test-000.png", name)
    paths = [row["path"] for row in parse_csv_rows(run_osia("attribute", model_directory, *names).out)]
    assert paths == ["'=HYPERLINK(1).png", "'@a.png", names[2]]


def test_calibrate_changes_the_threshold_and_not_the_scores(run_osia, model_directory, manifest, tmp_path):
    directory, images = shutil.copytree(model_directory, tmp_path / "model"), manifest.parent / "nearest"
    before = pd.read_csv(io.StringIO(run_osia("attribute", directory, images, "--exact").out))
    metadata = (directory / "model.json").read_bytes()
    run_osia("calibrate", directory, manifest, "--false-rejection", 0.01).assert_error("at least 99", "there are 39")
    assert (directory / "model.json").read_bytes() == metadata

    assert run_osia("calibrate", directory, manifest, "--false-rejection", 0.5).status == 0
    after = pd.read_csv(io.StringIO(run_osia("attribute", directory, images, "--exact").out))
    assert after["score"].equals(before["score"]) and after["p_value"].equals(before["p_value"])
    assert list(after["label"] == "unknown") == list(after["p_value"] <= 0.5)
    assert (after["label"] != before["label"]).any() and after["model"][0] != before["model"][0]


def test_calibration_needs_every_class_and_takes_added_images(run_osia, manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("nearest", "dcgan"):
        shutil.copytree(manifest.parent / name, name)
    train = "train", ".", "--preset", "smoke", "--epochs", 1, "--out", "model", "--overwrite"
    assert run_osia(*train).status == run_osia(*train).status == 0  # the model's directory is no class

    shutil.copytree(manifest.parent / "shuffle", ".elsewhere/nearest")
    run_osia("calibrate", "model", ".elsewhere").assert_error("No validation images of dcgan")
    shutil.copytree(".elsewhere/nearest", "nearest/more")
    assert "on 104 images" in run_osia("calibrate", "model", ".", "--false-rejection", 0.01).out

    monkeypatch.chdir("model")
    run_osia("calibrate", ".", "..").assert_error("working directory")


def test_another_rate_keeps_the_models_hash_and_is_recorded(run_osia, model_directory, manifest, tmp_path):
    attribute = "attribute", model_directory, manifest.parent / "nearest/test-000.png", "--false-rejection"
    [row] = parse_csv_rows(run_osia(*attribute, 0.2).out)
    assert row["model"] == hashlib.sha256((model_directory / "model.json").read_bytes()).hexdigest()
    assert row["false_rejection"] == "0.2"
    run_osia(*attribute, 0.001, "--out", tmp_path / "results.csv").assert_error("at least 999")
    assert not list(tmp_path.iterdir())


def test_fixed_epochs_save_an_underfit_model_that_warns_at_every_use(run_osia, manifest, tmp_path):
    directory, image = tmp_path / "model", manifest.parent / "nearest/test-000.png"
    train = "train", manifest, "--known", "nearest,dcgan", "--method", "bosc", "--epochs", 1, "--out", directory
    outcomes = [
        run_osia(*train, "--preset", "smoke"),
        run_osia("attribute", directory, image),
        run_osia("evaluate", directory, manifest, "--json"),
        run_osia("calibrate", directory, manifest),
    ]
    assert all(outcome.status == 0 and "Do not rely on this model" in outcome.err for outcome in outcomes)
    assert "not learnt" in parse_csv_rows(outcomes[1].out)[0]["warning"]
    assert json.loads(outcomes[2].out)["score"] == "cls-m"
    run_osia(*train).assert_error("already exists", "--overwrite")
    assert list(tmp_path.iterdir()) == [directory]


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (["--known", "nearest,nope"], "'nope'"),
        (["--known", "nearest"], "at least 2 classes"),
        (["--method", "svm"], "bosc"),
        (["--preset", "quick"], "smoke"),
        (["--false-rejection", "5"], "between 0 and 1"),
        (["--false-rejection", "nan"], "between 0 and 1"),
        (["--false-rejection", "0.001"], "at least 999"),
        (["--epochs", "0"], "1 or more"),
        (["--batch-size", "33", "--micro-batch", "2"], "too small"),
        (["--seed", "-1"], "seed"),
        (["--method", "baseline", "--score", "cls-m"], "no score"),
        (["--method", "bosc", "--triggers", "nowhere"], "nowhere"),
        (["--backbone", "resnet19"], "resnet19"),
    ],
)
def test_invalid_training_options(run_osia, manifest, tmp_path, options, expected_text):
    run_osia("train", manifest, "--known", "nearest,dcgan", "--out", tmp_path / "model", *options).assert_error(
        expected_text
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("contents", [[], [b""], [b"not an image"] * 5])
def test_an_empty_class_is_named_in_the_error(run_osia, manifest, tmp_path, contents):
    for name in ("nearest", "dcgan"):
        shutil.copytree(manifest.parent / name, tmp_path / "data" / name)
    (tmp_path / "data/empty_class").mkdir()
    for index, content in enumerate(contents):
        (tmp_path / f"data/empty_class/{index}.png").write_bytes(content)
    run_osia("train", tmp_path / "data", "--preset", "smoke", "--out", tmp_path / "model").assert_error("empty_class")


def test_invalid_paths(run_osia, model_directory, manifest, tmp_path):
    run_osia("train", tmp_path / "nowhere", "--out", tmp_path / "model").assert_error("nowhere")
    run_osia("attribute", model_directory, tmp_path / "nowhere", "--out", tmp_path / "r.csv").assert_error("nowhere")
    run_osia("attribute", model_directory, tmp_path, "--out", tmp_path / "r.csv").assert_error("No images")
    run_osia("evaluate", tmp_path, manifest).assert_error("not an osia model")
    assert not list(tmp_path.iterdir())


def make_metadata_edit(change):
    def apply_edit(directory):
        metadata = json.loads((directory / "model.json").read_text())
        change(metadata)
        (directory / "model.json").write_text(json.dumps(metadata))

    return apply_edit


@pytest.mark.parametrize(
    ("corrupt_model", "expected_text"),
    [
        (lambda directory: (directory / "model.json").write_text('{"format_'), "not valid JSON"),
        (lambda directory: (directory / "model.json").write_text("[]"), "damaged"),
        (lambda directory: (directory / "triggers.safetensors").unlink(), "triggers.safetensors"),
        (lambda directory: np.save(open(directory / "weights.safetensors", "wb"), 1), "weights.safetensors"),  # noqa: SIM115
        (make_metadata_edit(lambda model: model.pop("calibration")), "lacks 'calibration'"),
        (make_metadata_edit(lambda model: model["classes"].pop()), "damaged"),
        (make_metadata_edit(lambda model: model["calibration"]["exact"]["scores"].pop()), "calibration"),
        (make_metadata_edit(lambda model: model["sha256"].pop("features.safetensors")), "damaged"),
        (make_metadata_edit(lambda model: model["preprocessing"].update(patches=0)), "damaged"),
        (make_metadata_edit(lambda model: model["check"].update(clean=None)), "damaged"),
        (make_metadata_edit(lambda model: model["preset"].update(backbone="hf-hub:some/thing")), "No backbone"),
        (make_metadata_edit(lambda model: model["screen"].update(later=[[0, 1]])), "screen"),
        (make_metadata_edit(lambda model: model.update(method="mine")), "needs a method that is not defined"),
        (make_metadata_edit(lambda model: model.update(format_version=99)), "version 99"),
    ],
)
def test_a_corrupt_model_gives_a_one_line_error(
    run_osia, model_directory, manifest, tmp_path, corrupt_model, expected_text
):
    corrupt_model(shutil.copytree(model_directory, tmp_path / "model"))
    outcome = run_osia("evaluate", tmp_path / "model", manifest)
    outcome.assert_error(expected_text)
    assert len(outcome.err.splitlines()) == 1


def test_audit_prints_json(run_osia, manifest):
    assert json.loads(run_osia("audit", manifest, "--json").out)["findings"] == []


def test_every_command_that_takes_data_takes_a_label_column(run_osia, manifest, tmp_path):
    table = pd.read_csv(manifest).query("label in ['nearest', 'dcgan', 'shuffle']")
    table.assign(generator_name=table["label"], label="fake").to_csv(tmp_path / "list.csv", index=False)
    data = tmp_path / "list.csv", "--root", manifest.parent, "--label-column", "generator_name"
    model, options = tmp_path / "model", ("--known", "nearest,dcgan", "--preset", "smoke", "--epochs", 1)
    assert "Classes: nearest, dcgan" in run_osia("train", *data, *options, "--out", model).out
    assert set(json.loads(run_osia("evaluate", model, *data, "--json").out)["per_class"]) == set(table["label"])
    assert "shuffle" in run_osia("audit", *data).out and run_osia("calibrate", model, *data).status == 0
    new_class = "new", manifest.parent / "shuffle", "--out", tmp_path / "larger"
    assert "Classes: nearest, dcgan, new" in run_osia("add-class", model, *data, *new_class).out


def test_train_takes_a_local_weights_file(run_osia, manifest, tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, tmp_path / "weights.safetensors")
    options = "--known", "nearest,dcgan", "--method", "baseline", "--preset", "smoke", "--epochs", 1
    command = "train", manifest, *options, "--backbone", "test_resnet", "--out", tmp_path / "model", "--weights"
    run_osia(*command, tmp_path / "missing.safetensors").assert_error("missing.safetensors")
    assert run_osia(*command, tmp_path / "weights.safetensors").status == 0
    trained = next(
        tensor for tensor in package.Attributor.load(tmp_path / "model").network_.parameters() if tensor.ndim == 4
    )
    assert (trained - weights["conv1.0.weight"]).abs().max() < 0.05


def test_commands_that_run_networks_configure_the_allocator(run_osia, model_directory, manifest, tmp_path, monkeypatch):
    monkeypatch.setattr("osia.devices.configure_malloc", configure_malloc := Mock())
    run_osia("audit", tmp_path)
    assert configure_malloc.call_count == 0
    run_osia("attribute", model_directory, manifest.parent / "nearest/test-000.png")
    assert configure_malloc.call_count == 1
