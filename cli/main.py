"""The entry point: registers the commands and turns a user's mistake into one line."""

import importlib
import sys
import traceback
from typing import Annotated

import typer

from ..core.errors import AvshardsError
from ..core.memory import claim_process
from .exit_status import ExitStatus

# Each is a function of that name in a module of that name.
COMMANDS = (
    "demo",
    "preprocess",
    "scan",
    "split",
    "protocols",
    "query",
    "audit",
    "show",
    "verify",
    "export",
    "train",
    "evaluate",
    "predict",
    "study",
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # slow to import, and most commands do without it

        print(f"avshards {version('avshards')}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Videos to shards, leak-free splits and SIMBA, for audio-video deepfake research."""


def _commands_to_load(arguments: list[str]) -> tuple[str, ...]:
    """The command that is asked for, alone, so that it starts sooner; or all, for the help."""
    if arguments and arguments[0] in COMMANDS:
        return (arguments[0],)
    return COMMANDS


def main(arguments: list[str] | None = None) -> None:
    """Run the command that `arguments` name, by default those of this process, and exit with its status."""
    if arguments is None:  # run as a program, not called by one
        claim_process()
        arguments = sys.argv[1:]
    app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback()(_program)
    for name in _commands_to_load(arguments):
        module = importlib.import_module(f".{name}", __package__)
        app.command(name)(getattr(module, name))
    try:
        app(arguments, prog_name="avshards")
    except (AvshardsError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(ExitStatus.NOT_DONE.value)
    except Exception:
        # Python's own status for this is 1, which here means "done, with findings".
        traceback.print_exc()
        sys.exit(ExitStatus.NOT_DONE.value)
