"""Models saved by earlier versions load and give the same predictions, and edited models are refused.

saved/model-1 (bosc) was written at commit 2fc7142, saved/moments-1 at f0bde84 and saved/timm-1 (a timm backbone) at
b04e2cc, from the built-in generators. Their numbers are rounded, so that they compress.
"""

import json
import shutil
from pathlib import Path

import pytest

from osia import Attributor, OsiaError

pytestmark = pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning")  # timm-1 failed its check
FIXTURE_ROOT = Path(__file__).parents[1] / "saved"


@pytest.fixture(params=["model-1", "moments-1", "timm-1"])
def fixture_directory(tmp_path, request):
    shutil.unpack_archive(FIXTURE_ROOT / request.param / "model.zip", tmp_path)
    shutil.copy(FIXTURE_ROOT / request.param / "answers.json", tmp_path)
    return tmp_path


def test_format_1_gives_the_same_predictions_and_hash(fixture_directory):
    Attributor.load(fixture_directory / "model").save(fixture_directory / "resaved")
    for name in ("model", "resaved"):
        table = Attributor.load(fixture_directory / name).predict(fixture_directory / "images", exact=True)
        for column, expected in json.loads((fixture_directory / "answers.json").read_text()).items():
            assert table[column].tolist() == (pytest.approx(expected, abs=1e-3) if column == "score" else expected)


def test_format_1_takes_a_post_hoc_score(fixture_directory, manifest):
    model = Attributor.load(fixture_directory / "model").calibrate(manifest, score="vim")
    assert model.model_.score == "vim" and model.predict(fixture_directory / "images")["score"].notna().all()


def edit_metadata(directory, edit):
    path = directory / "model.json"
    metadata = json.loads(path.read_text())
    edit(metadata)
    path.write_text(json.dumps(metadata))


def shift_scores(metadata):
    for calibration in metadata["calibration"].values():
        calibration["scores"] = [score - 0.1 for score in calibration["scores"]]


def drop_last_score(metadata):
    for calibration in metadata["calibration"].values():
        calibration["scores"].pop()
        calibration["guesses"].pop()


JPEG_STEP = {"quantization": [[8] * 64] * 2, "subsampling": "4:2:0", "rounds": 8}
EDITS_DETECTED_IN_ALL_FORMATS = [
    (lambda model: model["classes"].reverse(), "classes in model.json"),
    (lambda model: model["classes"].__setitem__(0, "renamed"), "classes in model.json"),
    (lambda model: model.update(classes="ab"), "classes in model.json must be an array"),
    (lambda model: model.update(classes=[0, 1]), r"classes\[0\] in model.json must be a string"),
    (lambda model: model.update(false_rejection="0.05"), "false_rejection in model.json must be a number"),
    (lambda model: model.update(false_rejection=5), "between 0 and 1"),
    (lambda model: model["preprocessing"].update(patch=32.5), "preprocessing.patch in model.json must be an integer"),
    (lambda model: model["preprocessing"].update(patch=64), "preprocessing.patch in"),
    (lambda model: model["preprocessing"].update(patches=9), "preprocessing.patches in"),
    (lambda model: model["preprocessing"].update(resize=32), "preprocessing.resize in"),
    (lambda model: model["preprocessing"].update(compression=JPEG_STEP | {"rounds": 0}), "preprocessing.compression"),
    (lambda model: model["preprocessing"].pop("patches"), "lacks 'preprocessing.patches'"),
    (lambda model: model["calibration"]["exact"]["guesses"].reverse(), "calibration scores and guesses"),
    (lambda model: model["calibration"]["default"]["scores"].append(None), r"scores\[\d+\] in model.json must be"),
    (drop_last_score, "differ from those in features.safetensors"),
]


@pytest.mark.parametrize(("edit", "message"), EDITS_DETECTED_IN_ALL_FORMATS)
def test_format_1_refuses_an_inconsistent_edit(fixture_directory, edit, message):
    edit_metadata(fixture_directory / "model", edit)
    with pytest.raises(OsiaError, match=message):
        Attributor.load(fixture_directory / "model")


@pytest.mark.parametrize("fixture_directory", ["moments-1", "timm-1"], indirect=True)
def test_format_1_refuses_scores_that_differ_from_its_features_file(fixture_directory):
    edit_metadata(fixture_directory / "model", shift_scores)
    with pytest.raises(OsiaError, match=r"differ from those in features\.safetensors"):
        Attributor.load(fixture_directory / "model")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        *EDITS_DETECTED_IN_ALL_FORMATS,
        (lambda model: model["calibration"]["default"]["scores"].reverse(), "edited: calibration no longer"),
        (lambda model: model["preprocessing"].update(patch=24), "edited: preprocessing no longer"),
        (lambda model: model["preprocessing"].update(compression=JPEG_STEP), "edited: preprocessing no longer"),
        (lambda model: model["preset"]["bosc"].update(alpha=0.2), "edited: preset no longer"),
        (lambda model: model["screen"].update(shift=0), "edited: screen no longer"),
        (lambda model: model.update(score="mls"), "edited: score no longer"),
        (lambda model: model.update(format_version=1), "edited: format_version no longer"),
        (lambda model: model.pop("checksums"), "lacks 'checksums'"),
    ],
)
def test_the_current_format_refuses_every_edit(model_directory, tmp_path, edit, message):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    edit_metadata(directory, edit)
    with pytest.raises(OsiaError, match=message):
        Attributor.load(directory)


def test_reformatting_and_another_rate_are_accepted(model_directory, tmp_path):
    path = shutil.copytree(model_directory, tmp_path / "model") / "model.json"
    metadata = json.loads(path.read_text()) | {"false_rejection": 0.2}
    path.write_text(json.dumps(metadata, indent=4), "utf-8-sig", newline="\r\n")
    assert Attributor.load(path.parent).false_rejection == 0.2


def test_calibrating_adds_checksums_to_format_1(fixture_directory, manifest):
    Attributor.load(fixture_directory / "model").calibrate(manifest).save(fixture_directory / "calibrated")
    edit_metadata(fixture_directory / "calibrated", lambda model: model.update(score="msp"))
    with pytest.raises(OsiaError, match="edited: score"):
        Attributor.load(fixture_directory / "calibrated")
