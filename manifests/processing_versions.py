"""Whether the samples of one manifest or several were all made in one way.

A sample's processing version says which way of cropping faces and reading sound made it. Where versions are mixed, a
model could learn the version in place of the label.
"""

import pyarrow as pa
import pyarrow.compute as pc

MIXED_VERSIONS_ADVICE = "Make all samples alike with the newest avshards: `avshards preprocess --retry outdated`."


def count_versions(*manifests: pa.Table) -> dict[int, int]:
    """The number of samples that each processing version made, the oldest first."""
    rows = pa.concat_tables(manifest.select(["processing_version"]) for manifest in manifests)
    versions = rows["processing_version"].drop_null()
    counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(versions).to_pylist()}
    return dict(sorted(counts.items()))


def describe_mixture(*manifests: pa.Table) -> str | None:
    """A sentence on the versions that made the samples, or None where one made them all."""
    counts = count_versions(*manifests)
    if len(counts) < 2:
        return None
    listed = ", ".join(f"{count:,} by version {version}" for version, count in counts.items())
    return f"The samples were made in different ways ({listed}), which a model could tell apart."
