"""Seeded property tests of the frame format and of output capture."""

import contextlib
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agora_workbench.code_execution.hosts.output import OutputBuffer
from agora_workbench.code_execution.sessions.truncation import truncate
from agora_workbench.kernel.frames import FrameError, pack, unpack

pytestmark = pytest.mark.unit

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@seeded
@given(st.lists(st.dictionaries(st.text(), json_values, max_size=3), max_size=4), st.integers(1, 50))
def test_frames_survive_any_chunking(messages, size):
    buffer, received = bytearray(), []
    for piece in pieces(b"".join(map(pack, messages)), size):
        buffer += piece
        while (message := unpack(buffer)) is not None:
            received.append(message)
    assert (received, buffer) == (messages, b"")


@seeded
@given(st.binary() | st.binary().map(lambda body: len(body).to_bytes(4, "big") + body))
def test_any_bytes_are_a_frame_or_incomplete_or_a_frame_error(data):
    with contextlib.suppress(FrameError):
        assert isinstance(unpack(bytearray(data)), dict | None)


def test_deep_nesting_is_a_frame_error():
    with pytest.raises(FrameError):
        unpack(bytearray((10**6).to_bytes(4, "big") + b"[" * 10**6))


@seeded
@given(st.text("ab é\n\r", max_size=60), st.integers(1, 9))
def test_captured_output_is_the_last_frame_of_each_line_however_it_arrives(text, size):
    buffer = OutputBuffer(lambda: (os.open(os.devnull, os.O_WRONLY), os.devnull))
    for piece in pieces(text.encode(), size):
        buffer.feed(piece)
    assert buffer.finish(1000).text == "\n".join(line.rstrip("\r").split("\r")[-1] for line in text.split("\n"))


@seeded
@given(st.text(max_size=300), st.integers(1, 100))
def test_truncation_keeps_both_ends_within_the_limit(text, limit):
    result = truncate(text, limit, "stdout")
    if len(text) <= limit:
        assert result == text
    else:
        head, tail = text[: limit // 2], text[len(text) - limit // 2 :]
        assert result.startswith(f"{head}\n[OUTPUT TRUNCATED") and result.endswith(f"]\n{tail}")
        assert len(result) < limit + 150
