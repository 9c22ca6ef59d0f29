"""Requests to a leader, which are repeated to the next if it dies, and those who make them."""

from functools import partial

from nestor.broker.core.child.own_grant import everything
from nestor.broker.core.parent import requests
from nestor.broker.leader.handlers.call import Call
from nestor.protocol.errors import RefusedError
from nestor.protocol.requests import Envelope
from nestor.resources.graph import ResourceGraph
from support.tree_simulation.world import Wire


class Client:
    def __init__(self, instance):
        self.world, self.instance = instance.world, instance
        self.outstanding = {}
        self._token = self.world.random.randbytes(6)
        self._sent = 0
        self._leader = None
        instance.clients.append(self)

    def call(self, handler, then, **arguments):
        """`then` gets the result, or the refusal."""
        self._sent += 1
        self.outstanding[self._sent] = (handler, then, arguments)
        if self._leader and self._leader.is_alive:
            self._send(self._sent)
        else:
            self.reconnect()

    def reconnect(self):
        leader = self.instance.leader
        if leader and leader.state.open and leader is not self._leader:
            self._leader, self._up, self._down = leader, Wire(self.world), Wire(self.world)
            for number in self.outstanding:
                self._send(number)

    def close(self):
        """What it has sent is still delivered."""
        self.outstanding.clear()
        if self in self.instance.clients:
            self.instance.clients.remove(self)
        if self._leader:
            self._up.send(partial(self._leader.hang_up, self))

    def _send(self, number):
        handler, _, arguments = self.outstanding[number]
        leader, down = self._leader, self._down
        call = Call(leader, Envelope(0, self._token, number, 0, handler.__name__, {}))

        def reply(result):
            down.send(lambda: leader.is_alive and self._receive(number, result))

        self._up.send(partial(leader.serve, self, partial(handler, call, **arguments), reply))

    def _receive(self, number, result):
        if number in self.outstanding:
            self.outstanding.pop(number)[1](result)


async def next_holdings(call, attempt, after):
    return await requests.settled_holdings(call.leader, attempt, after)


class Malleable:
    """A program that uses all that it is told of on its first node, and acknowledges."""

    def __init__(self, instance, part):
        self._client, self._part = Client(instance), part
        self._await(0)

    def _await(self, version):
        attempt = self._part.launch.attempt
        self._client.call(next_holdings, self._adapt, attempt=attempt, after=version)

    def _adapt(self, holdings):
        if isinstance(holdings, RefusedError):
            return
        part = self._part
        held = everything(ResourceGraph.unpack(holdings.graph))
        part.uses = held - held.on(set(held.nodes) - {part.broker.node})
        part.broker.world.uses_more = True
        arguments = {"attempt": part.launch.attempt, "version": holdings.version}
        self._client.call(requests.acknowledge, lambda _: None, **arguments)
        self._await(holdings.version)

    def terminate(self):
        """It goes on until it is killed."""

    def kill(self):
        self._client.close()
