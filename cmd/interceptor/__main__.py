from interceptor.consumer import Consumer
from interceptor.router import Router
from interceptor.standalone import Answerer
from sda_common import pipeline
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    if daemon.mode.standalone:
        for name in pipeline.kinds_in(pipeline.TO_CENTRAL):
            daemon.handle(pipeline.KINDS[name], Answerer(daemon.database, daemon.mode).answer)
        return
    router = Router(daemon.database.for_tasks, daemon.pool.tell_due)
    consumer = Consumer(daemon.broker, router, daemon.load(InboxLayout), daemon.settings.max_attempts)
    daemon.keep_running(consumer.run, consumer.drain)


def main() -> None:
    run("interceptor", build)


if __name__ == "__main__":
    main()
