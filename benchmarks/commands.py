"""Time and peak memory of every command, on a small and a large input. Writes figures/speed_commands.csv.

Images of 512 pixels are from `t2i-2025`. The others are tiled crops of the built-in photographs, each class with noise
of its own strength. They match no generator, so the default method searches all alignments: its slowest case.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import (
    T1_KNOWN_CLASSES,
    WORK_DIRECTORY,
    ensure_trained_model,
    run_command,
    run_python,
    write_benchmark_table,
)
from PIL import Image

from osia import load_dataset
from osia.zoo.photos import photo_crops

REPEAT_COUNT, MAX_REPEATED_SECONDS = 3, 6  # a short command reports its fastest run
Job = tuple[str, str, list[Any]]  # the command, a description of its input, and its arguments


def generate_synthetic_images(class_count: int, count: int, size: int, suffix: str) -> Path:
    "Return a directory of `count` distinct square images."
    if (directory := WORK_DIRECTORY / f"images-{class_count}-{count}-{size}").exists():
        return directory
    temporary_directory = Path(tempfile.mkdtemp(dir=WORK_DIRECTORY))
    crops = photo_crops("train", 997, 64)
    rng = np.random.default_rng(0)
    for index in range(count):
        label = index % class_count
        tile = crops[index % len(crops)] + rng.normal(0, 1 + 30 * label / class_count, (64, 64, 3))
        pixels = np.tile(tile.clip(0, 255).astype(np.uint8), (-(-size // 64), -(-size // 64), 1))[:size, :size]
        (temporary_directory / f"class-{label}").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(
            temporary_directory / f"class-{label}/{index}.{suffix}", compress_level=1, quality=90
        )
    return temporary_directory.rename(directory)


def write_manifests(directory: Path) -> dict[str, Path]:
    "Write manifests of samples of `t2i-2025` to `directory`, and return their paths by name."
    table = load_dataset("t2i-2025").sample(frac=1, random_state=0)[["path", "label", "split"]]
    known = table[table["label"].isin(T1_KNOWN_CLASSES.split(","))]
    test_rows = known[known["split"] == "test"]
    samples = {
        "1": test_rows[:1],
        "20": test_rows.groupby("label").head(4).assign(split=""),
        "two classes": known[known["label"].isin(["sdxl", "flux"])].groupby("label").head(20).assign(split=""),
        "new class": table[table["label"] == "sd3"][:10],
        "300": table[:300],
    }
    zebras = load_dataset("horse2zebra")
    real, suspects = (zebras[zebras["split"] == split][["path"]] for split in ("train", "test"))
    samples |= {"40 real": real[:40], "500 real": real[:500], "5 suspects": suspects[:5], "suspects": suspects[:250]}
    paths = {name: directory / f"{name}.csv" for name in samples}
    for name, rows in samples.items():
        rows.to_csv(paths[name], index=False)
    return paths


def list_jobs(directory: Path) -> Iterator[Job]:
    "Yield each job. Outputs go to `directory`, and later jobs read the model and the scanner of earlier ones."
    lists, model, scanner = write_manifests(directory), directory / "model", directory / "scanner"
    bosc = ensure_trained_model("T1-bosc", "t2i-2025", T1_KNOWN_CLASSES, method="bosc")
    small_images, many_small_images = (generate_synthetic_images(2, count, 64, "png") for count in (1_000, 20_000))
    large_images, many_classes = (
        generate_synthetic_images(1, 20, 4900, "jpg"),
        generate_synthetic_images(50, 1_000, 64, "png"),
    )
    new_model, results = (["--overwrite", "--out", directory / name] for name in ("new-model", "results.csv"))
    report = "--overwrite", "--report", directory / "report.html"

    yield "--help", "", []
    yield "audit", "20 of 512 px", [lists["20"]]
    yield "audit", "20,000 of 64 px", [many_small_images]
    yield "train", "40 of 512 px", [lists["two classes"], *new_model]
    yield "train", "T1", ["t2i-2025", "--known", T1_KNOWN_CLASSES, "--out", model]
    yield "train", "1,000 of 64 px in 50 classes", [many_classes, *new_model]
    yield "train", "the same, bosc, smoke", [many_classes, "--method", "bosc", "--preset", "smoke", *new_model]
    yield "inspect", "1 of 512 px", [lists["1"]]
    yield "inspect", "the same, with a report", [lists["1"], *report]
    yield "inspect", "300 of 512 px", [lists["300"], *results]
    yield "attribute", "1 of 512 px", [model, lists["1"]]
    yield "attribute", "300 of 512 px", [model, lists["300"], *results]
    yield "attribute", "20 of 24 megapixels", [model, large_images, *results]
    yield "attribute", "1,000 of 64 px", [model, small_images, *results]
    yield "attribute", "1 of 512 px, bosc", [bosc, lists["1"]]
    yield "attribute", "1,000 of 64 px, bosc", [bosc, small_images, *results]
    yield "attribute", "20,000 of 64 px, bosc", [bosc, many_small_images, *results]
    for command, options in [("evaluate", []), ("calibrate", new_model)]:
        yield command, "20 of 512 px", [model, lists["20"], *options]
        yield command, "T1", [model, "t2i-2025", *options]
    yield "discover", "20 of 512 px", [model, lists["20"], *results]
    yield "discover", "1,056 of 512 px", [model, "t2i-2025", *results]
    yield "add-class", "10 of 512 px", [model, "sd3", lists["new class"], *new_model]
    yield "scan", "5 against 40, of 256 px", [lists["40 real"], lists["5 suspects"]]
    yield "scan", "250 against 500", [lists["500 real"], lists["suspects"], "--save", scanner]
    yield "scan", "5, with that saved scanner", [scanner, lists["5 suspects"]]
    yield "reproduce", "bosc-table2", ["bosc-table2", "--overwrite", "--out", directory / "figures"]
    yield "demo", "with an empty cache", ["--out", directory / "demo"]


def time_job(job: Job, directory: Path) -> dict[str, Any]:
    command, description, arguments = job
    environment = {"OSIA_CACHE": str(directory / "cache")} if command in ("reproduce", "demo") else {}
    runs = [run_command(command, *arguments, **environment)]
    while len(runs) < REPEAT_COUNT and runs[0].seconds < MAX_REPEATED_SECONDS:
        runs.append(run_command(command, *arguments, **environment))
    return {"command": command, "input": description, "seconds": min(runs).seconds, "peak_mb": min(runs).peak_mb}


if __name__ == "__main__":
    import_run = min(run_python("-c", "import torch") for _ in range(REPEAT_COUNT))
    rows = [{"command": "import torch", "input": "", "seconds": import_run.seconds, "peak_mb": import_run.peak_mb}]
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY, prefix="outputs-") as directory:
        for job in list_jobs(Path(directory)):
            rows.append(time_job(job, Path(directory)))
            print(rows[-1], flush=True)
    write_benchmark_table(
        [row | {"over_import": row["seconds"] / import_run.seconds} for row in rows], "speed_commands"
    )
