import asyncio
import signal

from sda_common.messaging.queues import DAEMONS

ROUND = ("daemon", "postgres", "daemon", "daemon", "minio", "daemon", "rabbitmq", "daemon", "postgres", "minio")
BUSIEST = ("ingest", "verify", "interceptor")


async def vandalise(rig, random, number):
    """Stop one process, mostly with SIGKILL, and say which kind. The supervisor starts it again."""
    await asyncio.sleep(random.uniform(0, 0.8))
    kind = name = ROUND[number % len(ROUND)]
    if kind == "daemon":
        name = random.choice(DAEMONS + BUSIEST) + random.choice(["", "-2"])
    gently = rig.supervisor.programs[name].stop_signal
    rig.supervisor.send(name, signal.SIGKILL if random.random() < 0.75 else gently)
    await asyncio.sleep(random.uniform(0.5, 2))
    if kind == "rabbitmq":  # or most later faults would hit an idle node
        await rig.central.broker.wait_until_up()
    return kind
