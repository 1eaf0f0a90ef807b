"""The whole audit of a manifest."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import is_true
from ...core.text import counted
from ..processing_versions import MIXED_VERSIONS_ADVICE, describe_mixture
from ..protocols import list_protocols
from ..schema import SPLITS, upgraded
from ..splits.describe import awaiting_split
from ..splits.leaks import Leak
from ..splits.record import split_fingerprint, split_policy
from .attrition import Loss, find_losses, loss_findings
from .auc_test import clusters_of
from .balance import Balance, balance_findings, find_balance
from .baseline import Baseline, baseline_finding, fit_baseline
from .features import read_features
from .findings import Finding
from .leaks import held_out_techniques, leak_finding, leaks_between, leaks_within, unknown_people
from .shortcuts import MAX_MANIPULATIONS, Shortcut, find_shortcuts, shortcut_findings

_SUSPICIOUS_AUC = 0.9


@dataclass(frozen=True)
class Audit:
    verdict: str
    videos: int
    processed: int
    split_policy: str | None
    split_fingerprint: str | None
    findings: list[Finding]  # worst first
    skipped: list[str]  # what could not be checked, and why
    leaks: list[Leak]
    shortcuts: list[Shortcut]
    baseline: Baseline | None
    losses: list[Loss]
    balance: list[Balance]


def audit_manifest(manifest: pa.Table, *, against: pa.Table | None = None, with_baseline: bool = True) -> Audit:
    """Can a score on these videos be trusted? `against` is a second cache's manifest, to find what the two share."""
    manifest = upgraded(manifest)
    is_split = bool(is_true(pc.is_in(manifest["split"], pa.array(SPLITS))).any())
    processed = int(is_true(pc.equal(manifest["status"], "ok")).sum())
    clusters, features = clusters_of(manifest), read_features(manifest)
    protocols = list_protocols(manifest)

    leaks = leaks_within(manifest) if is_split else []
    leaks += [] if against is None else leaks_between(manifest, against)
    shortcuts = find_shortcuts(manifest, features, clusters)
    baseline = fit_baseline(manifest, features, clusters) if with_baseline else None
    losses = find_losses(manifest, clusters)
    balance = find_balance(manifest, protocols) if is_split else []
    flagged = list(shortcut_findings(shortcuts))
    findings = [
        *map(leak_finding, leaks),
        *(flagged or ([baseline_finding(baseline)] if baseline and baseline.flagged else [])),
        *_mixed_versions(manifest),
        *loss_findings(losses),
        *unknown_people(manifest),
        *held_out_techniques(manifest, protocols),
        *balance_findings(balance),
    ]

    skipped = list(_skipped(manifest, against, is_split, processed, shortcuts))
    if with_baseline and processed and is_split and baseline is None:
        skipped.append("The score to beat: train and test each need processed real and fake videos.")
    return Audit(
        verdict=_verdict(
            findings, is_complete=not skipped, is_begun=is_split or bool(shortcuts) or against is not None
        ),
        videos=len(manifest),
        processed=processed,
        split_policy=split_policy(manifest) if is_split else None,
        split_fingerprint=split_fingerprint(manifest) if is_split else None,
        findings=findings,
        skipped=skipped,
        leaks=leaks,
        shortcuts=shortcuts,
        baseline=baseline,
        losses=losses,
        balance=balance,
    )


def _mixed_versions(manifest: pa.Table) -> Iterator[Finding]:
    if mixture := describe_mixture(manifest):
        yield Finding("warning", "mixed_versions", mixture, MIXED_VERSIONS_ADVICE)


def _verdict(findings: list[Finding], *, is_complete: bool, is_begun: bool) -> str:
    leaks = sum(finding.severity == "leak" for finding in findings)
    shortcuts = sum(finding.severity == "shortcut" for finding in findings)
    if leaks:
        also = f" and {counted(shortcuts, 'shortcut')}" if shortcuts else ""
        return f"A score on this data cannot be trusted: it has {counted(leaks, 'leak')}{also}."
    if shortcuts:
        return f"A score on this data may overstate detection: it has {counted(shortcuts, 'shortcut')}."
    if not is_begun:
        return "Neither leaks nor shortcuts could be checked yet."
    if not is_complete or any(finding.kind == "nobody_named" for finding in findings):
        return "No leak or shortcut was found, but not everything could be checked."
    return "No leak or shortcut was found."


def _skipped(
    manifest: pa.Table, against: pa.Table | None, is_split: bool, processed: int, shortcuts: list[Shortcut]
) -> Iterator[str]:
    if not is_split:
        yield "Leaks, balance and the score to beat: there is no split yet. Run `avshards split`."
    if against is not None and any(table["identity"].null_count == len(table) for table in (manifest, against)):
        yield "People shared with the second cache: one of the two names nobody."
    if against is not None and against["content_hash"].null_count == len(against):
        yield "Files shared with the second cache: none of its videos is decoded yet."
    if is_split and (waiting := awaiting_split(manifest)):
        yield f"Leaks and balance of {counted(waiting, 'video')} without a split."
    if not processed:
        yield "Measured shortcuts, identical files and failures: no video is decoded yet. Run `avshards preprocess`."
    elif not shortcuts:
        yield "Shortcuts: they need processed real and fake videos."
    if processed and (pending := int(is_true(pc.equal(manifest["status"], "pending")).sum())):
        yield f"Shortcuts in {counted(pending, 'video')} that `avshards preprocess` has not reached."
    if unsure := [shortcut for shortcut in shortcuts if shortcut.auc >= _SUSPICIOUS_AUC and not shortcut.flagged]:
        first = unsure[0]
        yield (
            f"Judging {counted(len(unsure), 'high AUC')}, such as {first.auc:.2f} for {first.feature} on "
            f"{first.manipulation}: there are too few people to rule out chance."
        )
    if len({shortcut.manipulation for shortcut in shortcuts}) > MAX_MANIPULATIONS:
        yield f"Shortcuts of single manipulations beyond the {MAX_MANIPULATIONS} commonest."
