"""`PROCESSING_VERSION` changes when, and only when, the same video and settings give another sample."""

import itertools

from avshards.pipeline.processing_version import PROCESSING_VERSION
from support.processing_reference import FOLDER, differing_parts, make_samples, recorded

HOW_TO_RAISE = (
    "Samples have changed. If that is meant, raise PROCESSING_VERSION and record it: "
    "PYTHONPATH=tests python -m support.processing_reference NUMBER"
)


def test_the_code_makes_what_its_version_recorded():
    assert differing_parts(make_samples(), recorded(PROCESSING_VERSION)) == [], HOW_TO_RAISE


def test_every_version_is_recorded_and_differs_from_the_one_before():
    versions = sorted(int(file.stem) for file in FOLDER.glob("*.npz"))
    assert versions == list(range(1, PROCESSING_VERSION + 1))
    for earlier, later in itertools.pairwise(versions):
        assert differing_parts(recorded(later), recorded(earlier)), f"Version {later} outdates samples for nothing."


def test_a_crop_that_is_moved_by_a_hundredth_is_noticed():
    assert "tracked/crops" in differing_parts(make_samples(crop_drop=0.24), recorded(PROCESSING_VERSION))
