"""File names for models, from the names that users give them."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

MAX_STEM_LENGTH = 48  # characters of up to 4 bytes; with its suffixes a name fits in 255 bytes
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def build_file_stems(names: Iterable[str]) -> dict[str, str]:
    """Return a stem for each name, which is safe and distinct on every common file system.

    A safe name is its own stem. Others get a digest, so a stem does not depend on the other names,
    unless two differ only in letter case or in Unicode normalisation.
    """
    stems = {name: name if _is_safe(name) else _add_digest(name) for name in names}
    use_counts = Counter(map(_fold, stems.values()))
    return {
        name: stem if use_counts[_fold(stem)] == 1 else _add_digest(name)
        for name, stem in stems.items()
    }


def hash_name(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()


def _sanitise(name: str) -> str:
    return re.sub(r"[^\w.+]+", "-", name)[:MAX_STEM_LENGTH].strip("-.")


def _is_safe(name: str) -> bool:
    return bool(name) and _sanitise(name) == name and not WINDOWS_DEVICE.fullmatch(name)


def _add_digest(name: str) -> str:
    return f"{_sanitise(name).replace('.', '-') or 'model'}-{hash_name(name)[:10]}"


def _fold(stem: str) -> str:
    return unicodedata.normalize("NFKD", stem).casefold()
