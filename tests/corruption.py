"""Strategies that corrupt a valid file, to test that any bytes give a result or an `InputError`."""

from hypothesis import settings
from hypothesis import strategies as st

reduce_examples = settings(max_examples=settings().max_examples // 3)
"""For a test whose examples are slow, under any profile."""

_TOKENS = [bytes([byte]) for byte in b"\n\r\t ,;|$\"'\\<>/&[]{}:.-=#*^09\x00\x1a\x81\xe9\xff"]
_TOKENS += [b"\xef\xbb\xbf", b"\xff\xfe", b"NA", b"9" * 25, b"\\ud800", "²٣İ".encode(), b"-1"]


@st.composite
def corrupt_bytes(draw, original):
    """Apply a few insertions, overwrites, deletions and duplications to `original`."""
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 5))):
        # Hypothesis favours small integers, which would corrupt only the start of a file.
        start = draw(st.integers(0, 2**16)) * 7919 % (len(data) + 1)
        end = start + draw(st.sampled_from([0, 0, 1, 1, 1, 2, 5, 20, 80, len(data)]))
        duplicated = st.just(bytes(data[start:end]) * 2)
        data[start:end] = draw(st.sampled_from(_TOKENS) | st.binary(max_size=2) | duplicated)
    return bytes(data)
