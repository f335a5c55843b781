"""This checkout beside another, through released interfaces. Writes figures/speed_regression.csv.

    git worktree add ../osia-0.3.1 b04e2cc && python benchmarks/regression.py ../osia-0.3.1

Both checkouts run in this environment, alternate, and report their fastest run. Each trains its own model of the
default method on T1, which is timed once. Both use the other checkout's BOSC model. A ratio above 1 means that this
checkout is slower.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from commands import generate_synthetic_images
from harness import T1_KNOWN_CLASSES, WORK_DIRECTORY, run_command, run_python, write_benchmark_table

from osia import load_dataset

REPEAT_COUNT = 3
TRAINING_ARGUMENTS = "train", "t2i-2025", "--known", T1_KNOWN_CLASSES, "--out"
# Prints the seconds that the expression in argv[2] takes, after the set-up in argv[1] and one warm-up call.
TIMING_SCRIPT = """
import sys, timeit, numpy as np, osia
exec(sys.argv[1])
print(timeit.repeat(sys.argv[2], number=1, repeat=2, globals=globals())[1])
"""


def list_other_commands(bosc_directory: Path, output_directory: Path) -> Iterator[tuple[str, list[Any]]]:
    "Yield the name and the arguments of each command that does not use the default method."
    small_images = generate_synthetic_images(2, 1_000, 64, "png")
    large_images = generate_synthetic_images(2, 200, 512, "jpg")
    results = "--overwrite", "--out", output_directory / "results.csv"
    training = "--preset", "smoke", "--overwrite", "--out", output_directory / "model"
    yield "--help", ["--help"]
    yield "audit 1,000 of 64 px", ["audit", small_images]
    yield "train on 200 of 512 px, bosc, smoke", ["train", large_images, "--method", "bosc", *training]
    yield "attribute 200 of 512 px, bosc", ["attribute", bosc_directory, large_images, *results]
    yield "reproduce Table II", ["reproduce", "rivals", "--overwrite", "--out", output_directory / "figures"]


def list_test_files() -> list[str]:
    "Return 60 test images of the known classes of T1."
    table = load_dataset("t2i-2025")
    table = table[table["label"].isin(T1_KNOWN_CLASSES.split(",")) & (table["split"] == "test")]
    return table["path"].sample(60, random_state=0).tolist()


def summarize_runs(job: str, durations: list[tuple[float, ...]]) -> dict[str, Any]:
    "Return the table row of `job`, from one pair of seconds (other, this) for each repetition."
    other_seconds, this_seconds = map(min, zip(*durations, strict=True))
    return {"job": job, "other_seconds": other_seconds, "seconds": this_seconds, "ratio": this_seconds / other_seconds}


class Comparison:
    "Times jobs in the `other_checkout`, then in this one."

    def __init__(self, other_checkout: Path) -> None:
        self.environments = [{"PYTHONPATH": str(path)} for path in (other_checkout, Path(__file__).parents[1])]

    def time_commands(self, job: str, commands: Sequence[Sequence[Any]], count: int = REPEAT_COUNT) -> dict[str, Any]:
        "Return the row of `job`, from the arguments of each checkout's command."
        pairs = list(zip(commands, self.environments, strict=True))
        runs = [tuple(run_command(*arguments, **values).seconds for arguments, values in pairs) for _ in range(count)]
        return summarize_runs(job, runs)

    def time_calls(self, job: str, setups: Sequence[str], expression: str) -> dict[str, Any]:
        "Return the row of `job`, from each checkout's set-up code."
        pairs = list(zip(setups, self.environments, strict=True))
        runs = [
            tuple(float(run_python("-c", TIMING_SCRIPT, setup, expression, **values).output) for setup, values in pairs)
            for _ in range(REPEAT_COUNT)
        ]
        return summarize_runs(job, runs)


def compare_default_method(comparison: Comparison, output_directory: Path) -> Iterator[dict[str, Any]]:
    "Yield a table row for each job of the default method."
    models, files = [output_directory / name for name in ("other-model", "this-model")], list_test_files()
    yield comparison.time_commands("train on T1", [[*TRAINING_ARGUMENTS, model] for model in models], count=1)
    yield comparison.time_commands("attribute 1 image", [["attribute", model, files[0]] for model in models])
    setups = [f"model = osia.Attributor.load({str(model)!r})" for model in models]
    yield comparison.time_calls("predict 60 of 512 px", setups, f"model.predict({files!r})")
    resizing = f"; from PIL import Image; images = [Image.open(file).resize((410, 410)) for file in {files!r}]"
    setups = [setup + resizing for setup in setups]
    yield comparison.time_calls("predict 60 resized by 0.8", setups, "model.predict(images)")


def compare_other_jobs(
    comparison: Comparison, bosc_directory: Path, output_directory: Path
) -> Iterator[dict[str, Any]]:
    "Yield a table row for each other command and call."
    if not bosc_directory.exists():
        run_command(
            *TRAINING_ARGUMENTS, bosc_directory, "--method", "bosc", "--epochs", 40, **comparison.environments[0]
        )
    for job, arguments in list_other_commands(bosc_directory, output_directory):
        yield comparison.time_commands(job, [arguments] * 2)
    setup = f"model = osia.Attributor.load({str(bosc_directory)!r})"
    yield comparison.time_calls("predict 60 of 512 px, bosc", [setup] * 2, f"model.predict({list_test_files()!r})")
    setup = "p = np.random.default_rng(0).random((100, 65_536))"
    yield comparison.time_calls("scan_group, 65,536 nodes", [setup] * 2, "osia.scan_group(p)")


if __name__ == "__main__":
    os.environ["PYTHONSAFEPATH"] = "1"  # or the working directory's osia would shadow PYTHONPATH
    other_checkout = Path(sys.argv[1]).resolve()
    comparison = Comparison(other_checkout)
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        rows = list(compare_default_method(comparison, Path(directory)))
        rows += compare_other_jobs(comparison, WORK_DIRECTORY / f"{other_checkout.name}-bosc", Path(directory))
    write_benchmark_table(rows, "speed_regression")
