"""Checks values against their annotations, and writes and reads them as JSON."""

from __future__ import annotations

import functools
import inspect
import math
import typing
from collections.abc import Callable, Mapping
from typing import Any

from typing_extensions import NotRequired, TypedDict

from ._errors import InvalidArgument
from ._native import PAYLOAD_BYTES

_CONFIG: Any = {
    "ser_json_bytes": "base64",
    "val_json_bytes": "base64",
    # Or a dataclass would pass with its fields unchecked.
    "revalidate_instances": "always",
}


class Codec:
    """For values of one type. `what` names them in an error."""

    def __init__(self, annotation: Any, what: str) -> None:
        # It takes a while to import, and the command line has no need of it.
        import pydantic

        self._what = what
        try:
            # Within a tuple, since a dataclass at the top would not take the configuration.
            adapter = pydantic.TypeAdapter(tuple[annotation], config=_CONFIG)
            adapter.rebuild()
        except (pydantic.PydanticUserError, NameError) as error:
            cause = str(error).splitlines()[0].partition(". Set `")[0]
            raise InvalidArgument(f"{what}: an annotation cannot be JSON: {cause}") from None
        self._validator, self._serializer = adapter.validator, adapter.serializer

    def encode(self, value: Any) -> str:
        try:
            checked = self._validator.validate_python((value,))
            data = self._serializer.to_json(checked, by_alias=True, round_trip=True)[1:-1]
            if value is not None and _may_have_losses(data):
                _refuse_losses(self._serializer.to_python(checked)[0], ())
        except ValueError as error:
            raise self._misfit(error) from None
        if len(data) > PAYLOAD_BYTES:
            raise InvalidArgument(
                f"{self._what}: {len(data):,} bytes of JSON is over the limit of 1 MiB; "
                "put the data in a file, and pass its name"
            )
        return data.decode()

    def decode(self, text: str) -> Any:
        try:
            return self._validator.validate_json(f"[{text}]")[0]
        except ValueError as error:
            raise self._misfit(error) from None

    def _misfit(self, error: ValueError) -> InvalidArgument:
        import pydantic

        if not isinstance(error, pydantic.ValidationError):
            return InvalidArgument(f"{self._what}: not JSON: {error}")
        problems = [
            ": ".join(filter(None, [".".join(map(str, problem["loc"][1:])), problem["msg"]]))
            for problem in error.errors()[:10]
        ]
        return InvalidArgument(f"{self._what}: {'; '.join(problems)}")


def _may_have_losses(data: bytes) -> bool:
    """Whether it has what pydantic silently writes for NaN, the infinities or a secret."""
    return b"null" in data or b"NaN" in data or b"Infinity" in data or b"**********" in data


def _refuse_losses(value: Any, path: tuple[Any, ...]) -> None:
    if isinstance(value, dict | list | tuple | set | frozenset):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_losses(item, (*path, name))
    elif hasattr(value, "get_secret_value"):
        raise ValueError(f"{_place(path)} is a secret, which would arrive as asterisks")
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{_place(path)} is {value}")


def _place(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path)) or "it"


@functools.lru_cache(maxsize=256)
def codec(annotation: Any, what: str) -> Codec:
    return Codec(annotation, what)


def hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise InvalidArgument(
            f"cannot resolve the annotations of {function.__name__}: {error}; "
            "define or import it at the top of the module"
        ) from None


class Parameters:
    """A function's arguments as one JSON object."""

    def __init__(self, function: Callable[..., Any], kind: str) -> None:
        self._function, self._kind = function, kind
        self._all = list(inspect.signature(function).parameters.values())
        for it in self._all:
            if it.kind in (it.VAR_POSITIONAL, it.POSITIONAL_ONLY):
                raise InvalidArgument(
                    f"{kind}: {it.name!r} cannot be passed by name, as a task's arguments are"
                )
        self._positional = [it.name for it in self._all if it.kind is it.POSITIONAL_OR_KEYWORD]

    @functools.cached_property
    def codec(self) -> Codec:
        """Made at its first use, by when forward references can be resolved."""
        annotations, fields, extra = hints(self._function), {}, "forbid"
        for it in self._all:
            annotation = annotations.get(it.name, Any)
            if it.kind is it.VAR_KEYWORD:
                extra = "allow"
            else:
                fields[it.name] = annotation if it.default is it.empty else NotRequired[annotation]
        arguments = typing.cast(Any, TypedDict)("Arguments", fields)
        arguments.__pydantic_config__ = {**_CONFIG, "extra": extra}
        return Codec(arguments, f"invalid arguments for {self._kind}")

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        if not args:
            return kwargs
        named = dict(zip(self._positional, args, strict=False), **kwargs)
        if len(named) != len(args) + len(kwargs):
            try:
                inspect.signature(self._function).bind(*args, **kwargs)
            except TypeError as error:
                raise InvalidArgument(f"invalid arguments for {self._kind}: {error}") from None
        return named
