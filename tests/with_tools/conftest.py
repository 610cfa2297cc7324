import pytest

from tests.with_tools.browser import as_an_operator


@pytest.fixture
async def page(posix):
    async with as_an_operator(posix) as page:
        yield page
