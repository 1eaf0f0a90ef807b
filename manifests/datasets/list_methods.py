"""How a list's fakes were made: its `method` and `family` columns."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ...core.tables import Sheet
from ...core.text import examples
from ..schema import Label
from .description import FAMILIES, MetadataRow
from .values import parse_lower_text

# What people type as the method of a real video, to say that it has none.
_WORDS_FOR_NO_METHOD = ("real", "original")


@dataclass(frozen=True)
class Methods:
    names: list[str | None]  # of each row's method
    columns_by_name: dict[str, MetadataRow]  # the `techniques` and `families` of each method
    notes: list[str]


def read_methods(sheet: Sheet, labels: list[Label | None]) -> Methods:
    """The method of each row. A real video has none, and a fake with only a family has that for its method.

    Raises:
        AvshardsError: The list gives one method two families.
    """
    typed_methods = sheet.parsed("method", parse_lower_text)
    typed_families = sheet.parsed("family", parse_lower_text)

    names: list[str | None] = []
    ignored = set()
    stand_ins = set()
    for method, family, label in zip(typed_methods, typed_families, labels, strict=True):
        if label == Label.REAL:
            if method and method not in _WORDS_FOR_NO_METHOD:
                ignored.add(method)
            names.append(None)
        elif method and method != "real":
            names.append(method)
        elif family and label == Label.FAKE:
            stand_ins.add(family)
            names.append(family)
        else:
            names.append(None)

    notes = []
    if ignored:
        notes.append(f"A real video has no method, so these were ignored on real rows: {examples(ignored)}.")
    if stand_ins:
        notes.append(f"Fakes without a method have their family in its place: {examples(stand_ins)}.")

    family_by_method = FAMILIES | _given_families(sheet, names, typed_families)
    listed = {name for name in names if name}
    columns_by_name = {name: _describe(name, listed, family_by_method) for name in listed}
    return Methods(names, columns_by_name, notes)


def _given_families(sheet: Sheet, methods: list[str | None], families: list[str | None]) -> dict[str, str]:
    """The family of each method for which the list gives one."""
    family_by_method: dict[str, str] = {}
    first_row: dict[str, int] = {}
    for index, (method, family) in enumerate(zip(methods, families, strict=True)):
        if not (method and family):
            continue
        if method not in family_by_method:
            family_by_method[method] = family
            first_row[method] = sheet.row_numbers[index]
        elif family != family_by_method[method]:
            earlier = f"{family_by_method[method]!r} in row {first_row[method]}"
            raise sheet.error(index, f"the family of {method!r} is {family!r}, but {earlier}; a method has one.")
    return family_by_method


def _describe(method: str, listed: Collection[str], family_by_method: Mapping[str, str]) -> MetadataRow:
    """A method's techniques, and its families: those of the techniques, and its own."""
    techniques = _techniques(method, listed)
    families = []
    for name in [*techniques, method]:
        if name in family_by_method:
            # The family of a combined method may be typed as several, such as `face-swap+lip-sync`.
            families += [family.strip() for family in re.split(r"[+;|]", family_by_method[name])]
    return {"techniques": techniques, "families": list(dict.fromkeys(families)) or None}


def _techniques(method: str, listed: Collection[str]) -> list[str]:
    """What a method combines.

    A plus between two names always parts them. A hyphen may be inside a name, as in `my-model`, so it counts only where
    every part is well known or is among the `listed` methods.
    """
    parts = [part.strip() for part in re.split(r"[+-]", method)]
    if all(part in listed or part in FAMILIES for part in parts):
        return parts
    parts = method.split("+")
    # An empty part means that the plus belongs to a name, as in `faceforensics++`.
    if all(parts):
        return [part.strip() for part in parts]
    return [method]
