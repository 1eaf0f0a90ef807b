"""How a frozen settings dataclass is declared, checked, read from TOML and compared with a stored record."""

import dataclasses
import difflib
import tomllib
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from .errors import AvshardsError

T = TypeVar("T")


def setting(
    default: T,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    formerly: Any = dataclasses.MISSING,
) -> T:
    """A dataclass field from which a flag, a TOML key and an entry of a stored record derive.

    Args:
        default: What new caches, runs and studies get.
        help: The help text of its flag.
        minimum: The lower bound that `check_settings` enforces.
        maximum: The upper bound.
        formerly: For a setting added after the first release, the value that behaves as avshards did without it.
            It is what a stored record that lacks the setting means, and it never changes.
    """
    metadata = {"help": help, "minimum": minimum, "maximum": maximum}
    if formerly is not dataclasses.MISSING:
        metadata["formerly"] = formerly
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Given(Generic[T]):
    """The settings of one kind that a user named, by flags or in a TOML file. The rest are left open."""

    kind: type[T]
    values: Mapping[str, Any]

    def __post_init__(self) -> None:
        refuse_unknown(self.values, self.kind)
        self.over(self.kind())  # checks the values

    @classmethod
    def of(cls, kind: type[T], asked: "T | Given[T] | None") -> "Given[T]":
        """What a caller asks for. A settings object names every setting, but for added ones at their defaults.

        Those are left open because the program may be older than they are.
        """
        if isinstance(asked, Given):
            return asked
        if asked is None:
            return cls(kind, {})
        unspoken = former_values(kind).keys() - changed_values(asked).keys()
        return cls(kind, _values_of(asked)).without(*unspoken)

    @property
    def settings(self) -> T:
        """With defaults for what is left open."""
        return self.over(self.kind())

    def over(self, base: T) -> T:
        """`base` with the named settings replaced. TOML's and JSON's arrays become tuples."""
        named = {name: tuple(value) if isinstance(value, list) else value for name, value in self.values.items()}
        return self.kind(**_values_of(base) | named)

    def without(self, *names: str) -> "Given[T]":
        return Given(self.kind, {name: value for name, value in self.values.items() if name not in names})


def check_settings(settings: Any) -> None:
    """Raise unless every field has its declared type and lies within its bounds. Call it from `__post_init__`."""
    hints = get_type_hints(type(settings))
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if not _fits(value, hints[field.name]):
            raise AvshardsError(f"{field.name} is {value!r}; it must be {_describe(hints[field.name])}.")
        if not isinstance(value, int | float):
            continue
        minimum, maximum = field.metadata.get("minimum"), field.metadata.get("maximum")
        if minimum is not None and not value >= minimum:
            raise AvshardsError(f"{field.name} is {value!r}; it must be at least {minimum}.")
        if maximum is not None and not value <= maximum:
            raise AvshardsError(f"{field.name} is {value!r}; it must be at most {maximum}.")


def settings_from(kind: type[T], record: Mapping[str, Any]) -> T:
    """The settings that a stored record means. One that it lacks was added later, and takes its former value."""
    if newer := sorted(set(record) - _values_of(kind()).keys()):
        raise AvshardsError(f"The stored setting {newer[0]!r} is from a newer avshards than this one; upgrade it.")
    return Given(kind, {**former_values(kind), **record}).settings


def former_values(kind: Any) -> dict[str, Any]:
    """For each setting that was added after the first release, the value that stands for its absence."""
    added = [field for field in dataclasses.fields(kind) if "formerly" in field.metadata]
    return {field.name: field.metadata["formerly"] for field in added}


def defining_values(settings: Any) -> dict[str, Any]:
    """The values by which results are filed: all but the added settings that change nothing from before them."""
    former = former_values(settings)
    return {name: value for name, value in _values_of(settings).items() if name not in former or value != former[name]}


def changed_values(settings: Any) -> dict[str, Any]:
    """The values that differ from the defaults."""
    defaults = _values_of(type(settings)())
    return {name: value for name, value in _values_of(settings).items() if value != defaults[name]}


def refuse_unknown(values: Mapping[str, Any], *kinds: Any, also: Iterable[str] = ()) -> None:
    """Raise for a name that is a field of none of the dataclasses `kinds`, and not among `also`."""
    known = sorted([*also, *(field.name for kind in kinds for field in dataclasses.fields(kind))])
    for name in values:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(known)}."
            raise AvshardsError(f"There is no setting {name!r}; {hint}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise AvshardsError(f"Cannot read {path} as TOML: {error}") from error


def differences(stored: Any, asked: Any) -> list[str]:
    """One phrase per field in which two settings objects differ."""
    before = _values_of(stored)
    after = _values_of(asked)
    return [f"{name} is {before[name]!r}, not {after[name]!r}" for name in before if before[name] != after[name]]


def _values_of(settings: Any) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value in arguments
    if origin in (Union, types.UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is tuple:
        return isinstance(value, tuple) and all(_fits(item, arguments[0]) for item in value)
    if isinstance(value, bool):
        return hint is bool
    return isinstance(value, (int, float) if hint is float else hint)


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin in (Union, types.UnionType):
        return " or ".join(_describe(option) for option in arguments if option is not type(None))
    if origin is tuple:
        return f"a list, each item {_describe(arguments[0])}"
    return {bool: "true or false", int: "a whole number", float: "a number", str: "text"}.get(hint, hint.__name__)
