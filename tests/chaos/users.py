"""A user for each instance of the tree, who submits, cancels, resizes, and notes the answers."""

import contextlib
import itertools
import random
import threading
import time
import traceback
from pathlib import Path

from chaos.checker import GIVEN_UP
from chaos.cluster import STATE
from chaos.evidence import note
from nestor.api import NestorError, RefusedError, connect

TASK = Path(__file__).with_name("task")
BACKLOG = 12  # a user submits more when fewer elements than this are unfinished
_STEP_SECONDS = 0.3


def results(client):
    """The name, index and status of each element of an instance, its children aside."""
    statuses = client.status(all=True, expand=True)
    return [(each.name, each.index or 0, each) for each in statuses if not each.is_child]


class User(threading.Thread):
    """Works in the instance at `path` until `calm` is set, and then sees its jobs to their end."""

    def __init__(self, seed, name, path, kinds, calm):
        super().__init__(name=name, daemon=True)
        self.path = path
        self.unfinished = set()
        self._dice = random.Random(f"{seed} {name}")
        self._kinds = itertools.cycle(self._dice.sample(kinds, len(kinds)))
        self._calm = calm
        self._names = (f"{name}-{number}" for number in itertools.count())
        self._ids = {}  # by name
        self._reported = set()
        self._client = None

    def run(self):
        try:
            while not self._is_done():
                with self._despite_faults():
                    self._step()
                time.sleep(_STEP_SECONDS)
        except Exception:
            note("trouble", what=f"the client of {self.name} crashed: {traceback.format_exc()}")

    def _is_done(self):
        return self._calm.is_set() and not self.unfinished

    def _step(self):
        self._observe()
        if not self._calm.is_set() and len(self.unfinished) < BACKLOG:
            getattr(self, f"_{next(self._kinds)}")()

    @contextlib.contextmanager
    def _despite_faults(self):
        try:
            yield
        except NestorError as error:
            note("refused", user=self.name, error=f"{type(error).__name__}: {error}")

    @property
    def client(self):
        if not (self._client and self._client.live):
            if self._client:
                self._client.close()
            self._client = None
            self._revive()
            self._client = connect(STATE, path=self.path)
        return self._client

    def _revive(self):
        """A child that has been lost too often fails, with its jobs waiting in it."""
        steps = self.path.split("/") if self.path else []
        for job in itertools.accumulate(steps, "{}/{}".format):
            with connect(STATE) as root:
                if GIVEN_UP in (root.job(job).status().reason or ""):
                    root.retry(job)

    def _observe(self):
        for name, index, status in results(self.client):
            if status.ended and (name, index, status.state) not in self._reported:
                self._reported.add((name, index, status.state))
                note("reported", job=name, index=index, state=status.state)
            if status.ended:
                self.unfinished.discard((name, index))

    def _submit(self, size=0, beats=(0, 15), status=0, after=None, verb="submit", **options):
        """Tries until it has an answer. The key makes that safe."""
        name, dice = next(self._names), self._dice
        command = [TASK, name, dice.randint(*beats), status, int(dice.random() < 0.3)]
        options |= {"array": f"1-{size}" if size else None, "dependency": self._ids.get(after)}
        if verb == "run":
            note("may-cancel", job=name)
        while name not in self._ids:
            with self._despite_faults():
                try:
                    job = getattr(self.client, verb)(command, name=name, key=name, **options)
                except RefusedError:  # it does not fit into what is left of the instance
                    return None
                self._ids[name] = job.id
            time.sleep(0 if name in self._ids else _STEP_SECONDS)
        indexes, ranks = list(range(1, size + 1)) or [0], options.get("tasks", 1)
        note("acknowledged", job=name, indexes=indexes, ranks=ranks, status=status, after=after)
        self.unfinished |= {(name, index) for index in indexes}
        return name

    # What a user does

    def _array(self):
        self._submit(size=self._dice.randint(4, 10))

    def _burst(self):
        """Elements so short that they stand by on the nodes."""
        self._submit(size=40, beats=(0, 0))

    def _separate(self):
        for _ in range(3):
            self._submit(cores_per_task=1, status=self._dice.choice([0, 0, 0, 3]), beats=(5, 30))

    def _parallel(self):
        self._submit(tasks=2, beats=(10, 30))

    def _multi_node(self):
        self._submit(nodes=2, tasks=2, beats=(10, 30))

    def _chain(self):
        if first := self._submit(size=self._dice.choice([0, 3])):
            self._submit(after=first)

    def _fan_out(self):
        self._submit(size=11, beats=(2, 10), fan_out=3)

    def _bound(self):
        self._submit(verb="run", beats=(10, 30))

    def _cancel(self):
        if name := self._submit(size=self._dice.choice([0, 3]), beats=(20, 30)):
            time.sleep(self._dice.random())
            note("may-cancel", job=name)
            self.client.cancel(self._ids[name])


class ResizingUser(User):
    """Of a child that it grows and shrinks by hand, and makes whole again after a loss."""

    LEAST_CORES = 4

    def _step(self):
        if self._cores() < self.LEAST_CORES:
            with self._despite_faults():
                self.client.grow(tasks=1, timeout=1)
        super()._step()

    def _cores(self):
        return self.client.resources()["total"].get("core", 0)

    def _resize(self):
        if self._cores() > self.LEAST_CORES:
            self.client.shrink(tasks=1, force=True)
        else:
            self.client.grow(tasks=1, timeout=1)


class ScriptsUser(User):
    """Of a child whose COMMAND submits, and so submits again whenever it was cut off."""

    JOB, SIZE, STATUS = "script-0", 12, 3  # what fails is what a careless resumption would retry
    SUBMIT = ("nestor", "submit", "--wait", f"--name={JOB}", f"--array=1-{SIZE}")
    COMMAND = (*SUBMIT, TASK, JOB, 12, STATUS, 0)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        indexes = list(range(1, self.SIZE + 1))
        note("acknowledged", job=self.JOB, indexes=indexes, ranks=1, status=self.STATUS, after=None)
        self.unfinished = {(self.JOB, index) for index in indexes}

    def _is_done(self):
        return not self.unfinished

    def _step(self):
        self._observe()


def populate(root, seed, calm):
    """Submits the tree of instances, and returns their users."""
    common = ["array", "separate", "chain", "cancel", "burst"]
    nested = root.batch(nodes=2, tasks=ResizingUser.LEAST_CORES, keep_alive=True)
    elastic = root.batch(elastic="1:4", keep_alive=True)
    script = root.batch(ScriptsUser.COMMAND)
    with nested.child() as child:
        inner = child.batch(elastic="1:2", keep_alive=True)
    return [
        User(seed, "root", None, [*common, "multi_node", "fan_out", "bound"], calm),
        ResizingUser(seed, "nested", nested.id, [*common, "parallel", "resize", "resize"], calm),
        User(seed, "inner", f"{nested.id}/{inner.id}", ["separate", "chain", "burst"], calm),
        User(seed, "elastic", elastic.id, [*common, "parallel"], calm),
        ScriptsUser(seed, "script", script.id, [], calm),
    ]
