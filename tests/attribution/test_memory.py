"""An out-of-memory error affects only one image's row, and the library does not configure the allocator."""

import shutil
from unittest.mock import Mock

import pytest
import torch
from PIL import Image, ImageFile

from osia import Attributor
from osia.audit import audit
from osia.images.decoding import OUT_OF_MEMORY_MESSAGE
from osia.presets import get_preset
from osia.results import read_results

LARGE_SIZE = 200, 100


@pytest.fixture
def image_directory(manifest, tmp_path, monkeypatch):
    "Three images, of which the second cannot be decoded for lack of memory."
    directory = tmp_path / "images"
    directory.mkdir()
    for name in ("a.png", "c.png"):
        shutil.copy(manifest.parent / "nearest/test-000.png", directory / name)
    Image.effect_noise(LARGE_SIZE, 50).save(directory / "b.png")
    load = ImageFile.ImageFile.load

    def load_if_small(image):
        if image.size == LARGE_SIZE:
            raise MemoryError
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", load_if_small)
    return directory


def test_attribute_keeps_the_other_rows_and_the_report(run_osia, model_directory, image_directory, tmp_path):
    outputs = "--out", tmp_path / "results.csv", "--report", tmp_path / "report.html"
    assert run_osia("attribute", model_directory, image_directory, *outputs).status == 0
    table = read_results(tmp_path / "results.csv").fillna({"error": "", "best_guess": ""})
    assert table["error"].tolist() == ["", OUT_OF_MEMORY_MESSAGE, ""]
    assert table["best_guess"].tolist() == ["nearest", "", "nearest"]
    assert OUT_OF_MEMORY_MESSAGE in (tmp_path / "report.html").read_text("utf-8")


def test_the_audit_names_the_image_and_the_cause(image_directory):
    assert f"b.png: {OUT_OF_MEMORY_MESSAGE}" in str(audit(image_directory))


@pytest.mark.parametrize("error", [MemoryError(), torch.OutOfMemoryError("CUDA out of memory.")])
def test_a_command_reports_other_allocation_failures_in_one_line(
    run_osia, error, model_directory, manifest, monkeypatch
):
    monkeypatch.setattr(Attributor, "evaluate", Mock(side_effect=error))
    run_osia("evaluate", model_directory, manifest).assert_error("out of memory")


@pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning")
def test_training_and_prediction_do_not_call_mallopt(manifest, monkeypatch):
    monkeypatch.setattr("osia.devices.ctypes", ctypes := Mock())
    model = Attributor("baseline", get_preset("smoke", steps=2)).fit(manifest, "nearest,dcgan")
    assert model.predict(manifest.parent / "dcgan/test-000.png")["score"].notna().all()
    assert not ctypes.CDLL.called
