"""Formatting an exception with its cause and only the user's own traceback frames."""

import re
import traceback
from pathlib import Path

from ..errors import NestkitError

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Frames are matched as text, which is how they come back from a worker.
FRAME = re.compile(r'^  File "(.*)", line \d+, in .*\n(?:    .*\n)*', re.MULTILINE)
HEADING = "Traceback (most recent call last):\n"


def format_error(exception: Exception) -> str:
    full_text = "".join(traceback.format_exception(exception))
    frames = [frame[0] for frame in FRAME.finditer(full_text) if _is_user_code(Path(frame[1]))]
    if isinstance(exception, NestkitError):
        cause = "\n".join([f"Error: {exception}", *getattr(exception, "__notes__", ())])
        return "".join([*frames[-1:], cause])
    if isinstance(exception, OSError) and exception.filename and not frames:
        return f"Error: {exception.filename}: {exception.strerror}."
    cause = "".join(traceback.format_exception_only(exception)).rstrip()
    if frames:
        return "".join([HEADING, *dict.fromkeys(frames), cause])
    if isinstance(exception, SyntaxError):
        return cause
    return f"{cause}\nSet NESTKIT_TRACEBACK=1 to see where this came from."


def _is_user_code(file: Path) -> bool:
    libraries = Path(traceback.__file__).parent, PACKAGE_DIRECTORY
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return file.is_file() and not installed and not any(map(file.is_relative_to, libraries))
