"""The record's options as a command's flags."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from cyclopts import Group, Parameter

from cardiotrack.pipeline.record import DIRECTION, OPTIONS

Command = TypeVar("Command", bound=Callable[..., Any])

_TITLES = ("Images", "Starting contour", "Echo", "MR", "Measures and files")
_GROUPS = {title: Group.create_ordered(title) for title in _TITLES}


def with_option_flags(*names: str) -> Callable[[Command], Command]:
    """Give a command the named options, by default all, in place of its ``**options``."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        *own, _ = signature.parameters.values()
        flags = [_flag(name) for name in names or OPTIONS]
        command.__signature__ = signature.replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
        command.__annotations__ |= {flag.name: flag.annotation for flag in flags}
        return command

    return decorate


def _flag(name: str) -> inspect.Parameter:
    option = OPTIONS[name]
    settings = Parameter(
        group=_GROUPS[option.group],
        help=option.help,
        allow_leading_hyphen=option.kind is DIRECTION,
        negative="--no-mirrored" if name == "mirrored" else (),
    )
    annotation = Annotated[option.kind.as_text | None, settings]  # type: ignore[name-defined]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
