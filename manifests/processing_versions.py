"""Whether a manifest's samples were all made in one way."""

import pyarrow as pa
import pyarrow.compute as pc


def count_versions(manifest: pa.Table) -> dict[int, int]:
    """The number of samples that each processing version made, the oldest first."""
    counts = pc.value_counts(manifest["processing_version"].drop_null()).to_pylist()
    return dict(sorted((count["values"], count["counts"]) for count in counts))


def describe_mixture(manifest: pa.Table) -> str | None:
    """A sentence on the versions that made the samples; None where one made them all."""
    counts = count_versions(manifest)
    if len(counts) < 2:
        return None
    listed = ", ".join(f"{count:,} by version {version}" for version, count in counts.items())
    return f"The samples were made in different ways ({listed}), which a model could tell apart."
