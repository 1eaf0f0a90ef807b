"""An audit as one self-contained HTML page. Its charts are markup, so every name in them is escaped text."""

import base64
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
import numpy as np
import pyarrow as pa

from ...core.arrays import equals, is_true
from ...core.storage import Location, Place
from ...core.text import share
from ..protocols import manipulation_array
from ..schema import SPLITS, Label, Status
from ..store import read_manifest
from .attrition import has_failed
from .balance import Balance
from .features import FEATURE_SPECS
from .report import Audit
from .shortcuts import ALL_FAKES, MAX_MANIPULATIONS

_TEMPLATE_FILE = "page.html.jinja"
# The bars of a histogram, few enough for four charts side by side. The last bar takes everything longer.
_NUM_BINS = 20
# The widths that a bar may have, which all give round numbers on the axis.
_BIN_WIDTHS_MS = (5, 10, 20, 25, 50, 100, 200, 500)
# The axis reaches this quantile, so that a few long silences do not squeeze the rest into one bar.
_AXIS_QUANTILE = 0.98


@dataclass(frozen=True)
class Strip:
    """A few frames of a video's main track, side by side."""

    path: str
    manipulation: str
    detected_share: float | None
    face_score: float | None
    jpeg: bytes | None  # None where the sample cannot be read


@dataclass(frozen=True)
class ContactSheet:
    """Strips that the page shows under one heading."""

    title: str
    strips: list[Strip]


@dataclass(frozen=True)
class _Histograms:
    bin_ms: int
    counts: dict[str, list[int]]  # the videos in each bin, by manipulation


def write_page(file: Place, cache: Place, report: Audit, *, sheets: Sequence[ContactSheet] = ()) -> None:
    """Write an audit's page.

    Args:
        file: Where to write it.
        cache: The cache that was audited. Of its address, the page shows only the last part.
        report: The cache's audit.
        sheets: The pictures of faces to show. Without any, the page holds no picture.
    """
    manifest = read_manifest(cache)
    manipulations = manipulation_array(manifest).fill_null("unlabelled")
    datasets = manifest["dataset"].unique().drop_null().to_pylist()
    compared = {shortcut.manipulation for shortcut in report.shortcuts}
    page = _load_template().render(
        report=report,
        cache_name=Location.of(cache).name,
        dataset=", ".join(datasets),
        splits=SPLITS,
        silence=_silence_histograms(manifest, manipulations),
        videos_per_split=_videos_per_split(manifest, manipulations) if report.balance else {},
        sheets=sheets,
        feature_specs=FEATURE_SPECS,
        compared=sorted(compared, key=lambda name: (name != ALL_FAKES, name)),
        shortcuts={(shortcut.feature, shortcut.manipulation): shortcut for shortcut in report.shortcuts},
        balance_by_protocol=_by_protocol(report.balance),
    )
    Location.of(file).write_bytes(page.encode())


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["count"] = "{:,}".format
    environment.filters["share"] = share
    environment.filters["base64"] = lambda raw: base64.b64encode(raw).decode()
    source = (resources.files(__package__) / _TEMPLATE_FILE).read_text(encoding="utf-8")
    return environment.from_string(source)


def _names_to_chart(manipulations: pa.ChunkedArray) -> list[str]:
    """The reals, and then the commonest manipulations by name."""
    count_of = {entry["values"]: entry["counts"] for entry in manipulations.value_counts().to_pylist()}
    by_priority = sorted(count_of, key=lambda name: (name != Label.REAL, -count_of[name]))
    charted = by_priority[: 1 + MAX_MANIPULATIONS]
    return sorted(charted, key=lambda name: (name != Label.REAL, name))


def _silence_histograms(manifest: pa.Table, manipulations: pa.ChunkedArray) -> _Histograms | None:
    """The leading silence of each manipulation, on one axis. None where no processed video has sound."""
    silence_s = manifest["leading_silence_s"]
    is_measured = equals(manifest["status"], Status.OK) & is_true(silence_s.is_valid())
    if not is_measured.any():
        return None
    silence_ms = np.round(1000 * silence_s.filter(is_measured).to_numpy())
    manipulations = manipulations.filter(is_measured)

    bin_ms = _bin_width_ms(np.quantile(silence_ms, _AXIS_QUANTILE))
    bin_of_video = np.minimum(silence_ms // bin_ms, _NUM_BINS - 1).astype(int)
    counts = {}
    for name in _names_to_chart(manipulations):
        bins = bin_of_video[equals(manipulations, name)]
        counts[name] = np.bincount(bins, minlength=_NUM_BINS).tolist()
    return _Histograms(bin_ms, counts)


def _bin_width_ms(longest_ms: float) -> int:
    """The narrowest width with which `longest_ms` falls before the last bin, or else the widest."""
    for width_ms in _BIN_WIDTHS_MS:
        if width_ms * (_NUM_BINS - 1) > longest_ms:
            return width_ms
    return _BIN_WIDTHS_MS[-1]


def _videos_per_split(manifest: pa.Table, manipulations: pa.ChunkedArray) -> dict[str, list[int]]:
    """Each manipulation's videos in train, val and test, without those that failed."""
    videos = pa.table({"manipulation": manipulations, "split": manifest["split"]})
    usable = videos.filter(~has_failed(manifest))
    groups = usable.group_by(["manipulation", "split"]).aggregate([([], "count_all")])
    count_of = Counter({(group["manipulation"], group["split"]): group["count_all"] for group in groups.to_pylist()})
    return {name: [count_of[name, split] for split in SPLITS] for name in _names_to_chart(usable["manipulation"])}


def _by_protocol(balance: list[Balance]) -> dict[str, list[Balance]]:
    by_protocol = defaultdict(list)
    for entry in balance:
        by_protocol[entry.protocol].append(entry)
    return by_protocol
