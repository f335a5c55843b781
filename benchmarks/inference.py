"""Attribution beside Algorithm 1 as a plain loop, each in a subprocess. Writes figures/speed_inference.csv.

Times run from the list of files to the labels: decoding and warm-up count, importing and loading the model do not.
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import T1_KNOWN_CLASSES, WORK_DIRECTORY, ensure_trained_model, run_python, write_benchmark_table

from osia import Attributor, cls_m, load_dataset
from osia.devices import to_tensor
from osia.images.decoding import read_image
from osia.methods.bosc.scores import output_matrix
from osia.methods.scores import predict_classes
from osia.presets import get_preset

REPEAT_COUNT = 3  # the paths alternate, and each reports its median time


@torch.no_grad()
def predict_with_plain_loop(attributor: Attributor, files: list[str]) -> list[float]:
    "The same network on the same inputs, in eager float32: one image at a time, and one pass for each trigger."
    model, scores = attributor.model_, []
    triggers = model.method.triggers
    for file in files:
        x = to_tensor(model.preprocessing.extract_patches(read_image(file).pixels)[0]).contiguous().to(triggers.device)
        predicted_class = predict_classes(model.network(x).mean(dim=0, keepdim=True), len(triggers))
        scores.append(
            cls_m(output_matrix(model.network, x, triggers).mean(dim=0, keepdim=True), predicted_class).item()
        )
    return scores


def time_path(path: str, directory: str, list_file: str) -> None:
    model, files = Attributor.load(directory), Path(list_file).read_text().splitlines()
    start = time.perf_counter()
    if path == "plain":
        result = {"score": predict_with_plain_loop(model, files)}
    else:
        result = model.predict(files, exact=path == "exact")[["score", "label"]].to_dict("list")
    print(json.dumps(result | {"seconds": time.perf_counter() - start}))


def compare_paths(name: str, directory: Path, files: list[str], plain_loop_count: int) -> dict[str, Any]:
    "The plain loop takes as long for any image, so it gets only the first `plain_loop_count` files."
    runs, times, list_file = {}, defaultdict(list), WORK_DIRECTORY / "files.txt"
    for path, selected_files in [
        ("plain", files[:plain_loop_count]),
        ("exact", files),
        ("default", files),
    ] * REPEAT_COUNT:
        list_file.write_text("\n".join(selected_files))
        runs[path] = json.loads(run_python(__file__, path, directory, list_file).output)
        times[path].append(1000 * runs[path]["seconds"] / len(selected_files))
    differences = np.subtract(runs["plain"]["score"], runs["exact"]["score"][:plain_loop_count])
    ms = {path: np.median(durations) for path, durations in times.items()}
    return {
        "model": name,
        "classes": len(Attributor.load(directory).classes_),
        "images": len(files),
        **{f"{path}_ms": value for path, value in ms.items()},
        "exact_over_plain": ms["plain"] / ms["exact"],
        "default_over_plain": ms["plain"] / ms["default"],
        "default_over_exact": ms["exact"] / ms["default"],
        "slowest_over_fastest": max(max(durations) / min(durations) for durations in times.values()),
        "same_label": np.mean(np.equal(runs["exact"]["label"], runs["default"]["label"])),
        "largest_difference": f"{np.abs(differences).max():.0e}",
    }


def generate_cases() -> Iterator[tuple[str, Path, list[str], int]]:
    data = load_dataset("t2i-2025")
    table = data[["path", "label", "split", "group"]]
    files = table["path"][table["split"] == "test"].sample(frac=1, random_state=0).tolist()
    yield "standard", ensure_trained_model("T1-bosc", table, T1_KNOWN_CLASSES, method="bosc"), files, 60

    checkpoints = table.assign(label=data["model"])
    twenty_classes = ",".join(checkpoints["label"].drop_duplicates().sample(20, random_state=0))
    yield (
        "standard",
        ensure_trained_model("twenty", checkpoints, twenty_classes, method="bosc", epochs=150),
        files[:100],
        15,
    )

    # A CPU cannot train EfficientNet-B4, so this network has not learned its backdoor.
    subset = table.sample(frac=1, random_state=0).groupby(["label", "split"]).head(6)
    short_preset = get_preset("paper", steps=8, batch_size=8, learning_rate=5e-4)
    yield (
        "paper",
        ensure_trained_model("paper-8-steps", subset, T1_KNOWN_CLASSES, method="bosc", preset=short_preset),
        files[:20],
        5,
    )


if __name__ == "__main__":
    if len(sys.argv) == 4:
        time_path(*sys.argv[1:])
    else:
        write_benchmark_table([compare_paths(*case) for case in list(generate_cases())], "speed_inference")
