"""Image names that a tool has changed in a known way."""

import re
from collections.abc import Sequence

# Label Studio puts eight random hexadecimal digits before the name of each file that it stores or exports.
UPLOAD_PREFIX = re.compile(r"(?<![^/\\])[0-9a-f]{8}(-|__)(?=[^/\\]+$)")


def without_upload_prefixes(names: Sequence[str]) -> list[str] | None:
    """Return the names without Label Studio's prefixes, if they have them. Dates have eight digits too."""
    prefixes = [match[0] for name in names if (match := UPLOAD_PREFIX.search(name))]
    if 2 * len(prefixes) < len(names) or not any(re.search("[a-f]", prefix) for prefix in prefixes):
        return None
    return [UPLOAD_PREFIX.sub("", name) for name in names]


def as_uploaded(name: str) -> str:
    """Change a file's name as Label Studio does on upload."""
    cut = max(name.rfind("/"), name.rfind("\\")) + 1
    return name[:cut] + re.sub(r"[^-\w.]", "", name[cut:].strip().replace(" ", "_"))
