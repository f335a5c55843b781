"""Run every study and measurement that the local cache lacks, and publish the cached results.

The package gets the measurements and a summary of each run. The runs' per-image scores go to benchmarks/runs.
With --summaries-only, run nothing, and recompute the summaries from benchmarks/runs.
With --missing-only, keep each published file whose settings and method versions are current.
With --measurements, publish only those measurements, and no run.
In a new clone, a whole run takes hours. Afterwards, run the notebooks in nbs/results.
"""

import argparse
import shutil
from collections.abc import Iterable
from pathlib import Path

from osia.experiments.context import ExperimentContext
from osia.experiments.measurements.catalogue import (
    MEASUREMENTS,
    PUBLISHED_MEASUREMENTS_DIRECTORY,
    find_measurement_file,
    get_measurement_file_name,
    get_skip_reason,
    load_or_run_measurement,
)
from osia.experiments.runs import (
    Experiment,
    get_local_run_path,
    get_published_run_key,
    read_run,
    run_experiment,
    write_published_records,
)
from osia.experiments.studies import STUDIES, list_experiments

SCORES_DIRECTORY = Path(__file__).parent / "runs"


def index_experiments_by_path() -> dict[Path, Experiment]:
    experiments = [experiment for name in STUDIES for experiment in list_experiments(name)]
    return {SCORES_DIRECTORY / f"{get_published_run_key(experiment)}.json.xz": experiment for experiment in experiments}


def publish_scores(experiments: dict[Path, Experiment], missing_only: bool) -> None:
    for path, experiment in experiments.items():
        if missing_only and path.exists():
            continue
        run_experiment(experiment, since=0)
        shutil.copyfile(get_local_run_path(experiment), path)
    for stale_path in set(SCORES_DIRECTORY.iterdir()) - experiments.keys():
        stale_path.unlink()


def publish_measurements(names: Iterable[str], missing_only: bool) -> None:
    context = ExperimentContext(since=0)
    for name in names:
        is_published = (PUBLISHED_MEASUREMENTS_DIRECTORY / get_measurement_file_name(name)).exists()
        if get_skip_reason(name, context) or (missing_only and is_published):
            continue
        load_or_run_measurement(name, context)
        for stale_path in PUBLISHED_MEASUREMENTS_DIRECTORY.glob(f"{name}-*"):
            stale_path.unlink()
        shutil.copy(find_measurement_file(name, context), PUBLISHED_MEASUREMENTS_DIRECTORY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--summaries-only", action="store_true")
    parser.add_argument("--missing-only", action="store_true")
    parser.add_argument("--measurements", nargs="+", choices=MEASUREMENTS, metavar="NAME")
    options = parser.parse_args()
    if options.measurements:
        publish_measurements(options.measurements, options.missing_only)
        return
    experiments = index_experiments_by_path()
    if not options.summaries_only:
        publish_scores(experiments, options.missing_only)
    write_published_records(read_run(experiment, path) for path, experiment in experiments.items())
    if not options.summaries_only:
        publish_measurements(MEASUREMENTS, options.missing_only)


if __name__ == "__main__":
    main()
