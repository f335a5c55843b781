"""Models of every method that release 0.3.1 (commit b04e2cc) saved load with the same scores and hash.

They were trained briefly on the built-in generators. Their tensors were then quantized, so that the archives are small,
and `expected.json` holds what that release predicted with the saved files. `bosc-timm` has a timm backbone.
"""

import json
import shutil
from pathlib import Path

import pytest

from osia import Attributor
from osia.methods.registry import METHODS

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "saved" / "release-0.3.1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())


@pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning")
@pytest.mark.parametrize("name", [*METHODS, "bosc-timm"])
def test_a_released_model_gives_the_same_scores_and_hash(name, tmp_path):
    for archive in (name, "images"):
        shutil.unpack_archive(FIXTURE_DIRECTORY / f"{archive}.tar.xz", tmp_path)
    Attributor.load(tmp_path / name).save(tmp_path / "saved-again")
    for directory in (name, "saved-again"):
        table = Attributor.load(tmp_path / directory).predict(tmp_path / "images", exact=True)
        assert table["score"].tolist() == pytest.approx(EXPECTED[name]["score"], rel=1e-3, abs=1e-3)
        assert table["best_guess"].tolist() == EXPECTED[name]["best_guess"]
        assert set(table["model"]) == {EXPECTED[name]["model"]}
