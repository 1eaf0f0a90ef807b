import json
from dataclasses import asdict

import numpy as np
import pytest

from avshards.core.errors import AvshardsError
from avshards.manifests.store import CacheRecord, read_record
from avshards.pipeline import PreprocessSettings


@pytest.mark.parametrize(
    ("change", "entry"),
    [({"source_root": None}, "source_root"), ({"earlier_roots": ["a", 3]}, "earlier_roots.1"), ({"mine": 1}, "mine")],
)
def test_a_damaged_record_gets_one_line_with_the_entry(tmp_path, change, entry):
    (tmp_path / "cache.json").write_text(json.dumps(asdict(CacheRecord("videos", "list")) | change))
    with pytest.raises(AvshardsError, match=entry) as raised:
        read_record(tmp_path)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("values", [{"crop_size": 32.0}, {"crop_size": True}, {"align": 1}, {"crop_scale": "2"}])
def test_a_setting_of_another_type_is_refused(values):
    with pytest.raises(AvshardsError, match="it must be"):
        PreprocessSettings(**values)


def test_numbers_are_kept_as_given_unless_json_could_not_store_them():
    settings = PreprocessSettings(crop_scale=2, crop_drop=np.float32(0.5))
    assert json.dumps([settings.crop_scale, settings.crop_drop]) == "[2, 0.5]"
