"""Fit the pretrained model on the public files that osia/assets lists, and publish it with its measurement.

The first run downloads 3.7 GB of generated images and 0.8 GB of photographs, and verifies each file's SHA-256.
A stopped run resumes.
Run it after any change to the results of the default method.
"""

import shutil

from publish_runs import publish_measurements

from osia.attribution.storage import PRETRAINED_DIRECTORY
from osia.devices import configure_malloc
from osia.experiments.context import ExperimentContext
from osia.experiments.measurements.pretrained import ensure_pretrained_fit

if __name__ == "__main__":
    configure_malloc()
    directory = ensure_pretrained_fit(ExperimentContext(since=0))
    publish_measurements(["pretrained"], missing_only=False)
    shutil.copytree(directory / "model", PRETRAINED_DIRECTORY, dirs_exist_ok=True)
