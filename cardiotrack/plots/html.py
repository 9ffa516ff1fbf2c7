"""Fill the pages' templates, in which all text is escaped."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cardiotrack import __version__
from cardiotrack.measures.glossary import describe


def shown(value: Any, key: str) -> str:
    """A measure's value as a reader wants it, without the unit.

    >>> shown(-0.04, "gls_percent"), shown(0.207, "edv_ml"), shown(True, "reliable")
    ('0.0', '0.21', 'yes')
    """
    if pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    return describe(key).number(value)


def fill(template: str, **context: Any) -> str:
    environment = Environment(
        loader=PackageLoader("cardiotrack.plots"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shown"] = shown
    page = environment.get_template(template)
    return page.render(version=__version__, describe=describe, **context)
