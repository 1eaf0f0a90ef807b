"""An audit as one self-contained HTML page. Its charts are markup, so every name in them is escaped text."""

import base64
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.storage import Location, Place
from ...core.text import share
from ..protocols import REAL, manipulation_array
from ..schema import SPLITS
from ..store import read_manifest
from .attrition import has_failed
from .features import FEATURES
from .report import Audit
from .shortcuts import ALL_FAKES, MAX_MANIPULATIONS

BINS = 20
_BIN_WIDTHS_MS = (5, 10, 20, 25, 50, 100, 200, 500)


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
    title: str
    strips: list[Strip]


def write_page(file: Place, cache: Place, report: Audit, *, sheets: Sequence[ContactSheet] = ()) -> None:
    """Of the cache's address, the page shows only the last part."""
    manifest = read_manifest(cache)
    kinds = manipulation_array(manifest).fill_null("unlabelled")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(count="{:,}".format, share=share, base64=lambda raw: base64.b64encode(raw).decode())
    template = environment.from_string((resources.files(__package__) / "page.html.jinja").read_text(encoding="utf-8"))
    bin_ms, histograms = _silence_histograms(manifest, kinds)
    compared = {shortcut.manipulation for shortcut in report.shortcuts}
    page = template.render(
        report=report,
        name=Location.of(cache).name,
        dataset=", ".join(manifest["dataset"].unique().drop_null().to_pylist()),
        bin_ms=bin_ms,
        histograms=histograms,
        titles={column: title for column, (title, _) in FEATURES.items()},
        compared=sorted(compared, key=lambda name: (name != ALL_FAKES, name)),
        shortcuts={(shortcut.feature, shortcut.manipulation): shortcut for shortcut in report.shortcuts},
        splits=SPLITS,
        counts=_counts(manifest, kinds) if report.balance else {},
        protocols=[(name, list(rows)) for name, rows in itertools.groupby(report.balance, lambda row: row.protocol)],
        sheets=sheets,
    )
    Location.of(file).write_bytes(page.encode())


def _commonest(kinds: pa.ChunkedArray) -> list[str]:
    """The reals first, and then by name."""
    found = sorted(kinds.value_counts().to_pylist(), key=lambda kind: (kind["values"] != REAL, -kind["counts"]))
    return sorted((kind["values"] for kind in found[: 1 + MAX_MANIPULATIONS]), key=lambda name: (name != REAL, name))


def _silence_histograms(manifest: pa.Table, kinds: pa.ChunkedArray) -> tuple[int, dict[str, list[int]]]:
    """The width of a bin, and each manipulation's counts. The last bin takes everything longer."""
    measured = pc.and_(pc.equal(manifest["status"], "ok"), pc.is_valid(manifest["leading_silence_s"]))
    silence_ms, kinds = (
        np.round(1000 * manifest["leading_silence_s"].filter(measured).to_numpy()),
        kinds.filter(measured),
    )
    if not len(kinds):
        return 0, {}
    most_ms = np.quantile(silence_ms, 0.98)
    bin_ms = next((width for width in _BIN_WIDTHS_MS if width * (BINS - 1) > most_ms), _BIN_WIDTHS_MS[-1])
    bins = np.minimum(silence_ms // bin_ms, BINS - 1).astype(int)
    return bin_ms, {
        name: np.bincount(bins[pc.equal(kinds, name).to_numpy()], minlength=BINS).tolist() for name in _commonest(kinds)
    }


def _counts(manifest: pa.Table, kinds: pa.ChunkedArray) -> dict[str, list[int]]:
    """Each manipulation's videos in train, val and test, without those that failed."""
    usable = ~has_failed(manifest)
    table = pa.table({"kind": kinds, "split": manifest["split"]}).filter(usable)
    found = table.group_by(["kind", "split"]).aggregate([([], "count_all")]).to_pylist()
    counts = {(row["kind"], row["split"]): row["count_all"] for row in found}
    return {name: [counts.get((name, split), 0) for split in SPLITS] for name in _commonest(table["kind"])}
