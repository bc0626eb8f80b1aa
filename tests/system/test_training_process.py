"""The settings that a training command makes in its own process."""

import os
import subprocess
import sys

import pytest

_COUNT_THREADS = """
import os, runpy, torch
count = lambda: len(os.listdir("/proc/self/task"))
torch.set_num_threads(2)
torch.ones(1 << 20)
before = count()
runpy.run_path({path!r})["stop_idle_threads_spinning"]()
print(count() - before)
"""


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
@pytest.mark.parametrize("policy", [{}, {"OMP_WAIT_POLICY": "active"}])
def test_openmp_gets_more_threads_than_cores_unless_the_user_chose_how_they_wait(policy):
    from fairseq_levt.plugin import training_process

    code = _COUNT_THREADS.format(path=training_process.__file__)
    added = int(subprocess.check_output([sys.executable, "-c", code], env=os.environ | policy))
    # Each spare team is a Python thread and one of OpenMP's, beside the first team's two.
    assert added == 0 if policy else 2 + added // 2 > os.cpu_count()
