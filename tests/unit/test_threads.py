"""The number of threads, under a container's CPU quota and in a forked child."""

import multiprocessing
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from fairseq_levt.ops import threads
from fairseq_levt.text.caching import cached

V1 = "4:memory:/other\n3:cpu,cpuacct:/docker/abc\n0::/\n"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Imitate a host of 64 cores. Returns a function that writes its control groups."""
    monkeypatch.setattr(threads, "_PROCESS", tmp_path)
    monkeypatch.setattr(threads, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(threads, "cpu_quota", threads.cpu_quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    monkeypatch.setitem(sys.modules, "torch", None)

    def write(groups, files):
        for name, content in {"cgroup": groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    return write


@pytest.fixture
def torch_threads(host, monkeypatch):
    """Imitate torch in a container of two cores. Returns the numbers of threads that it has had."""
    host("0::/\n", {"cpu.max": "200000 100000\n"})
    counts = [32]
    torch = SimpleNamespace(get_num_threads=lambda: counts[-1], set_num_threads=counts.append)
    monkeypatch.setitem(sys.modules, "torch", torch)
    return counts


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/a:b\n", {"pod/cpu.max": "400 100\n", "pod/a:b/cpu.max": "max 100\n"}, 4),
        ("0::/pod/a:b\n", {"pod/cpu.max": "400 100\n", "pod/a:b/cpu.max": "300 100\n"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ("", {}, 64),
    ],
)
def test_the_quota_limits_the_cores_and_the_threads(groups, files, cores, host):
    host(groups, files)
    assert threads.usable_cores() == threads.default_threads() == cores


def test_torch_keeps_to_the_quota_unless_the_user_asks_for_more(torch_threads, monkeypatch):
    assert threads.default_threads() == 2
    threads.set_torch_threads()
    threads.set_torch_threads(8)
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    threads.limit_command_to_quota()
    assert (torch_threads, threads.default_threads()) == ([32, 2, 8], 8)


def test_a_command_passes_the_quota_on_to_its_libraries(torch_threads):
    threads.limit_command_to_quota()
    assert (torch_threads[-1], os.environ["OMP_NUM_THREADS"]) == (2, "2")


def test_a_child_may_be_first_to_import_the_package_after_its_parent_used_openmp():
    code = """if True:
        import os, signal, torch
        torch.set_num_threads(2)
        torch.ones(1 << 20).sum()
        if not os.fork():
            signal.alarm(60)
            from fairseq_levt.ops import threads
            threads.set_torch_threads(2)
            os._exit(torch.ones(1 << 20).sum().item() != 1 << 20)
        assert os.wait()[1] == 0
        from fairseq_levt.ops import threads
        threads.survive_fork()
        assert torch.get_num_threads() == 2
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_child_does_not_wait_for_a_value_that_its_parent_was_computing():
    started, may_finish = threading.Event(), threading.Event()

    class Lazy:
        def __init__(self, is_slow):
            self.is_slow = is_slow

        @cached
        def value(self):
            if self.is_slow:
                started.set()
                may_finish.wait()
            return 7

    parent = threading.Thread(target=lambda: Lazy(is_slow=True).value)
    parent.start()
    started.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: Lazy(is_slow=False).value)
    child.start()
    child.join(20)
    child.kill()
    may_finish.set()
    assert child.exitcode == 0
