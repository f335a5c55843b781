"""What the attribution benchmarks share: subprocesses, a working directory, and the tables in figures/."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

import osia
from osia.devices import describe_hardware
from osia.utils.files import get_cache_directory

FIGURES_DIRECTORY = Path(__file__).resolve().parents[1] / "figures"
WORK_DIRECTORY = get_cache_directory() / "benchmarks"  # cached models and synthetic images; safe to delete
WORK_DIRECTORY.mkdir(exist_ok=True)
T1_KNOWN_CLASSES = "sdxl,flux,wan,dcae,movq"

# A child starts with its parent's peak memory, so a small process in between does the measuring.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(f"\\n{time.perf_counter() - start} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}", end="")
sys.exit(status)
"""


class ProcessResult(NamedTuple):
    seconds: float
    peak_mb: int
    output: str


def run_python(*arguments: Any, **environment: str) -> ProcessResult:
    "Run Python in a subprocess, and measure its wall time and peak memory."
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if process.returncode:
        sys.exit(process.stderr)
    output, _, usage = process.stdout.rpartition("\n")
    seconds, peak = map(float, usage.split())
    return ProcessResult(seconds, round(peak / (2**20 if sys.platform == "darwin" else 2**10)), output)


def run_command(*arguments: Any, **environment: str) -> ProcessResult:
    "Run an osia command."
    return run_python("-m", "osia", *arguments, **environment)


def ensure_trained_model(name: str, data: Any, known: str | list[str] | None, **settings: Any) -> Path:
    "Return the directory of the model `name`, and train it first if that does not exist."
    if not (directory := WORK_DIRECTORY / name).exists():
        osia.Attributor(**settings).fit(data, known, out=directory)
    return directory


def write_benchmark_table(rows: list[dict[str, Any]], name: str) -> None:
    "Print a table and write it to figures/, with the hardware that it was measured on."
    table = pd.DataFrame(rows).round(3)
    print(table.to_string(index=False))
    table.assign(hardware=describe_hardware(), torch=torch.__version__).to_csv(
        FIGURES_DIRECTORY / f"{name}.csv", index=False
    )
