"""The library preserves its host process's state, and works under the host's settings."""

import io
import subprocess
import sys
import warnings

import pandas as pd
import pytest
import torch

from osia import Attributor, SubsetScanner
from osia.datasets.sources import list_images
from osia.errors import UnderfitWarning, create_progress_bar
from osia.presets import get_preset

# The host has imported NumPy, SciPy and torch, each of which registers filters for its own warnings, and rich,
# which draws one number from `random` as it loads.
HOST_PROGRAM = """
import logging, random, sys, warnings
from pathlib import Path
import matplotlib, numpy as np, pandas as pd, rich.style, scipy.stats, torch
from PIL import Image, ImageFile, PngImagePlugin

def get_host_state():
    return {
        "warnings": (list(warnings.filters), warnings.showwarning),
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK),
        "pillow formats": set(Image.OPEN),
        "torch": (
            torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cudnn.benchmark,
            torch.backends.cudnn.deterministic, torch.are_deterministic_algorithms_enabled(),
        ),
        "Python's random state": hash(random.getstate()),
        "NumPy's random state": hash(repr(np.random.get_state())),
        "torch's random state": hash(torch.get_rng_state().numpy().tobytes()),
        "logging": (logging.root.level, list(logging.root.handlers), list(logging.getLogger("osia").handlers)),
        "matplotlib": {key: repr(matplotlib.rcParams[key]) for key in matplotlib.rcParams if key != "backend"},
        "pandas": pd.options.display.max_colwidth,
    }

def check_host_state(step):
    changed = {name: value for name, value in get_host_state().items() if value != expected[name]}
    assert not changed, f"{step} changed {changed}"

Image.init()
expected = get_host_state()
model_directory, manifest, heic_file = map(Path, sys.argv[1:])

from osia import Attributor, SubsetScanner
from osia.presets import get_preset
check_host_state("import")
model = Attributor.load(model_directory)
assert model.predict([manifest.parent / "dcgan", heic_file])["sha256"].notna().all()
check_host_state("predict")
model.evaluate(manifest, post_hoc=True)
check_host_state("evaluate")
model.report(manifest.parent / "dcgan/test-000.png")
model.discover(manifest.parent / "dcgan")
check_host_state("report and discover")
SubsetScanner(preset="smoke", permutations=99).fit(manifest.parent / "nearest").scan(manifest.parent / "dcgan")
check_host_state("scan")
preset = get_preset("smoke", steps=2, backbone="test_resnet", pretrained=False)
Attributor("bosc", preset).fit(manifest, "nearest,dcgan")
check_host_state("fit")
"""


def test_no_call_changes_the_host_process_or_draws_a_bar_in_a_log(model_directory, manifest, request):
    arguments = model_directory, manifest, request.path.parents[1] / "data/plain.heic"
    result = subprocess.run([sys.executable, "-c", HOST_PROGRAM, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout == "" and "%|" not in result.stderr


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


class JupyterStream(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream_type", "is_shown"), [(io.StringIO, False), (TerminalStream, True), (JupyterStream, True)]
)
def test_progress_bars_show_only_in_a_terminal_or_jupyter(monkeypatch, stream_type, is_shown):
    monkeypatch.setattr(sys, "stderr", stream := stream_type())
    assert list(create_progress_bar(range(3), "Counting", 3, delay=0)) == [0, 1, 2]
    assert ("Counting" in stream.getvalue()) == is_shown


def test_an_underfit_model_warns_at_every_use_under_the_default_filter(manifest):
    with warnings.catch_warnings(action="ignore"):
        model = Attributor("bosc", get_preset("smoke", steps=2)).fit(manifest, "nearest,dcgan")
    for action, expected_count in [("default", 2), ("ignore", 0)]:
        with warnings.catch_warnings(record=True, action=action) as caught:
            for _ in range(2):
                model.predict(manifest.parent / "dcgan/test-000.png")
        assert [entry.filename for entry in caught if entry.category is UnderfitWarning] == [__file__] * expected_count


@pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning")
def test_training_and_prediction_run_with_progress_bars_enabled(manifest, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := TerminalStream())
    model = Attributor(preset=get_preset("smoke", steps=2)).fit(manifest, "nearest,dcgan")
    assert model.predict(manifest.parent / "dcgan/test-000.png")["score"].notna().all()
    assert "Training: 100%" in stream.getvalue()


def compute_under_both_dtypes(compute):
    expected = compute()
    torch.set_default_dtype(torch.float64)
    try:
        actual = compute()
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    return actual, expected


@pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning")
@pytest.mark.parametrize("method", ["moments", "bosc"])
def test_attribution_is_independent_of_the_default_dtype(method, manifest, tmp_path):
    def compute_tables():
        Attributor(method, get_preset("smoke", steps=3)).fit(manifest, "nearest,dcgan").save(tmp_path / "model", True)
        model, images = Attributor.load(tmp_path / "model"), manifest.parent / "shuffle"
        streamed = pd.DataFrame(model.rows(list_images(images)[:3]))
        return model.predict(images), streamed, model.evaluate(manifest, True).images, model.discover(images).table

    for actual, expected in zip(*compute_under_both_dtypes(compute_tables), strict=True):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize("uses_model", [False, True])
def test_scanning_is_independent_of_the_default_dtype(uses_model, model_directory, manifest, tmp_path):
    def compute_scan():
        scanner = SubsetScanner(model_directory if uses_model else None, preset="smoke", permutations=99)
        scanner.fit(manifest.parent / "nearest").save(tmp_path / "scanner", overwrite=True)
        result = SubsetScanner.load(tmp_path / "scanner").scan(manifest.parent / "dcgan")
        return result.p_value, result.about, result.table["score"].tolist(), result.evidence(0)[1].tolist()

    actual, expected = compute_under_both_dtypes(compute_scan)
    assert actual == expected
