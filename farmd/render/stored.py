"""Specs and journal entries as JSON.

A path is bytes to the system, and Python makes other text of those bytes in each locale. So paths are stored
as UTF-8 would read them, and any locale gets the same bytes back.
"""

import os
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, TypeVar, cast

Value = TypeVar("Value")


def _plain(value: Any) -> Any:
    """Fields go by name, and those with no value are left out."""
    if hasattr(value, "_asdict"):
        empty = {name for name, default in value._field_defaults.items() if default in (None, ())}
        fields = value._asdict().items()
        return {n: _plain(item) for n, item in fields if n not in empty or item != value._field_defaults[n]}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _recoded(value: Any, recode: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {recode(name): _recoded(item, recode) for name, item in value.items()}
    if isinstance(value, list):
        return [_recoded(item, recode) for item in value]
    return recode(value) if isinstance(value, str) else value


def _with_paths(fields: Any, paths: Collection[str], recode: Callable[[str], str]) -> dict[str, Any]:
    return {
        name: _recoded(item, recode)
        if name in paths
        else _with_paths(item, paths, recode)
        if isinstance(item, dict)
        else item
        for name, item in fields.items()
    }


def path_to_store(path: str) -> str:
    return os.fsencode(path).decode(errors="surrogateescape")


def path_from_store(text: str) -> str:
    return os.fsdecode(text.encode(errors="surrogateescape"))


def to_fields(value: tuple[Any, ...], paths: Collection[str]) -> dict[str, Any]:
    """`paths` names the fields whose text came from the system."""
    return _with_paths(_plain(value), paths, path_to_store)


@cache
def _validator(kind: type) -> Callable[[Any], Any]:
    from pydantic import TypeAdapter  # slow to import, and a new `farmd render` reads nothing

    return TypeAdapter(kind).validate_python


def from_fields(kind: type[Value], fields: Any, paths: Collection[str]) -> Value:
    """Raises ValueError if the fields are not those of this kind."""
    try:
        local = _with_paths(fields, paths, path_from_store)
        return cast(Value, _validator(cast(Any, kind))(local))
    except (AttributeError, TypeError, RecursionError) as error:
        raise ValueError(error) from None
