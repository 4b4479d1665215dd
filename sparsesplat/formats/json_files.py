"""Other programs' JSON files, whose content is checked only as it is used."""

import json
from pathlib import Path
from typing import Any

from sparsesplat.errors import SparsesplatError

JsonObject = dict[str, Any]


def read_json(path: Path) -> Any:
    """Whatever the file holds, which need not be an object."""
    try:
        return json.loads(path.read_bytes())
    except UnicodeError:
        raise SparsesplatError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SparsesplatError(f"{path} is not valid JSON ({error}). Correct it, or export it again.") from None
