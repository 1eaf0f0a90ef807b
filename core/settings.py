"""How a frozen settings dataclass is declared, checked, read from TOML and compared with a stored record.

Each setting is one field, made by `setting`. Its flag, its TOML key and its entry in a cache's or a run's record all
derive from that field. `Given` tells a setting that the user named from one left at its default, so that resuming can
take the rest from the record.
"""

import dataclasses
import difflib
import functools
import tomllib
import types
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from .errors import AvshardsError

T = TypeVar("T")

_TYPE_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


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
        added_at_default = former_values(kind).keys() - changed_values(asked).keys()
        return cls(kind, _values_of(asked)).without(*added_at_default)

    @property
    def settings(self) -> T:
        """The whole settings, with defaults for what is left open."""
        return self.over(self.kind())

    def over(self, base: T) -> T:
        """`base` with the named settings replaced. TOML's and JSON's arrays become tuples."""
        named = {name: tuple(value) if isinstance(value, list) else value for name, value in self.values.items()}
        return self.kind(**_values_of(base) | named)

    def without(self, *names: str) -> "Given[T]":
        """The same, with `names` left open."""
        return Given(self.kind, {name: value for name, value in self.values.items() if name not in names})


def check_settings(settings: Any) -> None:
    """Raise unless every field has its declared type and lies within its bounds. Call it from `__post_init__`."""
    kind: type = type(settings)
    checkers = _type_checkers(kind)
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        hint, check_type = checkers[field.name]
        try:
            checked = check_type(value, strict=True)
        except ValueError:
            raise AvshardsError(f"{field.name} is {value!r}; it must be {_describe(hint)}.") from None
        if not isinstance(checked, int | float):
            continue
        _check_bounds(field, value)
        if not isinstance(value, int | float):  # such as NumPy's float32, which JSON could not store
            object.__setattr__(settings, field.name, checked)


def settings_from(kind: type[T], record: Mapping[str, Any]) -> T:
    """The settings that a stored record means. One that it lacks was added later, and takes its former value."""
    newer = sorted(record.keys() - _values_of(kind()).keys())
    if newer:
        raise AvshardsError(f"The stored setting {newer[0]!r} is from a newer avshards than this one; upgrade it.")
    return Given(kind, {**former_values(kind), **record}).settings


def former_values(kind: Any) -> dict[str, Any]:
    """For each setting that was added after the first release, the value that stands for its absence."""
    added = [field for field in dataclasses.fields(kind) if "formerly" in field.metadata]
    return {field.name: field.metadata["formerly"] for field in added}


def defining_values(settings: Any) -> dict[str, Any]:
    """The values by which results are filed: all but the added settings that change nothing from before them."""
    former = former_values(settings)
    values = _values_of(settings)
    as_formerly = {name for name in former if values[name] == former[name]}
    return {name: value for name, value in values.items() if name not in as_formerly}


def changed_values(settings: Any) -> dict[str, Any]:
    """The values that differ from the defaults."""
    defaults = _values_of(type(settings)())
    return {name: value for name, value in _values_of(settings).items() if value != defaults[name]}


def refuse_unknown(values: Mapping[str, Any], *kinds: Any, also: Iterable[str] = ()) -> None:
    """Raise for a name that is a field of none of the dataclasses `kinds`, and not among `also`."""
    field_names = [field.name for kind in kinds for field in dataclasses.fields(kind)]
    known = sorted([*also, *field_names])
    for name in values:
        if name in known:
            continue
        close = difflib.get_close_matches(name, known, n=1)
        if close:
            raise AvshardsError(f"There is no setting {name!r}; did you mean {close[0]!r}?")
        raise AvshardsError(f"There is no setting {name!r}; the settings are {', '.join(known)}.")


def read_toml(path: Path) -> dict[str, Any]:
    """The content of a user's TOML file."""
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


@functools.cache
def _type_checkers(kind: type) -> dict[str, tuple[Any, Callable[..., Any]]]:
    """Each field's declared type, and pydantic's check for it."""
    from pydantic import TypeAdapter  # not at the top, since `--help` reads the fields and checks no value

    return {name: (hint, TypeAdapter(hint).validate_python) for name, hint in get_type_hints(kind).items()}


def _check_bounds(field: dataclasses.Field[Any], value: float) -> None:
    minimum = field.metadata.get("minimum")
    maximum = field.metadata.get("maximum")
    # The comparisons are negated so that NaN fails them.
    if minimum is not None and not value >= minimum:
        raise AvshardsError(f"{field.name} is {value!r}; it must be at least {minimum}.")
    if maximum is not None and not value <= maximum:
        raise AvshardsError(f"{field.name} is {value!r}; it must be at most {maximum}.")


def _describe(hint: Any) -> str:
    """A declared type in a user's words."""
    origin = get_origin(hint)
    arguments = get_args(hint)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin in (Union, types.UnionType):
        return " or ".join(_describe(option) for option in arguments if option is not types.NoneType)
    if origin is tuple:
        return f"a list, each item {_describe(arguments[0])}"
    return _TYPE_WORDS.get(hint, hint.__name__)
