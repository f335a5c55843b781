"""Fail unless osia/ is what the notebooks export, and the notebooks are clean. It works on a copy."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def read_sources(root):
    files = [*root.glob("osia/**/*.py"), *root.glob("nbs/**/*.ipynb")]
    return {file.relative_to(root): file.read_bytes() for file in files if ".ipynb_checkpoints" not in file.parts}


with tempfile.TemporaryDirectory() as directory:
    copy = Path(directory)
    shutil.copytree(ROOT / "nbs", copy / "nbs")
    shutil.copy(ROOT / "pyproject.toml", copy)
    for command in ("nbdev-export", "nbdev-clean"):
        environment = {name: value for name, value in os.environ.items() if name != "IN_TEST"}  # it turns export off
        subprocess.run([Path(sys.executable).with_name(command)], cwd=copy, env=environment, check=True)
    committed, exported = read_sources(ROOT), read_sources(copy)

if stale := sorted(
    str(path) for path in committed.keys() | exported.keys() if committed.get(path) != exported.get(path)
):
    sys.exit(
        "Out of sync with the notebooks. Run `make export`, and delete modules that have no notebook:\n  "
        + "\n  ".join(stale)
    )
print(f"{len(committed)} modules and notebooks are in sync.")
