"""Lists, notes and reports among the images are not failed images."""

from pathlib import Path

import pytest
from PIL import Image

from osia import load_dataset
from osia.datasets.sources import list_images

METADATA = {
    "manifest.csv": "path,label\ncat.png,flux\n",
    "results.backup-1.csv": "path,label,p_value\ncat.png,flux,0.5\n",
    "prompts.tsv": "cat\ta cat\n",
    "metadata.jsonl": "{}",
    "README": "Images",
    "report.html": "<html>",
    "cat.txt": "a cat",
    "cat.png.xmp": "<xmp>",
    "train.txt": "./cat.png\t0\n",
}
EXPECTED = ["broken.png", "cat.png", "download.json", "no extension"]


@pytest.fixture
def inbox(tmp_path):
    directory = tmp_path / "inbox"
    directory.mkdir()
    for name, text in (METADATA | {"broken.png": "<html>", "no extension": ""}).items():
        (directory / name).write_text(text)
    for name in ("cat.png", "download.json"):
        Image.new("RGB", (8, 8)).save(directory / name, "PNG")
    return directory


def test_a_directory_and_its_glob_list_each_image_once(inbox):
    for images in (inbox, sorted(inbox.iterdir()), [inbox / "manifest.csv", inbox]):
        assert [Path(image.name).name for image in list_images(images)] == EXPECTED


def test_a_class_directory_has_the_same_images(inbox):
    for data in (inbox.parent, sorted(inbox.iterdir())):
        assert [source.name for source in load_dataset(data)["source"]] == EXPECTED


def test_a_named_file_that_is_skipped_gets_a_warning(inbox, caplog):
    assert len(list_images([inbox / "cat.png", inbox / "prompts.tsv"])) == 1
    assert [record.levelname for record in caplog.records if "prompts.tsv" in record.message] == ["WARNING"]


@pytest.mark.parametrize(
    "file_names", [["model.json", "weights.safetensors"], ["scanner.json", "network.safetensors", "real.safetensors"]]
)
def test_saved_model_or_scanner_directory_is_skipped(inbox, file_names):
    saved_directory = inbox.parent / "saved"
    saved_directory.mkdir()
    for name in file_names:
        (saved_directory / name).touch()
    assert [Path(image.name).name for image in list_images(inbox.parent)] == EXPECTED
    assert set(load_dataset(inbox.parent)["label"]) == {"inbox"}

    (saved_directory / file_names[0]).unlink()
    assert set(load_dataset(inbox.parent)["label"]) == {"inbox", "saved"}
