import random

from nestor.storage.output.holes import erase_chains
from nestor.storage.output.segments import STDOUT, SegmentWriter, read_pages


def test_chains_are_erased_in_any_order_between_others_that_are_being_written(tmp_path):
    choose, writer = random.Random(3), SegmentWriter(str(tmp_path), "1")
    written = {}

    def append(chain):
        data = choose.choice([bytes, choose.randbytes])(choose.choice([1, 300, 4075, 9000]))
        chain.append(0, STDOUT, data)
        written[chain] = written.get(chain, b"") + data

    for _ in range(300):
        append(writer.new_chain())
        append(choose.choice(list(written)))
        if len(written) > 20:
            del written[doomed := choose.choice(list(written))]
            erase_chains(tmp_path / "1-1", [doomed.first])
    for chain, data in written.items():
        (page,) = read_pages(tmp_path, [("1-1", chain.first, False)])
        assert b"".join(chunk for _, _, chunk in page.chunks) == data


def test_a_block_comes_back_when_its_last_chain_is_erased(tmp_path):
    writer, firsts = SegmentWriter(str(tmp_path), "1"), []
    for _ in range(4000):
        (chain := writer.new_chain()).append(0, STDOUT, b"a short line\n")
        firsts.append(chain.first)
    segment = tmp_path / "1-1"
    assert erase_chains(segment, firsts[::2]) == 0
    assert erase_chains(segment, firsts[1::2]) >= segment.stat().st_size - 2 * 4096
