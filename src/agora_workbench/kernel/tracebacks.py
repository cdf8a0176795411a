"""Short, plain tracebacks that show the user's lines."""

from __future__ import annotations

import linecache
import os
import traceback

import IPython

CELL_PREFIX = "<cell "
_OURS = (os.path.dirname(__file__) + os.sep, os.path.dirname(IPython.__file__) + os.sep, "<decorator-gen")
_EVENT_LOOP = os.path.join("asyncio", "base_events.py")
_MAX_FRAMES = 20
_MAX_CAUSES = 3
_MAX_MESSAGE = 2000


def remember_source(filename: str, source: str) -> None:
    """Let tracebacks and `inspect.getsource` find a cell. An entry with no time is never dropped."""
    linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in source.split("\n")], filename)


def summary(error: BaseException) -> str:
    """The exception's type and message."""
    try:
        message = str(error)
    except Exception:
        message = "<its message could not be shown>"
    if len(message) > _MAX_MESSAGE:
        message = f"{message[: _MAX_MESSAGE // 2]} ... {message[-_MAX_MESSAGE // 2 :]}"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def render(error: BaseException) -> str:
    text = _render_one(error)
    for _ in range(_MAX_CAUSES):
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause is None:
            break
        # A library's own internal cause adds one line; the user's earlier failure is shown whole.
        if any(_is_users(frame) for frame in _frames(cause)):
            text = f"{_render_one(cause)}\nThat led to:\n\n{text}"
        elif summary(cause) != summary(error):
            text = f"Caused by {summary(cause)}\n{text}"
        error = cause
    return text


def _render_one(error: BaseException) -> str:
    lines = _frame_lines(_frames(error))
    if lines:
        lines.insert(0, "Traceback (most recent call last):\n")
    if isinstance(error, SyntaxError):
        lines += [line[:_MAX_MESSAGE] for line in traceback.format_exception_only(type(error), error)]
    else:
        lines.append(summary(error) + "\n")
        lines += [f"{note}\n" for note in getattr(error, "__notes__", ())]
    if type(error).__name__.endswith("ExceptionGroup"):
        for number, member in enumerate(getattr(error, "exceptions", ())[:_MAX_CAUSES], 1):
            lines.append(f"Exception {number} of the group:\n{_render_one(member)}")
    return "".join(lines)


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = [
        traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name, lookup_line=False)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_OURS) and not frame.f_code.co_filename.endswith(_EVENT_LOOP)
    ]
    first = next((index for index, frame in enumerate(frames) if frame.filename.startswith("<")), 0)
    return [] if isinstance(error, SyntaxError) and not any(map(_is_users, frames)) else frames[first:]


def _is_users(frame: traceback.FrameSummary) -> bool:
    name = frame.filename
    if name.startswith("<"):
        return not name.startswith("<frozen")
    return os.path.isabs(name) and "-packages" not in name and not name.startswith(os.path.dirname(os.__file__))


def _frame_lines(frames: list[traceback.FrameSummary]) -> list[str]:
    """The user's frames and the last one, with a count in place of each run of others."""
    kept = [index for index, frame in enumerate(frames) if _is_users(frame) or index == len(frames) - 1]
    if len(kept) > _MAX_FRAMES:
        kept = kept[: _MAX_FRAMES // 4] + kept[-_MAX_FRAMES // 4 :]
    lines, previous = [], -1
    for index in kept:
        if index > previous + 1:
            skipped = index - previous - 1
            lines.append(f"  ... {skipped} frame{'s' * (skipped > 1)} left out\n")
        frame, previous = frames[index], index
        lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n')
        if frame.line:
            lines.append(f"    {frame.line[:300]}\n")
    return lines
