from interceptor.routing import Interceptor
from sda_common.messaging.queues import FROM_CENTRAL
from sda_common.runtime.daemon import Daemon, run
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    interceptor = Interceptor(daemon.database, daemon.broker, InboxLayout.load())
    daemon.consume(FROM_CENTRAL, lambda envelope: interceptor.intercept([envelope]), in_order=interceptor.intercept)


def main() -> None:
    run("interceptor", build)


if __name__ == "__main__":
    main()
