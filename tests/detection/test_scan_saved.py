"""Scanners saved by earlier versions load, and reproduce their recorded results.

saved/scanner-1 was written at commit 2fc7142 and saved/scanner-2 at 1088722, from the built-in photographs. Each holds
twelve suspects, a scanner with the default network (its weights rounded, so that they compress) and one with a small
classifier. That classifier has a dead channel, whose rounding errors made format 1's scores of single images differ
between computers. Those scores are pinned with the errors set to 0.
"""

import json
import shutil
from pathlib import Path

import pytest
from torch import nn

from osia import SubsetScanner

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "saved"
CLASSIFIER = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2))


@pytest.mark.parametrize("name, network", [("default", None), ("classifier", CLASSIFIER)])
@pytest.mark.parametrize("version", ["scanner-1", "scanner-2"])
def test_every_format_version_reproduces_its_recorded_results(version, name, network, tmp_path):
    shutil.unpack_archive(FIXTURE_DIRECTORY / version / "scanners.zip", tmp_path)
    expected = json.loads((FIXTURE_DIRECTORY / version / "answers.json").read_text())[name]
    scanner = SubsetScanner.load(tmp_path / name, network)
    result = scanner.scan(tmp_path / "suspects").to_dict()
    result |= {"nodes": len(result["nodes"]), "scores": scanner.score_samples(tmp_path / "suspects").tolist()}
    result["p_values"] = [image["p_value"] for image in result["per_image"]]
    for key, value in expected.items():
        assert result[key] == (value if isinstance(value, str) else pytest.approx(value, rel=1e-3, abs=1e-3)), key

    scanner.save(tmp_path / "resaved")
    assert SubsetScanner.load(tmp_path / "resaved", network).scan(tmp_path / "suspects").score == result["score"]
