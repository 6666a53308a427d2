"""The release and the format version, which every file of ours states, and the JSON of their attributes."""

import json
from collections.abc import Mapping
from typing import Any

from mpiamp.errors import InputError
from mpiamp.version import __version__

FORMAT_VERSION = 1
STAMP = {"format_version": FORMAT_VERSION, "creator": f"mpiamp {__version__}"}


def is_stamped(attributes: Mapping[str, Any]) -> bool:
    return str(attributes.get("creator", "")).startswith("mpiamp")


def check_version(attributes: Mapping[str, Any], path: str, latest: int = FORMAT_VERSION) -> bool:
    """Whether mpiamp wrote the file. One from a release with a later format is refused."""
    ours = is_stamped(attributes)
    if ours and attributes["format_version"] > latest:
        raise InputError(
            f"{path} has format version {attributes['format_version']}, and this mpiamp reads up to "
            f"{latest}. Upgrade mpiamp"
        )
    return ours


def as_json(value: Any) -> str:
    return json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each))
