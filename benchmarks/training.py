"""Training beside a plain fastai pipeline, each in a subprocess. Writes figures/speed_training.csv.

Both train the same network with BOSC, for 1,000 steps, on patches of the same images. The plain pipeline decodes an
image for each patch, in one worker per core, and computes in float32. osia's time includes filling its patch cache.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from fastai.callback.schedule import ParamScheduler
from fastai.data.core import DataLoaders
from fastai.data.load import DataLoader
from fastai.learner import Learner
from fastai.optimizer import Adam
from harness import T1_KNOWN_CLASSES, run_python, write_benchmark_table
from PIL import Image

from osia.attribution.fitting import run_training_check, sample_balanced_rows
from osia.attribution.selection import prepare_training_data
from osia.devices import get_default_device, seed_context, to_tensor
from osia.images.preprocessing import PATCH_GRID_STRIDE, Preprocessing
from osia.methods.bosc.method import Bosc
from osia.methods.training_check import TrainingCheck
from osia.networks.engine import InferenceEngine
from osia.networks.network import Network, build_network
from osia.presets import PRESETS, compute_learning_rate
from osia.training.batches import open_patch_cache
from osia.training.loop import train_network

PRESET, STEP_COUNT, SEED = PRESETS["standard"], 1000, 0
PREPROCESSING = Preprocessing(PRESET.patch, PRESET.patches)
KNOWN_CLASSES = {"t2i-2025": T1_KNOWN_CLASSES, "stargan-faces": "black-hair,blond-hair,age"}


class DecodedPatches:
    "Class-balanced patches, each from a freshly decoded file."

    def __init__(self, sources: dict[str, list[Path]], draws: int, seed: int) -> None:
        self.files, self.draws, self.seed = list(sources.values()), draws, seed

    def __len__(self) -> int:
        return self.draws

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        rng, label = np.random.default_rng([self.seed, index]), index % len(self.files)
        image = Image.open(self.files[label][rng.integers(len(self.files[label]))]).convert("RGB")
        left, top = (
            PATCH_GRID_STRIDE * rng.integers((np.array(image.size) - PREPROCESSING.size) // PATCH_GRID_STRIDE + 1)
        ).tolist()
        return to_tensor(
            np.asarray(image.crop((left, top, left + PREPROCESSING.size, top + PREPROCESSING.size)))
        ), label


def train_with_fastai(network: Network, method: Bosc, sources: dict[str, list[Path]]) -> None:
    patches = DecodedPatches(sources, STEP_COUNT * PRESET.batch_size, SEED)
    loader = DataLoader(patches, bs=PRESET.batch_size, num_workers=torch.get_num_threads())
    schedule = ParamScheduler(
        {"lr": lambda progress: compute_learning_rate(PRESET, round(progress * STEP_COUNT), STEP_COUNT)}
    )
    loaders = DataLoaders(loader, DataLoader([], bs=1), device=get_default_device())
    learner = Learner(
        loaders, network, method.loss(), Adam, cbs=[*method.callbacks(), schedule], wd=PRESET.weight_decay
    )
    with learner.no_logging():
        learner.fit(1)


def train_with_osia(network: Network, method: Bosc, sources: dict[str, list[Path]]) -> None:
    with (
        open_patch_cache(sources, PREPROCESSING, STEP_COUNT * PRESET.batch_size, SEED) as patch_cache,
        tempfile.TemporaryDirectory() as directory,
    ):
        train_network(
            network,
            method,
            patch_cache,
            [range(STEP_COUNT)],
            lambda: TrainingCheck(2, 1, 1),
            SEED,
            Path(directory, "checkpoint"),
        )


def time_pipeline(pipeline: str, name: str) -> None:
    data = prepare_training_data(name, KNOWN_CLASSES[name], seed=SEED)
    sources = {label: list(data.train["source"][data.train["label"] == label]) for label in data.classes}
    with seed_context(SEED):
        method = Bosc(len(data.classes), PREPROCESSING.size, PRESET)
        method.initialize_buffers(SEED)
        network = build_network(PRESET.backbone, method.outputs).to(get_default_device())
        start = time.perf_counter()
        {"plain": train_with_fastai, "osia": train_with_osia}[pipeline](
            network, method.to(get_default_device()), sources
        )
        seconds = time.perf_counter() - start
    check, _ = run_training_check(
        sample_balanced_rows(data.val, 600), PREPROCESSING, InferenceEngine(network, PREPROCESSING.size), method
    )
    rate = STEP_COUNT * PRESET.batch_size / seconds
    print(json.dumps({"per_second": rate, "accuracy": check.clean, "matched": check.matched}))


def compare_pipelines(name: str) -> dict[str, object]:
    row = {"data": name}
    for pipeline in ("plain", "osia"):
        run = json.loads(run_python(__file__, pipeline, name).output.splitlines()[-1])
        row |= {f"{pipeline}_{key}": value for key, value in run.items()}
    return row | {"ratio": row["osia_per_second"] / row["plain_per_second"]}


if __name__ == "__main__":
    if len(sys.argv) == 3:
        time_pipeline(*sys.argv[1:])
    else:
        write_benchmark_table([compare_pipelines(name) for name in KNOWN_CLASSES], "speed_training")
