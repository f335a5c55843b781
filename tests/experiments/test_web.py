"""The measurements on web images."""

import pytest

from osia import Attributor
from osia.experiments.context import ExperimentContext
from osia.experiments.measurements import web


@pytest.mark.usefixtures("isolated_cache")
def test_interrupted_measurement_resumes_at_the_missing_condition(monkeypatch):
    monkeypatch.setattr(web, "WEB_CONDITIONS", {"untouched": "untouched", "tiny": "resize:0.1"})
    context, image_counts = ExperimentContext("builtin", "smoke"), []

    def interrupt_second_call(model, images, predict=Attributor.predict):
        image_counts.append(len(images))
        if len(image_counts) == 2:
            raise KeyboardInterrupt
        return predict(model, images)

    monkeypatch.setattr(Attributor, "predict", interrupt_second_call)
    with pytest.raises(KeyboardInterrupt):
        web.count_processing_outcomes(context, "patch-cnn")
    counts = web.count_processing_outcomes(context, "patch-cnn")
    assert counts.equals(web.count_processing_outcomes(context, "patch-cnn")) and len(image_counts) == 3
    assert counts.groupby("condition")["count"].sum().tolist() == image_counts[:2]
    assert set(counts.query("condition == 'tiny'")["outcome"]) == {"unscored"}
    assert "correct" in set(counts.query("condition == 'untouched'")["outcome"])
