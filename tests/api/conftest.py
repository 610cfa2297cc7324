from uuid import uuid4

import aiohttp
import pytest

from sda_common.actions import tokens
from sda_common.states import Role


@pytest.fixture
async def http(posix):
    async with aiohttp.ClientSession(
        posix.node.env["SDA_API_URL"], cookie_jar=aiohttp.CookieJar(unsafe=True)
    ) as session:
        yield session


@pytest.fixture
async def viewer(posix):
    return await tokens.create(posix.database, uuid4().hex, Role.VIEWER, "test")


@pytest.fixture
async def operator(posix, user):
    return await tokens.create(posix.database, user, Role.OPERATOR, "test")


@pytest.fixture
async def submitter(posix, user):
    return await tokens.create(posix.database, uuid4().hex, Role.SUBMITTER, "test", user)
