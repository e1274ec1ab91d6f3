"""Writing a matplotlib figure to a file that a later figure may replace."""

import io
from pathlib import Path
from typing import Any

from ..errors import NestkitError
from .files import SIGNATURE, PathLike, check_output, resolve_path, write_outputs

DOTS_PER_INCH = 150
_CREATOR = {"metadata": {"Creator": SIGNATURE}}
_JPEG = {"pil_kwargs": {"comment": SIGNATURE}}
_TIFF = {"pil_kwargs": {"software": SIGNATURE}}
# By suffix, the options of `savefig` that put the signature in that format's metadata.
SIGNATURE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": SIGNATURE}},
    ".pdf": _CREATOR,
    ".svg": _CREATOR,
    ".eps": _CREATOR,
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".webp": {"pil_kwargs": {"xmp": SIGNATURE.encode()}},
}


def check_figure_path(path: PathLike, *, overwrite: bool = False) -> None:
    """Fail before the figure is computed if `write_figure` would refuse `path`."""
    if Path(path).suffix.lower() not in SIGNATURE_OPTIONS:
        raise NestkitError(f"A figure's name must end in one of {', '.join(SIGNATURE_OPTIONS)}.")
    check_output(resolve_path(path), _is_earlier_figure, overwrite=overwrite)


def write_figure(figure: Any, path: PathLike, *, overwrite: bool = False) -> None:
    check_figure_path(path, overwrite=overwrite)
    suffix, buffer = Path(path).suffix.lower(), io.BytesIO()
    figure.savefig(buffer, format=suffix[1:], dpi=DOTS_PER_INCH, **SIGNATURE_OPTIONS[suffix])
    write_outputs({path: buffer.getvalue()}, _is_earlier_figure, overwrite=overwrite)


def _is_earlier_figure(path: Path) -> bool:
    """PDF and WebP have their metadata at the end. A LaTeX document copies that of its figures."""
    content = path.read_bytes()
    return SIGNATURE.encode() in content and b"/PTEX." not in content
