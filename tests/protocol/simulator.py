"""Both services on a fake clock, with no files and no model. Every decision is `policy`'s own."""

import heapq
import itertools
import random
from dataclasses import dataclass, field, replace

from ance.shared.run import policy
from ance.shared.run.state import BLEND, ORIGINAL, Blend, Checkpoint, Kept, Mined, Result, RunState, Score

WAIT = None  # what a service yields, in place of seconds, to sleep until the directory changes


class Deadlock(AssertionError):
    pass


@dataclass
class Machine:
    step_seconds: float = 1.0
    refresh_seconds: float = 10.0
    num_kills: int = 0
    num_damages: int = 0
    original: str = "step 0"
    # With several cards, the seconds above are one card's.
    trainers: int = 1
    inferencers: int = 1  # that are always at work; with guests, all cards are when the trainer is idle
    num_guests: int = 0
    is_shared: bool = False  # both work on the same cards, in slices of a shard's length
    num_shards: int = 4
    exact_cost: float = 4  # of an exact score, in refreshes
    publishing: float = 0.1  # of a refresh, that the leader spends alone


@dataclass
class Simulation:
    schedule: object
    machine: Machine
    seed: int = 0
    checkpoints: dict = field(default_factory=dict)
    generations: dict = field(default_factory=dict)
    results: dict = field(default_factory=dict)
    best: dict = field(default_factory=dict)
    held: Checkpoint | None = None
    rotten: set = field(default_factory=set)  # ids of folders that are damaged, whether or not anyone knows
    trained_on: dict = field(default_factory=dict)  # step -> the source of its negatives
    now: float = 0.0
    card_seconds: float = 0.0  # of work
    is_training: bool = False
    encoding_until: float = 0.0

    def __post_init__(self):
        self.rng, self._state, self._serial, self._pinned = random.Random(self.seed), None, itertools.count(), []

    def state(self):
        if self._state is None:
            folders = dict(sorted(self.checkpoints.items())), False, dict(sorted(self.generations.items()))
            kept = [self.best[step] for step in sorted(self.best)]
            self._state = RunState(self.schedule, *folders, dict(self.results), kept, self.machine.original, self.held)
        return self._state

    def put(self, folder, key, value=None):
        """None removes."""
        folder.pop(key) if value is None else folder.update({key: value})
        self._state = None

    def check(self, record):
        """As `Folders.check`: whoever finds damage flags it."""
        if id(record) in self.rotten:
            is_checkpoint = isinstance(record, Checkpoint)
            folder, key = (self.checkpoints, record.step) if is_checkpoint else (self.generations, record.generation)
            self.put(folder, key, replace(record, is_damaged=True))
        return id(record) not in self.rotten

    def set_damaged_aside(self, folder):
        for key in [key for key, record in folder.items() if record.is_damaged]:
            self.put(folder, key)

    def resume_point(self):
        while True:
            self.set_damaged_aside(self.checkpoints)
            if not (newest := self.state().newest):
                return None
            if (needed := policy.needed_to_resume(self.state())) is None:
                assert self.rotten, "something that the run still needs has been pruned"
                self.put(self.checkpoints, newest.step)
            elif all(map(self.check, needed)):
                return newest

    def trainer(self):
        schedule, start = self.schedule, self.resume_point()
        step, saved, source = start.step if start else 0, start and start.step, None
        ancestors, last_step = [*start.ancestors, start.digest] if start else [], policy.last_step(self.state())

        def save():
            nonlocal saved
            if saved != step:
                stopped = [schedule.steps, schedule.patience] if step == last_step < schedule.steps else None
                pace = None if schedule.is_reproducible else self.machine.step_seconds / self.machine.trainers
                digest = f"{step}" if schedule.is_reproducible or not step else f"{step}/{next(self._serial)}"
                oldest, saved = schedule.oldest_source(step, source), step
                self.put(self.checkpoints, step, Checkpoint(step, oldest, digest, list(ancestors), stopped, [], pace))
                ancestors.append(digest)
                for old in policy.checkpoints_to_prune(self.state()):
                    self.put(self.checkpoints, old)

        save()
        while step < last_step:
            if (mined := policy.generation_to_adopt(self.state(), step, source)) and self.check(mined):
                source = mined.source_step
            if not schedule.may_train(step, source):
                save()
                if policy.must_roll_back(self.state()):
                    return (yield from self.trainer())
                yield WAIT
                continue
            self.is_training = True
            while self.machine.is_shared and self.now < self.encoding_until:
                yield self.encoding_until - self.now
            yield self.machine.step_seconds / self.machine.trainers
            self.is_training, self.card_seconds = False, self.card_seconds + self.machine.step_seconds
            self.trained_on[step], step = source, step + 1
            if schedule.is_scheduled(step):
                if schedule.patience and policy.has_lost_patience(self.state(), source):
                    last_step = step
                save()
        save()
        while policy.is_trained(self.state()):  # the supervisor starts it again if its last checkpoint is lost
            yield WAIT
        yield from self.trainer()

    def inferencer(self):
        progress = {}  # the shards of a task that gave way
        while True:
            self.set_damaged_aside(self.generations)
            for number in policy.void_generations(self.state()):
                self.put(self.generations, number)
            for number in policy.generations_to_prune(self.state()):
                self.put(self.generations, number)
            for model in policy.models_to_prune(self.state()):
                self.put(self.best, (model.source_step, bool(model.score.blend)))
            if not (task := policy.next_task(self.state())):
                yield WAIT
            elif self.take_up(task):
                machine, began = self.machine, self.now
                a_shard = machine.refresh_seconds * (machine.exact_cost if task.is_exact else 1) / machine.num_shards
                while progress.setdefault(task, machine.num_shards) and (
                    not task.can_wait or policy.next_task(self.state()) == task
                ):
                    count = min(progress[task], machine.inferencers + machine.num_guests * (not self.is_training))
                    self.encoding_until = self.now + a_shard
                    yield a_shard * (1 + (machine.is_shared and self.is_training))
                    progress[task], self.card_seconds = progress[task] - count, self.card_seconds + count * a_shard
                if not progress[task]:
                    del progress[task]
                    yield from self.publish(task, self.now - began)

    def take_up(self, task):
        if task.previous and not self.check(self.generations[task.previous]):
            return False
        if task.model in ("best", "blend"):
            assert self.best[task.step, False].source_digest == task.digest.removeprefix(BLEND)
        if task.model != "checkpoint" or (self.held and self.held.digest == task.digest):
            return True
        assert self.checkpoints[task.step].digest == task.digest
        if is_whole := self.check(self.checkpoints[task.step]):
            self.held, self._state = self.checkpoints[task.step], None
        return is_whole

    def true_score(self, step):
        return random.Random(f"{step} {self.schedule}").random()

    def publish(self, task, seconds):
        """A kill may come between any two of its folders."""
        error = 0 if task.is_exact else random.Random(task.step).uniform(-0.05, 0.05)
        value = self.true_score(-1 if task.digest == ORIGINAL else task.step) + error
        blend = Blend(0.5, 1) if task.model == "blend" else None
        value += random.Random(task.step).uniform(-0.1, 0.1) if blend else 0
        score = Score({self.schedule.metric: value}, not task.is_exact, value, blend=blend)
        result = Result(task.step, task.digest, score, task.generation, seconds=seconds)
        result = self.results[task.digest].then(result) if task.digest in self.results else result
        model = Kept(task.step, task.digest, result.score)
        if task.model in ("checkpoint", "start", "blend") and policy.is_worth_keeping(self.state(), model):
            self.put(self.best, (task.step, bool(blend)), model)
            yield self.machine.refresh_seconds * self.machine.publishing / 2
        if task.generation and task.step not in self.state().generations:
            self.put(self.generations, task.generation, Mined(task.generation, task.step, task.digest))
            yield self.machine.refresh_seconds * self.machine.publishing / 2
        self.put(self.results, task.digest, result)

    def damage(self):
        if folders := [*self.checkpoints.values(), *self.generations.values()]:
            self._pinned.append(self.rng.choice(folders))  # so that its id is not used again
            self.rotten.add(id(self._pinned[-1]))

    def run(self):
        machine, rng = self.machine, self.rng
        span = self.schedule.steps * (machine.step_seconds + machine.refresh_seconds / self.schedule.every)
        faults = [f"kill {rng.choice(['trainer', 'inferencer'])}" for _ in range(machine.num_kills)]
        events = [(rng.uniform(0, span), what) for what in faults + ["damage"] * machine.num_damages]
        events += [(0.0, "trainer"), (rng.uniform(0, 3 * machine.step_seconds), "inferencer")]
        heapq.heapify(events)
        services, asleep = {"trainer": self.trainer(), "inferencer": self.inferencer()}, set()
        for _ in range(1_000_000 if machine.num_shards > 4 else 100_000):
            if policy.is_finished(before := self.state()):
                return self
            if not events:
                raise Deadlock(before)
            self.now, what = heapq.heappop(events)
            if what == "damage":
                self.damage()
            elif what.startswith("kill"):
                name = what.split()[1]
                services[name] = getattr(self, name)()
                asleep.discard(name)
                events = sorted([*(e for e in events if e[1] != name), (self.now + rng.uniform(0, span / 10), name)])
            elif (seconds := next(services[what])) is WAIT:
                asleep.add(what)
            else:
                heapq.heappush(events, (self.now + seconds, what))
            while self.state() is not before and asleep:
                heapq.heappush(events, (self.now, asleep.pop()))
        raise Deadlock("the services work for ever")
