import pytest

from tests.with_tools.chart.cluster import api_server
from tests.with_tools.chart.helm import Helm


@pytest.fixture(scope="package")
async def helm(tmp_path_factory):
    return await Helm.installed(tmp_path_factory.mktemp("helm"))


@pytest.fixture(scope="package")
async def kubectl(helm, tmp_path_factory):
    async with api_server(helm, tmp_path_factory.mktemp("cluster")) as run:
        yield run
