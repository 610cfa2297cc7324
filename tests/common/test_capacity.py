import os

import pytest

from sda_common.worker.capacity import large_tasks_at_once, usable_cores


@pytest.mark.parametrize(("limit", "cores"), [("50000 100000\n", 1), ("max 100000\n", None), ("99900000 100000", None)])
def test_the_cores_follow_the_containers_limit(tmp_path, limit, cores):
    (tmp_path / "cpu.max").write_text(limit)
    assert usable_cores(tmp_path / "cpu.max") == (cores or len(os.sched_getaffinity(0)))


@pytest.mark.parametrize(
    ("cores", "budget", "job", "jobs"), [(1, 1024, 40, 4), (8, 1024, 40, 16), (64, 1024, 128, 5), (8, 128, 128, 1)]
)
def test_jobs_follow_the_cores_within_the_memory_budget(cores, budget, job, jobs):
    assert large_tasks_at_once(cores, budget, job) == jobs
