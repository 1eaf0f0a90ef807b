"""`avshards audit`: leaks, shortcuts, losses and balance."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import AvshardsError
from .options import CacheArgument, with_settings

if TYPE_CHECKING:
    from ..manifests.audit.report import Audit

_EXAMPLES = 3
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
    report = audit_manifest(read_manifest(cache), against=read_manifest(against) if against else None)
    if html:
        save_audit_page(html, cache, report, faces=faces)
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        print_audit(report)
    if html:
        typer.echo(f"Wrote {html}.", err=as_json)
    raise typer.Exit(1 if report.leaks else 0)


def save_audit_page(file: str, cache: str, report: "Audit", *, faces: bool = True) -> None:
    from ..manifests.audit.page import write_page

    sheets = []
    if faces and report.processed:
        from ..pipeline.previews.contact_sheets import contact_sheets

        sheets = contact_sheets(cache)
    write_page(file, cache, report, sheets=sheets)


def print_audit(report: "Audit") -> None:
    from .terminal import print_table

    print(report.verdict)
    for finding in report.findings:
        print(_printable(f"{finding.severity.capitalize()}: {finding.message}", "\n"))
        for example in finding.examples[:_EXAMPLES]:
            print(_printable(example, "  - "))
        print(f"  {finding.advice}")
    if baseline := report.baseline:
        low, high = baseline.interval
        print(f"\nThe score to beat: AUC {baseline.auc:.2f} ({low:.2f} to {high:.2f}) from trivial features alone.")
    if rows := [(row.split, row.real, row.fake, row.people) for row in report.balance if row.protocol == "standard"]:
        print()
        print_table(["split", "real", "fake", "people"], rows)
    losses = [loss for loss in report.losses if loss.by == "label" or loss.flagged]
    if any(loss.missing or loss.failed or loss.unused for loss in losses):
        print()
        print_table(
            ["losses", "videos", "missing", "failed", "unused"],
            [(loss.group, loss.videos, loss.missing, loss.failed, loss.unused) for loss in losses],
        )
    if report.skipped:
        print("", *(_printable(reason, "Skipped. ") for reason in report.skipped), sep="\n")


def print_audit_summary(cache: str) -> None:
    """The verdict and the worst findings, without the time that fitting the baseline takes."""
    from ..manifests.audit.report import audit_manifest
    from ..manifests.store import read_manifest

    report = audit_manifest(read_manifest(cache), with_baseline=False)
    print(f"Audit: {report.verdict} More: `avshards audit {shlex.quote(str(cache))}`.")
    for finding in report.findings[:_SUMMARY_FINDINGS]:
        print(_printable(f"{finding.severity.capitalize()}: {finding.message}", "  "))


def _printable(text: str, start: str) -> str:
    """Names come from users' files, and a terminal would act on their control characters."""
    return start + (text if text.isprintable() else repr(text)[1:-1])
