"""A job's place in the making. Placements choose the nodes; the draft does all the arithmetic."""

from collections.abc import Iterator

from nestor.resources.allocation import WHOLE_GPU
from nestor.resources.bitsets import EVERYTHING, members
from nestor.resources.free import IDLE, Claim, Free
from nestor.resources.need import Need


class Draft:
    """Tasks put on nodes so far. It never takes more than is free, so any order of calls is safe.

    Nodes are numbers, and sets of them are bitsets; `index` translates both.
    """

    def __init__(self, need: Need, free: Free, within: int = EVERYTHING) -> None:
        self.need = need
        self.free = free
        self.index = need.index
        self.remaining = need.tasks
        self.tasks: dict[int, int] = {}  # by node
        self.within = within  # the nodes on offer
        self.full_account: int | None = None  # the last that turned a node away
        self._open = need.nodes & free.usable & (free.with_gpus if need.gpus else EVERYTHING)
        self._charged: dict[int, int] = {}
        self._has_cut = False  # whether the nodes behind full accounts are closed
        # With a fixed number of nodes, `_larger` of them get one task more than the `_smaller`.
        nodes = need.shape.nodes or 0
        self._share, self._larger = divmod(need.tasks, nodes) if nodes else (0, 0)
        self._smaller = nodes - self._larger

    def capacity(self, among: int = EVERYTHING) -> int:
        """How many tasks these nodes had the cores for at the outset. It visits none of them."""
        need, least = self.need, self._least_level()
        among &= self._open & self.within
        most = self._share + bool(need.tasks % need.shape.nodes) if need.shape.nodes else None
        each = most or need.tasks_per_node
        if not least:
            return each * among.bit_count()
        return sum(
            min(each, (level & ~IDLE) // need.cores_per_task) * (nodes & among).bit_count()
            for level, nodes in self.free.levels.items()
            if self._has(level, least)
        )

    def would_fit(self, among: int) -> bool:
        """Whether the whole job fits on these nodes."""
        trial = Draft(self.need, self.free, self.within & among)
        trial.fill()
        return not trial.remaining

    def candidates(self, among: int = EVERYTHING, *, emptiest: bool = False) -> Iterator[int]:
        """Nodes worth a try until the draft is complete, fullest first unless `emptiest`."""
        among &= self.within
        least = self._least_level()
        if not least:
            yield from members(among & self._open)
            return
        levels = self.free.levels
        for level in sorted(levels, reverse=emptiest):
            nodes = levels[level] & among if self._has(level, least) else 0
            while nodes := nodes & self._open:
                was_open = self._open
                for node in members(nodes):
                    yield node
                    if not self.remaining:
                        return
                    if self._open is not was_open:  # skip the rest behind a full switch
                        nodes = nodes >> node + 1 << node + 1
                        break
                else:
                    break

    def room(self, node: int) -> int:
        """How many more tasks a node could take."""
        return self._fit(node, self.remaining)[0]

    def take(self, node: int, most: int | None = None) -> int:
        """Put as many tasks on a node as fit, up to `most`, and say how many that was.

        A job that fixed its number of nodes puts a node's even share there, or nothing.
        """
        if most is None or self._share or most > self.remaining:
            most = self.remaining
        tasks, charges = self._fit(node, most)
        if tasks:
            self.tasks[node] = self.tasks.get(node, 0) + tasks
            self.remaining -= tasks
            self._charged.update(charges)
            if tasks > self._share:
                self._larger -= 1
            else:
                self._smaller -= 1
        return tasks

    def fill(self, among: int = EVERYTHING) -> None:
        """Put the remaining tasks on these nodes as far as they fit, the fullest node first."""
        if self.remaining:
            for node in self.candidates(among):
                self.take(node)

    def close_behind_full_accounts(self) -> None:
        """Where one switch is full many are, and finding them together is much cheaper."""
        self._has_cut = True
        for flow in self.need.flows:
            if flow.checked:
                least = flow.amount * (self._share or 1) // self.need.tasks
                self._close(self.free.cut_off(flow.routes, least))

    def claim(self) -> Claim:
        need, index = self.need, self.index
        nodes = []
        gpus: list[tuple[int, int]] = []
        amounts = dict(self._charged)
        for node, tasks in sorted(self.tasks.items()):
            if need.shape.exclusive:
                nodes.append((node, tasks, index.sizes[node]))
                gpus += [(gpu, index.gpus[gpu].thousandths) for gpu in index.gpus_on[node]]
                for account in index.pools_on[node].values():
                    amounts[account] = index.capacities[account]
                continue
            nodes.append((node, tasks, tasks * need.cores_per_task))
            if need.gpus:
                gpus += self._pick_gpus(node, tasks)
            if need.uses_memory:
                memory = need.shape.memory_per_node + tasks * need.memory_per_task
                amounts[index.memory_account(node)] = memory
        charges = [charge for charge in amounts.items() if charge[1]]
        return Claim(sum([cores for _, _, cores in nodes]), nodes, gpus, charges)

    def gpu_slots(self, node: int) -> int:
        """How many tasks the free GPUs of a node would serve."""
        need, free = self.need, self.free.gpus
        shares = [free[gpu] for gpu in self.index.gpus_on[node] if free[gpu] > 0]
        whole = shares.count(WHOLE_GPU) - need.shape.gpus_per_node
        if whole < 0:
            return 0
        if not need.gpu_share:
            return need.tasks
        if need.gpu_share >= WHOLE_GPU:
            return whole * WHOLE_GPU // need.gpu_share
        in_fractions = sum(share // need.gpu_share for share in shares if share < WHOLE_GPU)
        return whole * (WHOLE_GPU // need.gpu_share) + in_fractions

    def memory_slots(self, node: int) -> int:
        """How many tasks the free memory of a node would serve."""
        need = self.need
        memory = self.free.amounts[self.index.memory_account(node)] - need.shape.memory_per_node
        if memory < 0:
            return 0
        return memory // need.memory_per_task if need.memory_per_task else need.tasks

    def _least_level(self) -> int:
        return self.need.cores_per_task * (self._share or 1)

    def _has(self, level: int, cores: int) -> bool:
        if level > IDLE:
            return level - IDLE >= cores
        return level >= cores and not self.need.shape.exclusive

    def _fit(self, node: int, most: int) -> tuple[int, dict[int, int]]:
        """How many of `most` tasks fit on a node, and what the accounts would then bear."""
        tasks = min(most, self._slots(node) - self.tasks.get(node, 0))
        if self._share:
            tasks = self._even_share(tasks) if node not in self.tasks else 0
        if tasks <= 0 or not self.need.flows:
            return max(tasks, 0), {}
        if (charges := self._charges(node, tasks)) is not None:
            return tasks, charges
        fitting: tuple[int, dict[int, int]] = 0, {}
        low, high = self._share or 1, tasks - 1
        if self._share and not self._smaller:
            return fitting
        while low <= high:
            middle = (low + high) // 2
            if (charges := self._charges(node, middle)) is None:
                high = middle - 1
            else:
                fitting, low = (middle, charges), middle + 1
        return fitting

    def _slots(self, node: int) -> int:
        """How many tasks a node has the cores, GPUs and memory for."""
        need = self.need
        if not self._open & 1 << node or (need.shape.exclusive and not self._is_unused(node)):
            return 0
        slots = need.tasks_per_node
        if need.cores_per_task:
            slots = min(slots, self.free.cores[node] // need.cores_per_task)
        if need.gpus:
            slots = min(slots, self.gpu_slots(node))
        if need.uses_memory:
            slots = min(slots, self.memory_slots(node))
        return slots

    def _is_unused(self, node: int) -> bool:
        free, index = self.free, self.index
        return (
            free.cores[node] == index.sizes[node]
            and all(free.gpus[gpu] == index.gpus[gpu].thousandths for gpu in index.gpus_on[node])
            and all(free.amounts[a] == index.capacities[a] for a in index.pools_on[node].values())
        )

    def _even_share(self, room: int) -> int:
        if self._larger and room > self._share:
            return self._share + 1
        return self._share if self._smaller and room >= self._share else 0

    def _charges(self, node: int, tasks: int) -> dict[int, int] | None:
        """What the node's accounts would bear with these tasks added; None if that is too much."""
        total = self.need.tasks
        placed = total - self.remaining
        charged, free = self._charged, self.free.amounts
        charges: dict[int, int] = {}
        for _, amount, routes, checked in self.need.flows:
            # Rounding the running sum, not each share, makes the shares add up exactly.
            share = -amount * placed // total - -amount * (placed + tasks) // total
            for account in routes[node]:
                borne = charges[account] = (charges.get(account) or charged.get(account, 0)) + share
                if checked and borne > free[account]:
                    self._note_full(account, tasks)
                    return None
        return charges

    def _note_full(self, account: int, tasks: int) -> None:
        if not self._has_cut:
            self.close_behind_full_accounts()
        self.full_account = account
        if tasks <= (self._share or 1) and (behind := self.index.nodes_behind(account)):
            self._close(behind)

    def _close(self, nodes: int) -> None:
        self._open ^= self._open & nodes  # `& ~` is several times slower on long ints

    def _pick_gpus(self, node: int, tasks: int) -> list[tuple[int, int]]:
        """The fullest GPUs that fit, and among those the ones next to free cores."""
        need, index = self.need, self.index
        free_ids = self.free.core_ids[node]
        near = {d: (ids & free_ids).bit_count() for d, ids in index.layouts[node].domains.items()}
        left = {gpu: self.free.gpus[gpu] for gpu in index.gpus_on[node]}

        def pick(share: int, beside: int | None = None) -> int:
            def preference(gpu: int) -> tuple[int, bool, bool]:
                domain = index.gpus[gpu].numa
                return left[gpu], domain != beside, near.get(domain, 0) < need.cores_per_task

            chosen = min((gpu for gpu in left if left[gpu] >= share), key=preference)
            left[chosen] -= share
            return index.gpus[chosen].numa

        for _ in range(need.shape.gpus_per_node):
            pick(WHOLE_GPU)
        for _ in range(tasks if need.gpu_share else 0):
            domain = pick(min(need.gpu_share, WHOLE_GPU))
            for _ in range(need.gpu_share // WHOLE_GPU - 1):
                pick(WHOLE_GPU, beside=domain)
            near[domain] = near.get(domain, 0) - need.cores_per_task
        return [
            (g, self.free.gpus[g] - rest) for g, rest in left.items() if rest != self.free.gpus[g]
        ]


def has_totals(need: Need, free: Free) -> bool:
    """Whether there is enough of what a job takes wherever it goes."""
    if need.cores > free.total_cores or need.gpus > free.total_gpus or need.flaw:
        return False
    for account, amount in need.bottlenecks:  # noqa: SIM110  (`all` takes four times as long)
        if amount > free.amounts[account]:
            return False
    return True


def first_fit(need: Need, free: Free, prefer: int = EVERYTHING) -> Claim | None:
    """A place on the fullest nodes that have room. This is what it means for a job to fit."""
    if not has_totals(need, free):
        return None
    if need.only_cores and need.cores:
        if need.fluid and need.possible and len(free.cores) == 1:
            return Claim(need.cores, ((0, need.tasks, need.cores),))
        if need.tasks == 1 and prefer == EVERYTHING:
            return _fit_one_task(need, free)
    draft = Draft(need, free)
    if free.cuts:  # something has been full of late
        draft.close_behind_full_accounts()
    if need.tasks > 1 and draft.capacity() < need.tasks:
        return None
    draft.fill(prefer)
    if prefer != EVERYTHING:
        draft.fill()
    if draft.remaining:
        return first_fit(need, free) if prefer != EVERYTHING else None
    return draft.claim()


def _fit_one_task(need: Need, free: Free) -> Claim | None:
    """What a draft would choose for the commonest job of all, without building one."""
    cores, levels = need.cores, free.levels
    for level in sorted(levels):
        if level & ~IDLE >= cores and (nodes := levels[level] & need.nodes & free.usable):
            return Claim(cores, (((nodes ^ (nodes - 1)).bit_length() - 1, 1, cores),))
    return None
