"""Whom a CURVE server lets in, on a plain context as a broker has and an asyncio one."""

import asyncio

import pytest
import zmq
import zmq.asyncio
from zmq.utils.monitor import recv_monitor_message

from nestor.protocol.curve.client import client_socket
from nestor.protocol.curve.server import CurveServer

HANDSHAKE_ENDS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED


def gets_in(dealer, address):
    with dealer, dealer.get_monitor_socket(HANDSHAKE_ENDS) as monitor:
        dealer.connect(address)
        event = recv_monitor_message(monitor)["event"]
        dealer.disable_monitor()
    return event == zmq.EVENT_HANDSHAKE_SUCCEEDED


@pytest.mark.parametrize("context_type", [zmq.Context, zmq.asyncio.Context])
async def test_only_the_one_client_key_gets_in(context_type):
    server_public, server_secret = zmq.curve_keypair()
    client_public, client_secret = zmq.curve_keypair()
    with context_type() as context, zmq.Context() as peers:
        server = CurveServer(context, server_secret, client_public)
        with server.socket() as router:
            router.bind("tcp://127.0.0.1:*")
            dealers = [
                peers.socket(zmq.DEALER),
                client_socket(peers, server_public, zmq.curve_keypair()[1]),
                client_socket(peers, zmq.curve_keypair()[0], client_secret),
                client_socket(peers, server_public, client_secret),
            ]
            address = router.get_string(zmq.LAST_ENDPOINT)
            admitted = [await asyncio.to_thread(gets_in, each, address) for each in dealers]
        server.close()
    assert admitted == [False, False, False, True]
