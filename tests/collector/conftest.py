from uuid import uuid4

import pytest


@pytest.fixture
def name():
    return f"source-{uuid4().hex[:8]}"


@pytest.fixture
def outgoing(tmp_path):
    (folder := tmp_path / "out going").mkdir()
    return folder
