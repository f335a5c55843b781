"""A program that follows the user docs of release 0.3.1 keeps working."""

import runpy
from importlib import import_module
from pathlib import Path

import pytest

SCRIPTS = sorted(Path(__file__).with_name("released_guides").glob("*.py"))

# Names that those docs mention in their text, beside the ones that the scripts import.
RELEASED_NAMES = {
    "osia": ["OsiaError", "taint", "auroc", "au_oscr"],
    "osia.distributed": ["joined"],
    "osia.experiments.tasks": ["Task"],
    "osia.presets": ["Preset", "get_preset"],
    "osia.training.callbacks": ["BoscLoss", "FlipAndJpeg", "Tainting"],
}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_assertions_of_a_released_guide_hold(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))


@pytest.mark.parametrize(("module_name", "names"), RELEASED_NAMES.items())
def test_released_names_can_be_imported(module_name, names):
    module = import_module(module_name)
    assert [name for name in names if not callable(getattr(module, name, None))] == []
