"""The end that connects."""

import zmq


def client_socket(
    context: "zmq.Context[zmq.Socket[bytes]]", server_public: bytes, client_secret: bytes
) -> "zmq.Socket[bytes]":
    """A DEALER that talks only to the server with this public key."""
    socket = context.socket(zmq.DEALER)
    socket.linger = 0
    socket.curve_serverkey = server_public
    socket.curve_secretkey = client_secret
    socket.curve_publickey = zmq.curve_public(client_secret)
    return socket
