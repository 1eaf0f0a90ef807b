"""Recording perturbations in the manifest, in the columns and the form that DFDC's own test set fills."""

import json

import pyarrow as pa

from ...manifests.rows import DescribedRow
from ...manifests.schema import with_columns
from ..settings import PreprocessSettings
from .plan import Change, PerturbationPlan, plan_for

_COLUMNS = ("augmenter", "distractor", "perturbation_parameters", "perturbed_by_avshards")


def with_perturbations(manifest: pa.Table, settings: PreprocessSettings) -> pa.Table:
    """Record what `settings` do to each video, beside what the dataset's makers had done to it already.

    Args:
        manifest: The manifest after a scan.
        settings: The cache's settings. Without `perturb` there is nothing to record.

    Returns:
        The manifest with every row recorded once: one that is `perturbed_by_avshards` already stays as it is.
    """
    if settings.perturb is None:
        return manifest
    rows = []
    for row in manifest.select(["key", *_COLUMNS]).to_pylist():
        if row["perturbed_by_avshards"]:
            rows.append(row)
        else:
            plan = plan_for(row["key"], settings.perturb, settings.perturb_seed)
            rows.append(_columns_after(row, plan, settings.perturb_seed))
    columns = {name: [row[name] for row in rows] for name in _COLUMNS}
    return with_columns(manifest, **columns)


def _columns_after(row: DescribedRow, plan: PerturbationPlan, seed: int) -> DescribedRow:
    """The perturbation columns of `row` once `plan` is carried out."""
    parameters = json.loads(row["perturbation_parameters"] or "{}")
    parameters["seed"] = seed
    for kind, change in (("augmenter", plan.augmenter), ("distractor", plan.distractor)):
        if change:
            of_the_source = parameters.get(kind) or {}
            parameters[kind] = of_the_source | {change.name: change.parameters}
    return {
        "augmenter": _joined_names(row["augmenter"], plan.augmenter),
        "distractor": _joined_names(row["distractor"], plan.distractor),
        "perturbation_parameters": json.dumps(parameters, sort_keys=True),
        "perturbed_by_avshards": True,
    }


def _joined_names(earlier: str | None, change: Change | None) -> str | None:
    """The names in `earlier` and that of `change`, sorted and joined as in `hflip+noise`."""
    if change is None:
        return earlier
    names = earlier.split("+") if earlier else []
    return "+".join(sorted([*names, change.name]))
