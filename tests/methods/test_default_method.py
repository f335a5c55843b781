"""The default method at the standard preset, on crops of photographs that carry a periodic pattern."""

import json
import re
import shutil
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from osia import Attributor, OsiaError, SubsetScanner
from osia.datasets.sources import list_images
from osia.methods.moments.phases import compute_batch_moments
from osia.methods.post_hoc import POST_HOC_SCORES
from osia.reporting.results_file import write_results
from osia.results import read_results
from osia.zoo.photos import load_photographs

CLASSES = ["a", "b", "c"]
PERIODS = {"a": 8, "b": 8, "c": 4, "d": 8, "e": 4}  # in pixels, by generator
IMAGE_SIZE = 192
IMAGE_COUNT = 30  # per class
CALIBRATION_COUNT = 72  # all images but the test split, a fifth
TEST_SEED = 1


def generate_images(generator, count, seed=0, amplitude=3):
    "Return `count` random crops of photographs, with noise and the pattern of `generator` at `amplitude` levels."
    period, photographs = PERIODS[generator], load_photographs()
    pattern = np.random.default_rng(ord(generator)).normal(size=(period, period, 1))
    pattern = amplitude * np.tile(pattern - pattern.mean(), (IMAGE_SIZE // period, IMAGE_SIZE // period, 1))
    rng, images = np.random.default_rng([ord(generator), seed]), []
    for index in rng.integers(len(photographs), size=count):
        top, left = rng.integers(np.array(photographs[index].shape[:2]) - IMAGE_SIZE)
        crop = photographs[index][top : top + IMAGE_SIZE, left : left + IMAGE_SIZE]
        pixels = 20 + 0.85 * crop + pattern + rng.normal(size=pattern.shape)
        images.append(Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)))
    return images


def save_images(images, directory, suffixes=("png",)):
    "Save `images` in `directory` with each of `suffixes` in turn, lossy formats at quality 90."
    directory.mkdir(parents=True)
    for index, image in enumerate(images):
        image.save(directory / f"{directory.name}{index}.{suffixes[index % len(suffixes)]}", quality=90)
    return directory


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    for name in CLASSES:
        save_images(generate_images(name, IMAGE_COUNT), directory / name)
    return directory


@pytest.fixture(scope="module")
def default_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("default") / "model"


@pytest.fixture(scope="module", autouse=True)
def model(data_directory, default_directory):
    "The model that is saved in `default_directory`. Load that to get a copy to change."
    return Attributor().fit(data_directory, out=default_directory)


@pytest.fixture(scope="module")
def test_images():
    "Six new images of each class, in the order of `CLASSES`."
    return [image for name in CLASSES for image in generate_images(name, 6, TEST_SEED)]


def compute_accuracy(table):
    "Return the fraction of the predictions for `test_images` that have the true label."
    return (table["label"] == np.repeat(CLASSES, 6)).mean()


def test_the_default_has_no_network_and_imports_neither_fastai_nor_the_zoo(model, data_directory, default_directory):
    assert model.model_.network is None and not (default_directory / "weights.safetensors").exists()
    assert json.loads((default_directory / "model.json").read_text())["format_version"] == 3
    program = (
        "import sys, osia; data = sys.argv[1];"
        "osia.Attributor().fit(data, 'a,b').predict(data + '/c/c0.png');"
        "print([name for name in sys.modules if name.startswith(('fastai', 'osia.zoo'))])"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, data_directory], capture_output=True, text=True, timeout=120
    )
    assert result.stdout.strip() == "[]", result.stderr


def test_discovery_without_a_group_imports_neither_numba_nor_scipy_stats(data_directory, default_directory):
    program = (
        "import sys, osia; discovery = osia.Attributor.load(sys.argv[1]).discover(sys.argv[2]);"
        "print(discovery.groups, {'numba', 'scipy.stats'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", program, default_directory, data_directory / "a"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout.strip() == "[] set()", result.stderr


def test_a_loaded_model_gives_identical_rows(model, default_directory, test_images):
    table = model.predict(test_images)
    pd.testing.assert_frame_equal(Attributor.load(default_directory).predict(test_images), table, check_exact=True)
    assert compute_accuracy(table) >= 0.8 and (table["runner_up"] != table["best_guess"]).all()
    assert set(table["evidence"]) <= {"strong", "moderate", "weak"} and (table["processing"] == "").mean() >= 0.8


def test_twenty_images_per_class_in_mixed_formats_give_a_usable_model(test_images, tmp_path):
    for name, suffixes in zip(CLASSES, [("png", "jpg"), ("jpg",), ("png", "webp", "jpg")], strict=True):
        save_images(generate_images(name, 20), tmp_path / name, suffixes)
    model = Attributor().fit(tmp_path)
    assert model.model_.network is None and model.view_.compression is None
    assert model.model_.training["images"] == dict.fromkeys(CLASSES, 16)  # all but the test split
    assert compute_accuracy(model.predict(test_images)) >= 0.8


def test_formats_alone_do_not_separate_two_classes(tmp_path):
    for seed, suffix in enumerate(["png", "jpg"]):
        save_images(generate_images("a", 25, seed, amplitude=0), tmp_path / suffix, [suffix])
    with pytest.raises(OsiaError, match="In cross-validation"):
        Attributor().fit(tmp_path)


def test_an_image_in_the_format_of_another_class_does_not_get_that_label(tmp_path):
    for name, training_suffix, test_suffix in [("a", "png", "jpg"), ("b", "jpg", "png")]:
        save_images(generate_images(name, 20, amplitude=1), tmp_path / "data" / name, [training_suffix])
        save_images(generate_images(name, 8, TEST_SEED, amplitude=1), tmp_path / "swapped" / name, [test_suffix])
    table = Attributor().fit(tmp_path / "data").predict(tmp_path / "swapped")
    assert set(table["label"][:8]) - {"unknown"} == {"a"} and set(table["label"][8:]) - {"unknown"} == {"b"}


@pytest.mark.parametrize(
    ("process", "expected"),
    [
        pytest.param(lambda image: image.crop((3, 5, IMAGE_SIZE, IMAGE_SIZE)), "cropped", id="crop"),
        pytest.param(ImageOps.mirror, "mirrored", id="mirror"),
        pytest.param(lambda image: ImageOps.expand(image, 21, "white"), "inside a border or page", id="border"),
        pytest.param(lambda image: image.resize((240, 240), Image.Resampling.LANCZOS), "resized by 1.25", id="resize"),
    ],
)
def test_a_processed_image_gets_its_label_and_its_processing(model, test_images, process, expected):
    table = model.predict(list(map(process, test_images)))
    assert compute_accuracy(table) >= 0.7 and set(table["label"]) - set(CLASSES) <= {"unknown"}
    assert table["processing"].str.contains(expected, regex=False).mean() >= 0.7, table["processing"].value_counts()


def test_flat_images_and_charts_get_no_class(model, tmp_path):
    rng = np.random.default_rng(0)
    for kind in ("plot", "bar", "scatter", "step"):
        figure = Figure(figsize=(4, 3))
        getattr(figure.subplots(), kind)(np.arange(12), rng.uniform(size=12))
        for suffix in ("png", "jpg"):
            figure.savefig(tmp_path / f"{kind}.{suffix}")
    assert model.predict(tmp_path)["label"].tolist() == ["unknown"] * 8
    flat = model.predict([Image.new("RGB", (256, 256), "teal"), Image.linear_gradient("L")])
    assert flat["label"].isna().all() and flat["error"].str.contains("no texture").all()


def test_calibrating_on_the_training_data_reuses_the_cross_fitted_scores(model, default_directory, data_directory):
    recalibrated = Attributor.load(default_directory).calibrate(data_directory, false_rejection=0.2)
    expected, actual = (each.model_.calibration["exact"] for each in (model, recalibrated))
    assert sorted(actual.scores) == sorted(expected.scores) and len(actual.scores) == CALIBRATION_COUNT
    assert len(set(actual.groups)) == len(set(expected.groups))
    p_values = actual.compute_pvalues(actual.scores, actual.predicted_classes, recalibrated.false_rejection)
    assert (p_values <= recalibrated.false_rejection).mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("score", POST_HOC_SCORES)
def test_a_post_hoc_score_is_calibrated_on_images_outside_its_background(
    default_directory, data_directory, test_images, score, tmp_path
):
    Attributor.load(default_directory).calibrate(data_directory, 0.1, score=score).save(tmp_path / "model")
    loaded = Attributor.load(tmp_path / "model")
    arrays = loaded.model_.stored_arrays
    assert loaded.model_.score == score and not np.isin(arrays["calibration_hashes"], arrays["background_hashes"]).any()
    assert compute_accuracy(loaded.predict(test_images)) >= 0.7


def test_two_classes_are_added_without_data_and_saved(model, test_images, tmp_path):
    model.add_class("d", generate_images("d", 20), out=tmp_path / "first")
    extended = Attributor.load(tmp_path / "first").add_class("e", generate_images("e", 20), out=tmp_path / "second")
    assert extended.classes_ == [*CLASSES, "d", "e"] and model.classes_ == CLASSES
    assert compute_accuracy(extended.predict(test_images)) >= 0.8
    for name in "de":
        images = generate_images(name, 8, TEST_SEED)
        table = Attributor.load(tmp_path / "second").predict(images)
        pd.testing.assert_frame_equal(table, extended.predict(images), check_exact=True)
        assert (table["label"] == name).mean() >= 0.7


def test_a_class_without_a_fingerprint_is_not_added(model, tmp_path):
    with pytest.raises(OsiaError, match="images of 'plain' are told apart"):
        model.add_class("plain", generate_images("d", 20, amplitude=0), out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_new_images_without_a_signal_count_as_errors_in_the_check(model, monkeypatch):
    has_signal = cycle([True, True, True, False])
    monkeypatch.setattr(type(model.model_.method), "has_signal", lambda self, response: next(has_signal))
    extended = model.add_class("d", generate_images("d", 20))
    assert extended.check_.clean == pytest.approx((len(CLASSES) * model.check_.clean + 0.75) / (len(CLASSES) + 1))


def test_adding_a_class_to_a_released_model_needs_data(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "saved" / "release-0.3.1" / "moments.tar.xz", tmp_path)
    with pytest.raises(OsiaError, match=r"after 0\.3\.1.*as DATA"):
        Attributor.load(tmp_path / "moments").add_class("d", generate_images("d", 10))


@pytest.mark.parametrize(
    ("arguments", "name", "is_retrained"),
    [
        ("new d", "new", False),
        ("d d", "d", False),
        ("d d/d0.png d", "d", False),
        ("d groups.csv --group 1", "d", False),
        ("data d d", "d", True),
        ("data new --group 1 groups.csv", "new", True),
    ],
)
def test_the_add_class_command_takes_data_optionally(
    run_osia, default_directory, data_directory, tmp_path, monkeypatch, arguments, name, is_retrained
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data_directory, "data")
    files = save_images(generate_images("d", 12), Path("d")).iterdir()
    pd.DataFrame({"path": files, "group": 1}).to_csv("groups.csv", index=False)
    result = run_osia("add-class", default_directory, *arguments.split(), "--out", "model")
    assert result.status == 0 and ("by retraining on data" in result.err) == is_retrained, result.err
    assert Attributor.load("model").classes_ == [*CLASSES, name]


def test_the_add_class_command_rejects_ambiguous_arguments(
    run_osia, default_directory, data_directory, tmp_path, monkeypatch
):
    def add_class(*arguments):
        return run_osia("add-class", default_directory, *arguments, "--out", "model")

    monkeypatch.chdir(tmp_path)
    shutil.copytree(data_directory, "part", ignore=shutil.ignore_patterns("c"))
    save_images(generate_images("d", 1), Path("d"))
    add_class("part", "d", "d").assert_error("'part' is DATA or NAME", "class 'c'")
    add_class("d/d0.png", "d").assert_error("DATA or NAME", "not a data set")
    add_class(data_directory, "d").assert_error("IMAGES is missing")
    add_class("missing", "new", "d").assert_error("'missing' as DATA", "'new' as IMAGES")
    assert not Path("model").exists()


def test_a_row_does_not_depend_on_the_other_images(model, test_images):
    images = [*test_images[::4], ImageOps.mirror(test_images[0]), *generate_images("d", 2)]
    expected = model.predict(images).drop(columns="path")
    for table in (model.predict(images[::-1])[::-1], pd.concat([model.predict([image]) for image in images])):
        pd.testing.assert_frame_equal(table.drop(columns="path").reset_index(drop=True), expected, check_exact=True)


def test_fitting_and_prediction_measure_on_the_offload_device(model, data_directory, test_images, monkeypatch):
    expected, device = model.predict(test_images), torch.device("cpu", 0)  # differs from `HOST`
    for module in ("attribution.inference", "attribution.cross_fitting", "methods.moments.fitting"):
        monkeypatch.setattr(f"osia.{module}.choose_offload_device", lambda image_count: device)
    spy = Mock(wraps=compute_batch_moments)
    monkeypatch.setattr("osia.methods.moments.phases.compute_batch_moments", spy)
    pd.testing.assert_frame_equal(Attributor().fit(data_directory).predict(test_images), expected, atol=0.02)
    assert {call.args[1] for call in spy.call_args_list} == {device}


def test_the_default_dtype_and_an_outer_autocast_change_nothing(data_directory, test_images):
    def compute_tables():
        model = Attributor().fit(data_directory, "a,b")
        extended = model.add_class("c", data_directory / "c")
        images = [*test_images[::4], ImageOps.mirror(test_images[0]).resize((240, 240))]
        return pd.concat([model.predict(images), extended.predict(images)])

    expected = compute_tables()
    with torch.autocast("cpu", torch.bfloat16):
        pd.testing.assert_frame_equal(compute_tables(), expected, check_exact=True)
    torch.set_default_dtype(torch.float64)
    try:
        pd.testing.assert_frame_equal(compute_tables(), expected, check_exact=True)
    finally:
        torch.set_default_dtype(torch.float32)


def test_scanning_with_a_model_without_a_network_says_how_to_get_one(
    run_osia, model, default_directory, data_directory
):
    result = run_osia("scan", data_directory, data_directory / "a", "--network", default_directory)
    result.assert_error("no network", "--epochs")
    with pytest.raises(OsiaError, match=r"no network.*epochs="):
        SubsetScanner(model).fit(data_directory)


def test_the_nodes_of_a_discovered_group_hold_for_new_images(model, test_images):
    [group] = model.discover([*test_images, *generate_images("d", 25)]).groups
    assert len(group.rows) >= 15 and (group.rows >= len(test_images)).mean() >= 0.9 and len(group.nodes) >= 50

    def compute_agreement(images):
        results = model.model_.run_inference(list_images(images))
        return np.mean([result.response.features.numpy()[group.nodes] == group.signs for result in results])

    assert compute_agreement(generate_images("d", 6, TEST_SEED)) > compute_agreement(test_images) + 0.3


def test_a_resumed_results_file_has_the_columns_of_predict(model, test_images, tmp_path, monkeypatch, caplog):
    images = save_images([ImageOps.mirror(test_images[0]), *test_images[1:4]], tmp_path / "images")
    (images / "images9.png").touch()
    refs, compute_rows = list_images(images), model.rows

    def interrupt_rows(refs, exact):
        yield from compute_rows(refs[:2], exact)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model, "rows", interrupt_rows)
        write_results(model, refs, tmp_path / "results.csv")
    write_results(model, refs, tmp_path / "results.csv")
    assert "Resuming after 2 image(s)" in caplog.text
    columns = ["runner_up", "evidence", "processing"]
    actual, expected = (
        table[columns].fillna("missing") for table in (read_results(tmp_path / "results.csv"), model.predict(images))
    )
    assert actual.to_dict("list") == expected.to_dict("list")
    assert "mirrored" in actual["processing"][0] and actual["processing"][1:].tolist() == ["", "", "", "missing"]


def list_tile_classes(html):
    return re.findall(r'<div class="[^"]*" title="([^"]*)"', html)


def test_the_report_explains_a_result_and_maps_its_tiles(model, test_images):
    images = [ImageOps.expand(ImageOps.mirror(test_images[0]), 40, "white")]
    [row] = model.predict(images).itertuples()
    assert "border" in row.processing and "mirrored" in row.processing
    html = model.report(images).html
    assert f"(cross-fitting). The rate rests on {CALIBRATION_COUNT} groups" in html and row.processing in html
    assert set(list_tile_classes(html)) - {"no evidence"} == {"a"} and "collage" not in html


def test_the_report_maps_a_collage_of_two_grid_phases(model):
    first, second = (np.array(generate_images(name, 1, TEST_SEED)[0]) for name in "ab")
    html = model.report([np.hstack([first[:184], second[3:187, 5:], np.full((184, 5, 3), 255, np.uint8)])]).html
    left, *_, right = list_tile_classes(html)
    assert (left, right) == ("a", "b") and "collage" in html
