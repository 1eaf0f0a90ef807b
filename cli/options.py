"""Flags and `--config FILE`, derived from settings dataclasses."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import typer

from ..core.errors import AvshardsError
from ..core.settings import Given, read_toml, refuse_unknown

CacheArgument = Annotated[str, typer.Argument(help="The cache: a folder or s3://bucket/prefix.", show_default=False)]
_CONFIG = "A TOML file of these options, named as the flags with underscores."


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the option `--config FILE`, and one flag for each field of its dataclass parameters.

    Every flag is a key of that TOML file, and overrides it. A parameter typed `Given[Settings]` gets only what the
    user named, and one typed `Settings` gets defaults for the rest.
    """
    parameters = inspect.signature(command).parameters
    kinds = _settings_classes(parameters)
    own = [parameter for name, parameter in parameters.items() if name not in kinds]

    def read_config(context: typer.Context, file: str | None) -> dict[str, Any]:
        """Runs before any other flag is read, so that the file can stand in for the command's own options."""
        from_file = read_toml(Path(file)) if file else {}
        options = _options_by_key(context, {parameter.name for parameter in own})
        refuse_unknown(from_file, *kinds.values(), also=options)
        context.default_map = {
            option.name: _as_typed(key, from_file[key], repeated=option.multiple)
            for key, option in options.items()
            if key in from_file
        }
        return from_file

    @functools.wraps(command)
    def run(*, config: dict[str, Any], **arguments: Any) -> None:
        for name, kind in kinds.items():
            flags = {field.name: arguments.pop(field.name) for field in dataclasses.fields(kind)}
            from_file = {key: value for key, value in config.items() if key in flags}
            from_flags = {key: value for key, value in flags.items() if value is not None}
            given = Given(kind, from_file | from_flags)
            takes_given = get_origin(parameters[name].annotation) is Given
            arguments[name] = given if takes_given else given.settings
        command(**arguments)

    # Typer reads a command's flags from its signature, so the wrapper gets one that has them all.
    config = _flag("config", str, typer.Option(metavar="FILE", help=_CONFIG, is_eager=True, callback=read_config))
    settings_flags = [flag for kind in kinds.values() for flag in _flags(kind)]
    everything = [*own, *settings_flags, config]
    run.__signature__ = inspect.Signature(everything)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in everything}
    return run


def _settings_classes(parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    """The dataclass of each parameter that is typed `Settings` or `Given[Settings]`."""
    kinds = {}
    for name, parameter in parameters.items():
        if get_origin(parameter.annotation) is Given:
            (kinds[name],) = get_args(parameter.annotation)
        elif dataclasses.is_dataclass(parameter.annotation):
            kinds[name] = parameter.annotation
    return kinds


def _options_by_key(context: typer.Context, names: set[str]) -> dict[str, Any]:
    """The options among the parameters `names`, each under its flag's name with underscores."""
    options = [option for option in context.command.params if option.name in names]
    flags = {option.opts[0]: option for option in options if option.opts[0].startswith("--")}
    return {flag.removeprefix("--").replace("-", "_"): option for flag, option in flags.items()}


def _as_typed(key: str, value: Any, *, repeated: bool) -> str | list[str]:
    """A TOML value as it would stand on the command line, where it gets the same checks."""
    if isinstance(value, dict) or (isinstance(value, list) and not repeated):
        raise AvshardsError(f"{key} is {value!r}; it must be a single value.")
    if not repeated:
        return str(value)
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]


def _flags(kind: Any) -> Iterator[inspect.Parameter]:
    """One flag for each field of a settings dataclass. Each is None unless the user gives it."""
    hints = get_type_hints(kind)
    for field in dataclasses.fields(kind):
        hint = hints[field.name]
        is_optional = type(None) in get_args(hint)
        if is_optional:
            hint = get_args(hint)[0]
        is_repeated = get_origin(hint) is tuple
        value_type = get_args(hint)[0] if is_repeated else hint

        # Choices pass as text, so that a flag and a TOML file get the same message for a wrong one.
        choices = None
        if get_origin(value_type) is Literal:
            choices = "|".join(get_args(value_type))
            value_type = str

        option = typer.Option(help=_help_of(field), metavar=choices, show_default=False)
        yield _flag(field.name, list[value_type] if is_repeated else value_type, option)  # type: ignore[valid-type]


def _help_of(field: dataclasses.Field[Any]) -> str:
    """A field's help with its default, which Typer does not know."""
    default = field.default
    if isinstance(default, tuple):
        default = " ".join(map(str, default))
    if default is None or default == "":
        return field.metadata["help"]
    return f"{field.metadata['help']}  [default: {default}]"


def _flag(name: str, hint: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[hint | None, option]
    )
