"""Self-contained HTML pages: a viewer for sharing, and the report. Users' text is always escaped."""

import base64
from pathlib import Path

import jinja2

from sparsesplat.files import replacing

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."), autoescape=True, undefined=jinja2.StrictUndefined
)
_PAGES.filters["base64"] = lambda data: base64.b64encode(data).decode()


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill in one of this folder's Jinja templates with `values`, and write it to `path` atomically."""
    with replacing(path) as draft:
        page = _PAGES.get_template(template).render(values)
        draft.write_text(page, encoding="utf-8", errors="replace")  # a file's name need not be valid Unicode
