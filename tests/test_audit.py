"""The audit detects each shortcut, and reports none in unbiased data."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from osia.audit import audit
from osia.images.compression import Compression, get_jpeg_tables

PNG = {"format": "PNG"}


def make_jpeg_options(quality, subsampling="4:2:0"):
    return {"format": "JPEG", "quality": quality, "subsampling": subsampling}


def write_images(directory, count=12, size=lambda index: (16, 16), **options):
    "Write `count` noise images, seeded by the name of `directory`."
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(f"{directory.parent.name[:4]}/{directory.name}".encode()))
    for index in range(count):
        Image.fromarray(rng.integers(0, 256, (*size(index), 3), dtype=np.uint8)).save(directory / str(index), **options)


def get_finding_kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.mark.parametrize(
    "first, second, expected_kinds, step, trace_remains",
    [
        (PNG, PNG, [], None, False),
        (make_jpeg_options(85), make_jpeg_options(85), [], None, False),
        (PNG, {"format": "BMP"}, ["format"], None, False),
        (PNG, {"format": "WEBP", "lossless": True}, ["format"], None, False),
        (
            PNG,
            make_jpeg_options(90),
            ["format", "quantization", "subsampling"],
            Compression(get_jpeg_tables(90)),
            False,
        ),
        (
            make_jpeg_options(80, "4:4:4"),
            make_jpeg_options(80),
            ["subsampling"],
            Compression(get_jpeg_tables(80)),
            False,
        ),
        (
            make_jpeg_options(95),
            make_jpeg_options(90),
            ["quantization"],
            Compression(3 * np.array(get_jpeg_tables(90))),
            True,
        ),
        (PNG, {"format": "WEBP"}, ["format"], Compression(3 * np.array(get_jpeg_tables(75))), True),
    ],
)
def test_encoding_differences_are_reported(tmp_path, first, second, expected_kinds, step, trace_remains):
    write_images(tmp_path / "a", **first)
    write_images(tmp_path / "b", **second)
    result = audit(tmp_path)
    assert (get_finding_kinds(result), result.trace_remains) == (expected_kinds, trace_remains)
    assert {kind for kind, accuracy in result.accuracy.items() if accuracy > 0.5} == set(expected_kinds)
    assert ("is sound" in str(result)) == (not expected_kinds)
    stored = json.loads(json.dumps(result.to_dict()))["compression"]
    assert (stored and Compression(**stored)) == step


def test_shortcut_to_one_of_ten_classes_is_reported(tmp_path):
    for label in "abcdefghij":
        write_images(tmp_path / label, **(make_jpeg_options(75) if label == "g" else PNG))
    assert [finding.classes for finding in audit(tmp_path).findings] == [("g",)] * 3


def test_shortcut_is_detected_with_three_images_per_class(tmp_path):
    write_images(tmp_path / "a", count=3, **PNG)
    write_images(tmp_path / "b", count=3, **make_jpeg_options(75))
    assert audit(tmp_path).compression == Compression(get_jpeg_tables(75))


def test_distinct_sizes_are_a_shortcut_without_compression_step(tmp_path):
    write_images(tmp_path / "a", size=lambda index: (16 + index, 16), **PNG)
    write_images(tmp_path / "b", size=lambda index: (40, 40 + index), **PNG)
    result = audit(tmp_path)
    assert (get_finding_kinds(result), result.compression) == (["size"], None)
    assert result.accuracy["size"] > 0.8


def test_random_encodings_have_a_low_false_positive_rate():
    def make_mixed_table(seed):
        rng = np.random.default_rng(seed)
        qualities = rng.choice([0, 75, 90], 120)
        tables = {0: None, 75: get_jpeg_tables(75), 90: get_jpeg_tables(90)}
        columns = {
            "label": rng.choice(list("abc"), 120, p=[0.6, 0.3, 0.1]),
            "pixel_hash": np.arange(120).astype(str),
            "width": rng.integers(200, 220, 120),
            "format": np.where(qualities, "JPEG", "PNG"),
            "quantization": [tables[quality] for quality in qualities],
            "subsampling": np.where(qualities, "4:2:0", ""),
            "lossy": qualities > 0,
        }
        return pd.DataFrame(columns).assign(height=200, path="", split="", group="", error="")

    assert sum(bool(audit(make_mixed_table(seed)).findings) for seed in range(30)) <= 2


def test_duplicates_and_unreadable_files_are_listed(tmp_path):
    for directory in ("train/a", "train/b", "test/a", "test/b"):
        write_images(tmp_path / directory, **PNG)
    Image.open(tmp_path / "train/a/0").save(tmp_path / "test/a/copy.bmp")  # other bytes, the same pixels
    Image.open(tmp_path / "train/a/1").save(tmp_path / "train/b/copy.png")
    (tmp_path / "train/a/empty.png").touch()
    (tmp_path / "test/b/empty.png").touch()
    result = audit(tmp_path)
    files = {finding.kind: {file.removeprefix(f"{tmp_path}/") for file in finding.files} for finding in result.findings}
    assert files == {
        "duplicates_across_splits": {"train/a/0", "test/a/copy.bmp"},
        "duplicates_across_classes": {"train/a/1", "train/b/copy.png"},
        "unreadable": {"train/a/empty.png: the file is empty", "test/b/empty.png: the file is empty"},
    }
    assert (result.images, result.per_class) == (52, {"a": 25, "b": 25})
    assert str(result).count("Remedy:") == 3


def test_a_group_in_two_splits_is_reported(tmp_path):
    write_images(tmp_path, count=2, **PNG)
    (tmp_path / "manifest.csv").write_text("path,label,split,group\n0,a,train,cat\n1,b,test,cat\n")
    assert get_finding_kinds(audit(tmp_path)) == ["groups_across_splits"]


def test_shortcut_check_requires_two_readable_classes(tmp_path):
    write_images(tmp_path / "a", count=1, **PNG)
    assert "requires two classes" in str(audit(tmp_path)) and "sound" not in str(audit(tmp_path))
    (tmp_path / "a/0").write_text("<html>")
    assert get_finding_kinds(audit(tmp_path)) == ["unreadable"] and "none can be read" in str(audit(tmp_path))


def test_a_manifest_without_rows_is_named_as_the_cause(run_osia, tmp_path):
    write_images(tmp_path, count=3, **PNG)
    (tmp_path / "manifest.csv").write_text("path,label\n")
    run_osia("audit", tmp_path).assert_error("manifest.csv lists no images")


def test_a_flat_directory_is_audited_as_one_class(run_osia, tmp_path):
    write_images(tmp_path, count=3, **PNG)
    (tmp_path / "prompts.csv").write_text("name,prompt\n0,a cat\n")
    assert "every file can be read" in run_osia("audit", tmp_path).out

    Image.open(tmp_path / "0").save(tmp_path / "copy.bmp")
    (tmp_path / "empty.png").touch()
    result = audit(tmp_path)
    assert result.per_class == {"unlabeled": 4}
    assert {finding.kind: finding.files for finding in result.findings} == {
        "duplicates": (f"{tmp_path}/0", f"{tmp_path}/copy.bmp"),
        "unreadable": (f"{tmp_path}/empty.png: the file is empty",),
    }


def test_splits_and_lists_without_classes_are_audited(tmp_path):
    write_images(tmp_path / "train", count=2, **PNG)
    write_images(tmp_path / "test", count=2, **PNG)
    Image.open(tmp_path / "train/0").save(tmp_path / "test/copy.png")
    assert get_finding_kinds(audit(tmp_path)) == ["duplicates_across_splits"]
    (tmp_path / "list.csv").write_text("path\ntrain/0\ntest/copy.png\n")
    assert get_finding_kinds(audit(tmp_path / "list.csv")) == ["duplicates"]
