from mapper.clearing import Clearer
from mapper.mapping import Mapper
from sda_common.messaging.messages import Clear, DatasetOrder
from sda_common.runtime.daemon import Daemon, run


def build(daemon: Daemon) -> None:
    inbox, archive = daemon.storage("inbox"), daemon.storage("archive")
    daemon.handle(DatasetOrder, Mapper(daemon.database).apply)
    daemon.handle(Clear, Clearer(daemon.claims, daemon.storages).clear, needs=[inbox, archive])


def main() -> None:
    run("mapper", build)


if __name__ == "__main__":
    main()
