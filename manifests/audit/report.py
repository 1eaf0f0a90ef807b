"""The whole audit of a manifest: every check in turn, what could not be checked, and the verdict."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from ...core.arrays import equals, has_values, is_in
from ...core.text import counted
from ..processing_versions import MIXED_VERSIONS_ADVICE, describe_mixture
from ..protocols import list_protocols
from ..schema import SPLITS, Status, upgraded
from ..splits.describe import awaiting_split
from ..splits.leaks import Leak
from ..splits.record import split_fingerprint, split_policy
from .attrition import Attrition, attrition_findings, find_attrition
from .auc_test import clusters_of
from .balance import Balance, balance_findings, find_balance
from .baseline import Baseline, baseline_finding, fit_baseline
from .features import read_features
from .findings import Finding
from .leaks import (
    NOBODY_NAMED,
    held_out_technique_findings,
    leak_finding,
    leaks_between,
    leaks_within,
    unknown_people_findings,
)
from .shortcuts import MAX_MANIPULATIONS, Shortcut, ShortcutSearch, find_shortcuts

# An AUC this high is mentioned even where it is not significant, since with few people a perfect shortcut is not.
_SUSPICIOUS_AUC = 0.9


@dataclass(frozen=True)
class Audit:
    """Everything that an audit found. The fields are the keys of `avshards audit --json`."""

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
    losses: list[Attrition]
    balance: list[Balance]


def audit_manifest(manifest: pa.Table, *, against: pa.Table | None = None, with_baseline: bool = True) -> Audit:
    """Check whether a score on these videos can be trusted.

    Args:
        manifest: A cache's manifest, at any stage. Checks that need a split or decoded videos are skipped without.
        against: A second cache's manifest, to find the people and files that the two share.
        with_baseline: Whether to fit the model of trivial features, whose score a detector has to beat.

    Returns:
        The verdict, the findings, and the figures behind them.
    """
    manifest = upgraded(manifest)
    is_split = bool(is_in(manifest["split"], SPLITS).any())
    num_processed = _count_with_status(manifest, Status.OK)
    clusters = clusters_of(manifest)
    features = read_features(manifest)
    protocols = list_protocols(manifest)

    leaks = leaks_within(manifest) if is_split else []
    if against is not None:
        leaks.extend(leaks_between(manifest, against))
    search = find_shortcuts(manifest, features, clusters)
    baseline = fit_baseline(manifest, features, clusters) if with_baseline else None
    attrition = find_attrition(manifest, clusters)
    balance = find_balance(manifest, protocols) if is_split else []

    findings = [
        *map(leak_finding, leaks),
        *_shortcut_findings(search, baseline),
        *_mixed_version_findings(manifest),
        *attrition_findings(attrition),
        *unknown_people_findings(manifest),
        *held_out_technique_findings(manifest, protocols),
        *balance_findings(balance),
    ]
    skipped = [
        *_skipped_leak_checks(manifest, against, is_split=is_split),
        *_skipped_shortcut_checks(manifest, search, num_processed=num_processed),
    ]
    expects_baseline = with_baseline and is_split and num_processed > 0
    if expects_baseline and baseline is None:
        skipped.append("The score to beat: train and test each need processed real and fake videos.")

    checked_anything = is_split or against is not None or bool(search.shortcuts)
    return Audit(
        verdict=_verdict(findings, checked_anything=checked_anything, skipped_anything=bool(skipped)),
        videos=len(manifest),
        processed=num_processed,
        split_policy=split_policy(manifest) if is_split else None,
        split_fingerprint=split_fingerprint(manifest) if is_split else None,
        findings=findings,
        skipped=skipped,
        leaks=leaks,
        shortcuts=search.shortcuts,
        baseline=baseline,
        losses=attrition,
        balance=balance,
    )


def _count_with_status(manifest: pa.Table, status: Status) -> int:
    return int(equals(manifest["status"], status).sum())


def _shortcut_findings(search: ShortcutSearch, baseline: Baseline | None) -> list[Finding]:
    """The features that are shortcuts alone. A high baseline is news only where none is."""
    if search.findings:
        return search.findings
    if baseline is not None and baseline.flagged:
        return [baseline_finding(baseline)]
    return []


def _mixed_version_findings(manifest: pa.Table) -> Iterator[Finding]:
    mixture = describe_mixture(manifest)
    if mixture:
        yield Finding("warning", "mixed_versions", mixture, MIXED_VERSIONS_ADVICE)


def _skipped_leak_checks(manifest: pa.Table, against: pa.Table | None, *, is_split: bool) -> Iterator[str]:
    if not is_split:
        yield "Leaks, balance and the score to beat: there is no split yet. Run `avshards split`."
    if against is not None:
        if not has_values(manifest["identity"]) or not has_values(against["identity"]):
            yield "People shared with the second cache: one of the two names nobody."
        if not has_values(against["content_hash"]):
            yield "Files shared with the second cache: none of its videos is decoded yet."
    if is_split:
        num_waiting = awaiting_split(manifest)
        if num_waiting:
            yield f"Leaks and balance of {counted(num_waiting, 'video')} without a split."


def _skipped_shortcut_checks(manifest: pa.Table, search: ShortcutSearch, *, num_processed: int) -> Iterator[str]:
    shortcuts = search.shortcuts
    if num_processed == 0:
        yield "Measured shortcuts, identical files and failures: no video is decoded yet. Run `avshards preprocess`."
    else:
        if not shortcuts:
            yield "Shortcuts: they need processed real and fake videos."
        num_pending = _count_with_status(manifest, Status.PENDING)
        if num_pending:
            yield f"Shortcuts in {counted(num_pending, 'video')} that `avshards preprocess` has not reached."

    suspicious = [shortcut for shortcut in shortcuts if shortcut.auc >= _SUSPICIOUS_AUC and not shortcut.flagged]
    if suspicious:
        highest = suspicious[0]
        yield (
            f"Judging {counted(len(suspicious), 'high AUC')}, such as {highest.auc:.2f} for {highest.feature} on "
            f"{highest.manipulation}: there are too few people to rule out chance."
        )

    if shortcuts and search.skipped_manipulations:
        yield f"Shortcuts of single manipulations beyond the {MAX_MANIPULATIONS} commonest."


def _verdict(findings: list[Finding], *, checked_anything: bool, skipped_anything: bool) -> str:
    """The audit in one sentence."""
    count_of = Counter(finding.severity for finding in findings)
    leaks = counted(count_of["leak"], "leak")
    shortcuts = counted(count_of["shortcut"], "shortcut")
    if count_of["leak"] and count_of["shortcut"]:
        return f"A score on this data cannot be trusted: it has {leaks} and {shortcuts}."
    if count_of["leak"]:
        return f"A score on this data cannot be trusted: it has {leaks}."
    if count_of["shortcut"]:
        return f"A score on this data may overstate detection: it has {shortcuts}."
    if not checked_anything:
        return "Neither leaks nor shortcuts could be checked yet."
    if skipped_anything or any(finding.kind == NOBODY_NAMED for finding in findings):
        return "No leak or shortcut was found, but not everything could be checked."
    return "No leak or shortcut was found."
