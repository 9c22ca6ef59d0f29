"""The way from a client to a simulated leader. Requests are repeated to the next if it dies."""

from functools import partial

from nestor.api import AsyncClient, Client
from nestor.api._transport.session import Session
from nestor.broker.core.events import ClientConnected
from nestor.protocol import operations
from nestor.protocol.errors import NestorError, NoInstanceError, StoppedError
from nestor.protocol.requests import Envelope, Reply, pack_error, pack_result
from nestor.protocol.wire import VERSION, pack, unpack
from nestor.storage.ended.readers import READERS, Ended
from nestor.storage.jobs import queries, runs
from nestor.storage.state_dir import StateDir
from support.simulation.world import Wire

QUERIES = queries.QUERIES | runs.QUERIES


def query(database, request, view=None):
    page = QUERIES[request.operation](database, **request.arguments)
    if view and request.operation in (operations.status, operations.elements):
        view().explain(page["jobs"])
    return page


class Connection:
    def __init__(self, instance):
        self.world, self.instance = instance.world, instance
        self.token = self.world.random.randbytes(6)
        self.unanswered = {}
        self._sent = 0
        self._leader = None
        instance.connections.append(self)

    @property
    def is_open(self):
        return self in self.instance.connections and self.instance.supervisor is not None

    def send(self, request, deliver):
        """`deliver` gets the reply as it comes off the wire."""
        self._sent += 1
        oldest = next(iter(self.unanswered), self._sent)
        name, arguments = request.operation.name, request.arguments
        packed = pack(Envelope(VERSION, self.token, self._sent, oldest, name, arguments))
        self.unanswered[self._sent] = (packed, deliver)
        if self._leader and self._leader.is_alive:
            self._send(self._sent)
        else:
            self.reconnect()

    def call(self, request, then=lambda result: None):
        """`then` gets the result, or the error."""

        def deliver(reply):
            try:
                result = request.read(reply)
            except NestorError as error:
                result = error
            then(result)

        self.send(request, deliver)

    def reconnect(self):
        if (leader := self.instance.leader) and leader is not self._leader:
            self._leader, self._up, self._down = leader, Wire(self.world), Wire(self.world)
            self._up.send(partial(leader.post, ClientConnected(self.token)))
            for number in self.unanswered:
                self._send(number)

    def interrupt(self, seconds, grace_seconds):
        """Break its route to the leader for so long, as when its node begins a new session."""
        self._down.is_cut = True
        self._up.send(partial(self._leader.hang_up, self, grace_seconds))
        self._leader = None
        self.world.after(seconds, self.reconnect)

    def close(self):
        """What it has sent is still delivered."""
        self.unanswered.clear()
        if self in self.instance.connections:
            self.instance.connections.remove(self)
            if self._leader:
                self._up.send(partial(self._leader.hang_up, self))

    def on_instance_ended(self):
        for number in list(self.unanswered):
            error = pack_error(number, StoppedError("the instance has stopped"))
            self.world.soon(partial(self._receive, error))

    def _send(self, number):
        leader, down = self._leader, self._down
        envelope = Envelope._make(unpack(self.unanswered[number][0]))

        def reply(outcome):
            is_error = isinstance(outcome, NestorError)
            packed = pack_error(number, outcome) if is_error else pack_result(number, outcome)
            down.send(lambda: leader.is_alive and self._receive(packed))

        self._up.send(lambda: leader.is_alive and leader.serve(self, envelope, reply))

    def _receive(self, packed):
        reply = Reply._make(unpack(packed))
        if reply.id in self.unanswered:
            self.unanswered.pop(reply.id)[1](reply)


class _Waiter:
    """A client that waits lets the world run."""

    def __init__(self, world):
        self._world = world

    def expect(self):
        replies = []
        return replies.append, _Awaited(partial(self._world.run_until, lambda: replies))

    async def sleep(self, seconds):
        self._world.run(seconds)

    async def offload(self, work):
        return work()


class _Awaited:
    def __init__(self, wait):
        self._wait = wait

    def __await__(self):
        yield from ()
        return self._wait()[0]


class Call:
    """A coroutine of the asynchronous client, which goes on while the test does other things."""

    def __init__(self, instance, function):
        self._world = instance.world
        self._outcome = []
        self._coroutine = function(AsyncClient(_Session(self._world, instance.path, self)))
        self._advance()

    @property
    def is_done(self):
        return bool(self._outcome)

    def result(self):
        (outcome,) = self._world.run_until(lambda: self._outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def expect(self):
        replies = []
        return lambda reply: (replies.append(reply), self._advance()), _Until(replies)

    async def sleep(self, seconds):
        deliver, woken = self.expect()
        self._world.after(seconds, partial(deliver, None))
        await woken

    async def offload(self, work):
        return work()

    def _advance(self):
        try:
            self._coroutine.send(None)
        except StopIteration as end:
            self._outcome.append(end.value)
        except NestorError as error:
            self._outcome.append(error)


class _Until:
    def __init__(self, replies):
        self._replies = replies

    def __await__(self):
        while not self._replies:
            yield
        return self._replies[0]


class _Session(Session):
    def __init__(self, world, path, waiter=None):
        super().__init__(waiter or _Waiter(world), StateDir(path))
        self._world = world

    @property
    def _instance(self):
        return self._world.instances.get(str(self.state_dir.path))

    def _dial(self):
        if self._instance and self._instance.supervisor:
            self._connection = Connection(self._instance)
        return self._connection if self.live else None

    async def ask(self, request):
        if await self.connect():
            try:
                return await self.call(request)
            except NoInstanceError:
                if self.live:
                    raise
        database = self._instance.database
        if request.operation in QUERIES:
            body = query(database, request)
        elif request.operation is operations.wait:
            body = READERS[operations.wait](Ended(self.state_dir, database), **request.arguments)
        else:
            raise StoppedError("the instance has ended, and only its records are simulated")
        return request.read(Reply._make(unpack(pack_result(0, body))))

    def children(self):
        return [
            each.job for each in self._world.instances.values() if each.parent is self._instance
        ]

    def relative(self, state_dir):
        path = str(state_dir.path)
        return self._relatives.setdefault(path, _Session(self._world, path, self.waiter))

    async def _child(self, step):
        """The real session tells by a file whether a child that has ended ever started."""
        try:
            return await super()._child(step)
        except NoInstanceError:
            child = self.relative(self.state_dir.child(int(step)))
            if child._instance is None:
                raise
            return child


def connect(instance, *, as_command=False):
    """The real blocking client. Simulated time passes while it waits."""
    session = _Session(instance.world, instance.path)
    session.is_command = as_command
    return Client(AsyncClient(session))
