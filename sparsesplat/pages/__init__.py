"""Self-contained HTML pages: a viewer for sharing, and the report. Users' text is always escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from sparsesplat.files import replacing

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."), autoescape=True, undefined=jinja2.StrictUndefined
)
_PAGES.filters["base64"] = lambda data: base64.b64encode(data).decode()


def write_page(path: Path, template: str, **values: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(_PAGES.get_template(template).render(values), "utf-8", "replace")
