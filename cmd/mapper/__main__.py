from mapper.clear import Clearer
from mapper.datasets import Mapper
from sda_common import pipeline
from sda_common.daemon.lifecycle import Daemon, run

_ORDERS_AT_ONCE = 3  # each has a transaction of its own


def build(daemon: Daemon) -> None:
    inbox, archives = daemon.storage("inbox"), daemon.storages_of("archive")
    mapper = Mapper(daemon.storages)
    daemon.handle(pipeline.MAPPING, mapper.apply, small=_ORDERS_AT_ONCE)
    daemon.handle(pipeline.DATASET_STATUS, mapper.apply, small=_ORDERS_AT_ONCE)
    daemon.handle(pipeline.CLEAR, Clearer(daemon.storages).clear, needs=[inbox, *archives])


def main() -> None:
    run("mapper", build)


if __name__ == "__main__":
    main()
