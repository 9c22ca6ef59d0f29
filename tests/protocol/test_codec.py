from typing import get_args

import pytest

from nestor.api.executor import messages
from nestor.protocol import leader_channel, orders
from nestor.protocol.wire import Codec, unpack


@pytest.mark.parametrize(
    ("codec", "union"),
    [
        (orders.ORDERS, orders.Order),
        (orders.REPORTS, orders.Report),
        (leader_channel.CODEC, leader_channel.Message),
        (messages.CODEC, messages.Message),
    ],
)
def test_every_message_has_a_tag_of_its_own(codec, union):
    batch = [kind._make(range(len(kind._fields))) for kind in get_args(union)]
    unpacked = codec.unpack(codec.pack(batch))
    assert unpacked == batch and list(map(type, unpacked)) == list(get_args(union))


def test_the_tag_on_the_wire_is_the_one_given():
    codec = Codec({7: orders.Kill, 3: orders.Signal})
    assert unpack(codec.pack([orders.Signal(1, 15)])) == ((3, (1, 15)),)
