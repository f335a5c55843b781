"""Non-ASCII paths under a locale whose encoding is ASCII."""

import os
import subprocess
import sys

import pytest
from PIL import Image

from osia import load_dataset

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems always use UTF-8 for file names")

SCRIPT = """
from pathlib import Path
from osia.datasets.load import load_dataset
from osia.datasets.sources import list_images
from osia.datasets.splits import inspect_images
from osia.errors import OsiaError

for function, data in [
    (load_dataset, "data"),
    (load_dataset, list(Path("data").iterdir())),
    (load_dataset, "list.csv"),
    (list_images, ["data", "list.csv"]),
]:
    try:
        function(data)
    except OsiaError as error:
        print(ascii(str(error)))
print(len(list_images("data")), inspect_images(load_dataset(["data/flux"]))["format"].tolist())
"""


def test_ascii_locale_gives_a_clear_error_for_class_names_and_manifest_paths(tmp_path):
    for label in ("é", "flux"):
        (tmp_path / "data" / label).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(tmp_path / "data" / label / "画像.png")
    (tmp_path / "list.csv").write_text("path,label\ndata/é/画像.png,a\n", encoding="utf-8")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    *errors, counts = process.stdout.splitlines()
    assert ["encoding (ascii). Set PYTHONUTF8=1" in error for error in errors] == [True] * 4
    assert counts == "2 ['PNG']"


def test_class_directory_name_with_invalid_utf8_is_escaped(tmp_path):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    directory.mkdir()
    (directory / "1.png").touch()
    for data in (tmp_path, [directory]):
        assert load_dataset(data)["label"].tolist() == [r"caf\udce9"]
