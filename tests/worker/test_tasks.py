"""The task mechanism by itself, with handlers that the tests write."""

import asyncio
import json
from collections import Counter

import pytest
import yaml

from sda_common import pipeline, tasks
from sda_common.errors import BadMessage, BadUpload, NodeFault, NodeProblem, Outage, Postponed, UploadProblem
from sda_common.files import changes
from sda_common.states import State
from sda_common.worker.pool import Pool
from sda_common.worker.task import Outcome
from tests.harness.commands import ROOT
from tests.harness.waiting import eventually
from tests.harness.workbench import new_file

LARGE = tasks.LARGE + 1
RUN_OUT = """
    UPDATE tasks SET lease_expires = now() - '1s'::interval, renewed_at = now() - '21s'::interval,
        started_at = now() - $1::text::interval
    WHERE lease IS NOT NULL
"""


async def submitted(bench, count=1, **columns):
    """Files that each have their task for the archive."""
    files = [new_file(State.SUBMITTED, **columns) for _ in range(count)]
    await bench.apply([each for file in files for each in changes.create(file)])
    return files


def empty_pool(bench, name, **settings):
    daemon = bench.new_daemon(name, **settings)
    return Pool(name, daemon.settings, daemon.database.for_tasks, None)


def pool_of(bench, handler, small=128, **settings):
    pool = empty_pool(bench, "ingest", **settings)
    pool.add(pipeline.ARCHIVE, handler, small=small, large=2)
    return pool


async def rows(bench):
    query = "SELECT tasks.*, state FROM tasks JOIN files ON files.id = file_id WHERE kind = 'archive' ORDER BY position"
    return await bench.database.fetch(query)


async def succeed(task):
    return Outcome(changes.note(task.file.id, "handled"))


class Gate:
    """A handler that waits until it is opened."""

    def __init__(self, then=succeed):
        self.open, self._then = asyncio.Event(), then

    async def __call__(self, task):
        await self.open.wait()
        return await self._then(task)


async def handled(bench):
    return await bench.database.fetchval("SELECT count(*) FROM events WHERE event = 'handled'")


@pytest.mark.parametrize(
    ("error", "status", "state", "attempts"),
    [
        (BadUpload(UploadProblem.EMPTY), "done", "rejected", 0),
        (Outage("away"), "open", "submitted", 0),
        (Postponed("early"), "open", "submitted", 0),
        (NodeFault(NodeProblem.KEY_MISSING), "dead", "failed", 0),
        (BadMessage(NodeProblem.INVALID_MESSAGE), "dead", "submitted", 0),
        (ArithmeticError("a bug"), "open", "submitted", 1),
    ],
)
async def test_what_each_error_does_to_the_task_and_its_file(workbench, error, status, state, attempts):
    async def fail(_):
        raise error

    await submitted(workbench)
    await workbench.run(pool_of(workbench, fail).workers[0])
    [task] = await rows(workbench)
    assert (task["status"], task["state"], task["attempts"], task["lease"]) == (status, state, attempts, None)
    assert task["starts"] == (status != "open")


async def test_a_statement_that_times_out_uses_up_attempts(workbench):
    async def slow(sql):
        await sql.execute("SET LOCAL statement_timeout = 1")
        await sql.execute("SELECT pg_sleep(1)")

    daemon = workbench.new_daemon("ingest", SDA_MAX_ATTEMPTS="1")
    daemon.pool.add(pipeline.ARCHIVE, lambda _: daemon.database.transact(slow))
    await submitted(workbench)
    await asyncio.wait_for(workbench.run(daemon.pool.workers[-1]), 30)
    [task] = await rows(workbench)
    assert (task["state"], task["error_code"]) == ("failed", "attempts_exhausted")
    assert "statement timeout" in task["reason"]
    assert await daemon.database.fetchval("SHOW statement_timeout") == "30s"


async def test_a_batch_shares_a_commit_and_one_bad_change_fails_alone(workbench):
    files = await submitted(workbench, 20)

    async def handle(task):
        return Outcome(changes.move(task.file, State.READY)) if task.file_id == files[7].id else await succeed(task)

    await workbench.run(pool_of(workbench, handle).workers[0])
    assert [task["attempts"] for task in await rows(workbench)] == [0] * 7 + [1] + [0] * 12
    assert await handled(workbench) == 19

    await workbench.database.execute("DELETE FROM tasks")
    await submitted(workbench, 20)
    await workbench.run(pool_of(workbench, succeed).workers[0])
    assert await workbench.database.fetchval("SELECT count(DISTINCT xmin::text) FROM tasks") == 1


async def test_a_batch_waits_neither_for_its_slowest_member_nor_for_a_locked_path(workbench):
    slow, locked, _ = await submitted(workbench, 3)
    gate = Gate()
    worker = pool_of(workbench, lambda task: gate(task) if task.file_id == slow.id else succeed(task)).workers[0]

    async def while_locked(sql):
        await sql.execute("SELECT lock_path($1)", locked.inbox_path)
        await worker.start_batch()
        await eventually(lambda: handled(workbench))
        return [task["status"] for task in await rows(workbench)]

    assert await workbench.database.transact(while_locked) == ["open", "open", "done"]
    gate.open.set()
    await worker.until_idle()
    assert await handled(workbench) == 3


async def test_one_users_file_is_in_the_first_batch_behind_anothers_many(workbench):
    await submitted(workbench, 300, user="many")
    await submitted(workbench, user="one")
    batch = await workbench.run(pool_of(workbench, succeed).workers[0])
    assert "one" in [task.owner for task in batch[:2]]


async def test_users_take_turns_at_a_single_slot(workbench):
    for user in "abc":
        await submitted(workbench, 3, user=user)
    worker = pool_of(workbench, succeed, small=1).workers[0]
    assert [(await workbench.run(worker))[0].owner for _ in range(9)] == list("abc" * 3)


async def test_large_files_take_no_room_from_small_ones(workbench):
    await submitted(workbench, 5, size=LARGE)
    await submitted(workbench, 5)
    gate = Gate()
    small, large = pool_of(workbench, gate).workers
    assert [len(await worker.start_batch()) for worker in (large, large, small)] == [2, 0, 5]
    gate.open.set()
    await asyncio.gather(small.until_idle(), large.until_idle())


async def test_a_batch_of_small_files_is_bounded_in_bytes(workbench):
    await submitted(workbench, 10, size=tasks.LARGE // 4)
    assert len(await workbench.run(pool_of(workbench, succeed).workers[0])) == 4


async def test_replicas_never_claim_the_same_task(workbench):
    await submitted(workbench, 200)
    seen = Counter()

    async def work(worker):
        while batch := await workbench.run(worker):
            seen.update(task.id for task in batch)

    await asyncio.gather(*(work(pool_of(workbench, succeed, small=7).workers[0]) for _ in range(3)))
    assert (len(seen), set(seen.values())) == (200, {1})


async def test_two_tasks_never_have_one_file_at_once(workbench):
    [file] = await submitted(workbench)
    await workbench.apply(tasks.add(pipeline.DISCARD, file))
    pool = pool_of(workbench, gate := Gate())
    pool.add(pipeline.DISCARD, succeed)
    archiver, _, discarder = pool.workers

    assert await archiver.start_batch()
    assert not await discarder.start_batch()
    async with pool.holding(file.id) as held:
        assert held is None
    gate.open.set()
    await archiver.until_idle()
    assert await workbench.run(discarder)


@pytest.mark.parametrize("loss", ["UPDATE tasks SET lease = gen_random_uuid()", "UPDATE files SET state = 'cancelled'"])
@pytest.mark.parametrize("ending", ["finishes", "saves", "fails", "works on"])
async def test_a_worker_that_has_lost_its_task_is_stopped_and_changes_nothing(workbench, loss, ending):
    async def go_on(task):
        if ending == "fails":
            raise FileNotFoundError("the janitor has removed its unfinished write")
        if ending == "saves":
            await task.save(changes.note(task.file.id, "handled"))
        return await succeed(task)

    await submitted(workbench)
    pool = pool_of(workbench, gate := Gate(go_on), SDA_LEASE_SECONDS="1")
    assert await pool.workers[0].start_batch()
    await workbench.database.execute(loss)
    if ending != "works on":
        gate.open.set()

    async def stopped():
        await pool.leases.renew()
        return not pool.workers[0].running

    await eventually(stopped)
    [task] = await rows(workbench)
    assert (task["status"], task["attempts"], await handled(workbench)) == ("open", 0, 0)


async def test_a_heartbeat_renews_the_lease_and_frees_others_only_after_a_lease_of_its_own(workbench):
    await submitted(workbench, 2)
    dead = pool_of(workbench, dead_gate := Gate(), small=1)
    live = pool_of(workbench, live_gate := Gate(), small=1, SDA_LEASE_SECONDS="1")
    await dead.workers[0].start_batch()
    await workbench.database.execute(RUN_OUT, "21s")
    await live.workers[0].start_batch()

    async def has_freed_it():
        return (await rows(workbench))[0]["lease"] is None

    began = await workbench.database.fetchval("SELECT now()")
    beating = asyncio.create_task(live.leases.beat(["archive"], [], dict, dict))
    await eventually(has_freed_it)
    beating.cancel()
    freed, kept = await rows(workbench)
    assert (kept["renewed_at"] - began).total_seconds() > 0.9  # by then, a live holder would have renewed too
    assert (freed["starts"], kept["lease"] is not None) == (1, True)
    for pool, gate in ((dead, dead_gate), (live, live_gate)):
        gate.open.set()
        await pool.workers[0].until_idle()
    await asyncio.wait([beating])


@pytest.mark.parametrize(("expired_for", "is_freed"), [("1s", False), ("2 minutes", True)])
async def test_another_daemons_lease_is_freed_in_the_end(workbench, expired_for, is_freed):
    await submitted(workbench)
    await workbench.database.execute(
        "UPDATE tasks SET lease = gen_random_uuid(), lease_expires = now() - $1::text::interval", expired_for
    )
    await empty_pool(workbench, "verify").leases.free_expired(["verify"])
    assert ((await rows(workbench))[0]["lease"] is None) == is_freed


async def die(bench, after):
    """Claim what is due as a worker that dies so long afterwards, and free that."""
    pool = pool_of(bench, gate := Gate())
    await asyncio.gather(*(each.start_batch() for each in pool.workers))
    running = [task for worker in pool.workers for task in worker.running]
    await bench.database.execute(RUN_OUT, after)
    await pool.leases.free_expired(["archive"])
    gate.open.set()
    await asyncio.gather(*(each.until_idle() for each in pool.workers))
    return running


async def test_tasks_whose_worker_has_died_start_one_at_a_time(workbench):
    await submitted(workbench, 2)
    await submitted(workbench, size=LARGE)
    assert len(await die(workbench, after="21s")) == 3
    assert len(await die(workbench, after="21s")) == 1
    assert sorted(task["starts"] for task in await rows(workbench)) == [1, 1, 2]


async def test_a_death_long_after_the_start_counts_as_a_quarter(workbench):
    await submitted(workbench)
    await die(workbench, after="1h")
    assert [task["starts"] for task in await rows(workbench)] == [0.25]


async def test_a_task_that_is_woken_while_it_runs_is_not_postponed(workbench):
    async def wait_long(_):
        raise Postponed("early", 3600, at_least_seconds=3600)

    await submitted(workbench)
    await workbench.database.execute("UPDATE tasks SET inbox_path = 'a'")
    worker = pool_of(workbench, gate := Gate(wait_long)).workers[0]
    await worker.start_batch()
    await workbench.apply(tasks.wake(pipeline.ARCHIVE, "a"))
    gate.open.set()
    await worker.until_idle()
    assert await workbench.run(worker)
    assert not await workbench.run(worker)


async def test_announcements_keep_their_order_around_a_rename(workbench):
    order = [("a", None), ("b", "a"), ("a", None), ("b", None), ("c", None)]
    add = "INSERT INTO tasks (kind, owner, inbox_path, subject) VALUES ('files.inbox', 'ann', $1, $2)"
    for paths in order:
        await workbench.database.execute(add, *paths)

    async def publish(_):
        return Outcome()

    pool = empty_pool(workbench, "inbox")
    pool.add(pipeline.ANNOUNCEMENT, publish)
    batches = [[(task.inbox_path, task.subject) for task in await workbench.run(pool.workers[-1])] for _ in range(3)]
    assert batches == [[order[0], order[4]], [order[1]], [order[2], order[3]]]


def test_the_topology_has_the_queues_and_routes_of_the_table():
    shipped = json.loads((ROOT / "rabbitmq/definitions.json").read_text())
    routes = {(binding["routing_key"], binding["destination"]) for binding in shipped["bindings"]}
    assert {queue["name"] for queue in shipped["queues"]} == set(pipeline.QUEUES)
    assert routes == {(kind.routing_key, kind.queue) for kind in pipeline.KINDS.values() if kind.queue} | {
        (name, name) for name in (pipeline.DOWNLOAD, pipeline.CANARY)
    }


def test_the_chart_has_the_daemons_of_the_table_and_scales_each_by_its_own_queue():
    daemons = yaml.safe_load((ROOT / "charts/sda/needs.yaml").read_text())["daemons"]
    assert daemons.keys() == set(pipeline.DAEMONS)
    assert all(pipeline.CONSUMER_OF[needs["queue"]] == name for name, needs in daemons.items() if "queue" in needs)


async def test_every_kind_has_its_handler_in_its_daemon(workbench):
    names = ("inbox", "ingest", "verify", "finalize", "mapper", "janitor")
    served = {(worker.kind.name, name) for name in names for worker in await workbench.workers(name)}
    wanted = [kind for kind in pipeline.KINDS.values() if not kind.is_outbound and kind is not pipeline.HOLD]
    assert served == {(kind.name, kind.daemon) for kind in wanted}
