"""Property-based tests of the metrics, conformal p-values and patch extraction."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from osia import au_oscr, auroc
from osia.calibration import compute_conformal_pvalues
from osia.images.preprocessing import PATCH_GRID_STRIDE, Preprocessing

property_settings = settings(derandomize=True, max_examples=60, deadline=None, database=None)
tied_scores = st.lists(st.integers(0, 5), min_size=1, max_size=25)


@property_settings
@given(tied_scores, tied_scores)
def test_auroc_agrees_with_scikit_learn(known_scores, unknown_scores):
    assert auroc(known_scores, unknown_scores) == pytest.approx(
        roc_auc_score([1] * len(known_scores) + [0] * len(unknown_scores), known_scores + unknown_scores)
    )


@property_settings
@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=25), tied_scores)
def test_au_oscr_equals_fraction_of_correctly_classified_and_ranked_pairs(known_samples, unknown_scores):
    known_scores, is_correct = zip(*known_samples, strict=True)
    margins = np.subtract.outer(known_scores, unknown_scores)
    pair_values = np.array(is_correct)[:, None] * ((margins > 0) + (margins == 0) / 2)
    assert au_oscr(known_scores, is_correct, unknown_scores) == pytest.approx(pair_values.mean())


@property_settings
@given(tied_scores, st.floats(0.01, 0.99))
def test_leave_one_out_false_rejection_rate_is_at_most_nominal(scores, rate):
    p_values = [compute_conformal_pvalues(np.delete(scores, i), [score])[0] for i, score in enumerate(scores)]
    assert np.mean(np.array(p_values) <= rate) <= rate


@property_settings
@given(st.integers(64, 300), st.integers(64, 300), st.sampled_from([16, 24, 32, 64]), st.sampled_from([None, 7]))
def test_patches_are_grid_aligned_and_within_bounds(height, width, patch_size, patch_count):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    patches, boxes = Preprocessing(patch_size, 32).extract_patches(pixels, patch_count)
    assert patches.shape[1:] == (patch_size, patch_size, 3)
    assert 1 <= len(np.unique(boxes, axis=0)) == len(patches) <= (patch_count or 32)
    assert not (boxes[:, :2] % PATCH_GRID_STRIDE).any()
    assert (boxes[:, :2] + patch_size <= (height, width)).all()
