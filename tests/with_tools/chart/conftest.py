import pytest

from sda.local.installer import installed
from tests.with_tools.chart.helm import Helm

KUBERNETES = ("kubernetes-helm=4", "kubernetes-client=1.34", "kubernetes-server=1.34", "etcd")


@pytest.fixture(scope="session")
async def helm(tmp_path_factory):
    return Helm(await installed(KUBERNETES) / "bin", tmp_path_factory.mktemp("helm"))
