from interceptor.consumer import Consumer
from interceptor.router import Router
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    router = Router(daemon.database.for_tasks, daemon.pool.tell_due)
    consumer = Consumer(daemon.broker, router, daemon.load(InboxLayout), daemon.settings.max_attempts)
    daemon.keep_running(consumer.run, consumer.drain)


def main() -> None:
    run("interceptor", build)


if __name__ == "__main__":
    main()
