"""`avshards audit`: leaks, shortcuts, losses and balance."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import AvshardsError
from .exit_status import ExitStatus
from .options import CacheArgument, with_settings
from .terminal import escaped, print_table

if TYPE_CHECKING:
    from ..manifests.audit.findings import Finding
    from ..manifests.audit.report import Audit

# How many examples a finding shows in the terminal; the page and the JSON have more.
_EXAMPLES = 3
# How many findings follow the summary of `preprocess`.
_SUMMARY_FINDINGS = 3


@with_settings
def audit(
    cache: CacheArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Also write one self-contained page.")] = None,
    faces: Annotated[bool, typer.Option(help="Show faces on the page; without them it can be shared.")] = True,
    against: Annotated[
        str | None, typer.Option(metavar="CACHE", help="Also look for people and files shared with this cache.")
    ] = None,
) -> None:
    """Can a score on this dataset be trusted? Exits with 1 where the split leaks."""
    import json
    from dataclasses import asdict

    from ..manifests.audit.report import audit_manifest
    from ..manifests.store import read_manifest

    if html and not html.lower().endswith((".html", ".htm")):
        raise AvshardsError(f"--html is {html!r}; give the name of a file that ends in .html.")
    manifest = read_manifest(cache)
    other_manifest = read_manifest(against) if against else None
    report = audit_manifest(manifest, against=other_manifest)
    if html:
        save_audit_page(html, cache, report, faces=faces)
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        print_audit(report)
    if html:
        typer.echo(f"Wrote {html}.", err=as_json)
    if report.leaks:
        raise typer.Exit(ExitStatus.FINDINGS)


def save_audit_page(file: str, cache: str, report: "Audit", *, faces: bool = True) -> None:
    """Write the audit as one HTML file; with `faces`, it shows stored crops too."""
    from ..manifests.audit.page import write_page

    sheets = []
    if faces and report.processed:
        from ..pipeline.previews.contact_sheets import contact_sheets

        sheets = contact_sheets(cache)
    write_page(file, cache, report, sheets=sheets)


def print_audit(report: "Audit") -> None:
    """Print the verdict, each finding with its advice, the score to beat, and the tables."""
    print(report.verdict)
    for finding in report.findings:
        print(f"\n{_headline(finding)}")
        for example in finding.examples[:_EXAMPLES]:
            print(f"  - {escaped(example)}")
        print(f"  {finding.advice}")
    if report.baseline:
        low, high = report.baseline.interval
        auc = report.baseline.auc
        print(f"\nThe score to beat: AUC {auc:.2f} ({low:.2f} to {high:.2f}) from trivial features alone.")
    _print_balance(report)
    _print_losses(report)
    if report.skipped:
        print()
    for reason in report.skipped:
        print(f"Skipped. {escaped(reason)}")


def print_audit_summary(cache: str) -> None:
    """Print the verdict and the worst findings, without the time that fitting the baseline takes."""
    from ..manifests.audit.report import audit_manifest
    from ..manifests.store import read_manifest

    report = audit_manifest(read_manifest(cache), with_baseline=False)
    print(f"Audit: {report.verdict} More: `avshards audit {shlex.quote(str(cache))}`.")
    for finding in report.findings[:_SUMMARY_FINDINGS]:
        print(f"  {_headline(finding)}")


def _headline(finding: "Finding") -> str:
    return escaped(f"{finding.severity.capitalize()}: {finding.message}")


def _print_balance(report: "Audit") -> None:
    rows = [(row.split, row.real, row.fake, row.people) for row in report.balance if row.protocol == "standard"]
    if rows:
        print()
        print_table(["split", "real", "fake", "people"], rows)


def _print_losses(report: "Audit") -> None:
    """Print what was lost of each label and of each flagged group, if anything was."""
    losses = [loss for loss in report.losses if loss.by == "label" or loss.flagged]
    if any(loss.missing or loss.failed or loss.unused for loss in losses):
        rows = [(loss.group, loss.videos, loss.missing, loss.failed, loss.unused) for loss in losses]
        print()
        print_table(["losses", "videos", "missing", "failed", "unused"], rows)
