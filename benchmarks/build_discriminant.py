"""Fit the scan's discriminant on the training sources of the public data sets, and write it to osia/assets.

Afterwards, run publish_runs.py --measurements scan_web alarms faces zebras.
"""

from pathlib import Path

import osia
from osia.detection.discriminant import DISCRIMINANT_FILE
from osia.experiments.context import ExperimentContext
from osia.experiments.measurements.scan_training import fit_web_discriminant
from osia.utils.serialization import serialize_tensors

if __name__ == "__main__":
    path = Path(osia.__file__).with_name("assets") / DISCRIMINANT_FILE
    path.write_bytes(serialize_tensors(fit_web_discriminant(ExperimentContext())))
    print(f"Wrote {path}.")
