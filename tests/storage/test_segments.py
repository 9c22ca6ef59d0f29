import os

from nestor.protocol.invocation import STDERR, STDOUT
from nestor.storage.output.segments import PAGE_BYTES, SegmentWriter, read_pages


def read(directory, chain, offset=None, consumed=False):
    cursor = (chain.segment.name, chain.first if offset is None else offset, consumed)
    return read_pages(directory, [cursor])[0]


def test_interleaved_chains_are_read_apart_and_followed(tmp_path):
    writer = SegmentWriter(str(tmp_path), "1")
    one = writer.new_chain()
    one.append(0, STDOUT, b"a")
    other = writer.new_chain()
    other.append(3, STDERR, b"\0\xff")
    page = read(tmp_path, one)
    one.append(1, STDOUT, b"b")
    assert page.chunks == [(0, STDOUT, b"a")]
    assert read(tmp_path, one, page.offset, page.consumed).chunks == [(1, STDOUT, b"b")]
    assert read(tmp_path, other).chunks == [(3, STDERR, b"\0\xff")]


def test_long_output_comes_in_pages(tmp_path):
    chain = SegmentWriter(str(tmp_path), "1").new_chain()
    for _ in range(3):
        chain.append(0, STDOUT, bytes(PAGE_BYTES // 2))
    first = read(tmp_path, chain)
    second = read(tmp_path, chain, first.offset, first.consumed)
    assert (len(first.chunks), first.more, len(second.chunks), second.more) == (2, True, 1, False)


def test_a_chunk_that_a_power_loss_zeroed_is_not_passed_off_as_output(tmp_path):
    chain = SegmentWriter(str(tmp_path), "1").new_chain()
    chain.append(0, STDOUT, b"kept")
    chain.append(0, STDOUT, b"lost")
    os.pwrite(chain.segment.descriptor, bytes(2), chain.segment.size_bytes - 2)
    assert read(tmp_path, chain).chunks == [(0, STDOUT, b"kept")]
