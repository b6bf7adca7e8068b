import os
import signal
import sys

import numpy as np
import pytest

from singa import device
from singa._backends.cpu.resources import usable_cores, usable_memory
from singa._ops import Conv, Window, matmul
from support import programs
from support.values import compute, normal, with_gradients

cpu = device.get_default_device()
PRODUCT = """
    import os, time
    import numpy as np
    from singa import tensor

    def product():
        x = tensor.ones((300, 300))
        return float(tensor.to_numpy(tensor.mult(x, x)).mean())
"""


@pytest.fixture
def threads():
    before = device.get_num_threads()
    yield device.set_num_threads
    device.set_num_threads(before)


def cgroup(root, line, files):
    for name, text in {"proc/self/cgroup": line, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


V1 = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_"


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("0::/", {"sys/fs/cgroup/cpu.max": "450000 100000"}, 4),
        ("0::/", {"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000"}, 48),
        ("0::/a/b", {"sys/fs/cgroup/a/cpu.max": "300000 100000"}, 3),
        ("4:cpu,cpuacct:/x", {V1 + "quota_us": "200000", V1 + "period_us": "100000"}, 2),
        ("4:cpu,cpuacct:/", {V1 + "quota_us": "-1", V1 + "period_us": "100000"}, 48),
    ],
)
def test_the_default_is_the_least_of_cores_mask_and_quota(
    tmp_path, monkeypatch, line, files, expected
):
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(48), raising=False)
    assert usable_cores(cgroup(tmp_path, line, files)) == expected


def test_a_containers_memory_limit_counts(tmp_path):
    assert usable_memory(cgroup(tmp_path, "0::/", {"sys/fs/cgroup/memory.max": "1000"})) == 1000


def test_the_user_can_override_the_thread_count():
    source = "from singa import device; print(device.get_num_threads())"
    assert programs.run(source, SINGA_NUM_THREADS=5)[0] == "5"
    with pytest.raises(ValueError, match="from 1 to"):
        device.set_num_threads(0)


def test_results_are_the_same_bits_with_any_number_of_threads(threads):
    x, w, dy = normal(0, 9, 24, 33, 35), normal(1, 40, 24, 3, 3), normal(2, 9, 40, 16, 17)

    def function(x, w):
        x = x - (x * x).mean((0, 2, 3))
        return Conv(Window((3, 3), (2, 2)), 1)(x, w) + Conv(Window((3, 3)), 1)(x, w)[:, :, ::2, ::2]

    results = []
    for count in (1, 2, 7, 3):
        threads(count)
        results.append([y.tobytes() for y in with_gradients(cpu, True, function, dy, x, w)])
    assert all(result == results[0] for result in results)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_parent_and_child_both_compute_after_a_fork():
    source = """
    product()
    if (child := os.fork()) == 0:
        os._exit(0 if product() == 300 else 1)
    print(os.waitpid(child, 0)[1], product())
    """
    assert programs.run(PRODUCT + source, SINGA_NUM_THREADS=3)[0] == "0 300.0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_sets_up_the_compiler():
    source = """
    import signal, threading
    from singa._backends.cpu import jit

    features, inside = jit._host_features, threading.Event()
    jit._host_features = lambda: inside.set() or time.sleep(0.2) or features()
    threading.Thread(target=product).start()
    inside.wait()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if product() == 300 else 1)
    print(os.waitpid(child, 0)[1])
    """
    assert programs.run(PRODUCT + source, SINGA_NUM_THREADS=2)[0] == "0"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_idle_workers_sleep_and_wake_again():
    source = """
    def running():
        tasks = [open(f"/proc/self/task/{t}/stat").read() for t in os.listdir("/proc/self/task")]
        return sum(stat.rsplit(")", 1)[1].split()[0] == "R" for stat in tasks), len(tasks)

    product()
    for _ in range(200):
        time.sleep(0.02)
        if running()[0] == 1:
            break
    print(*running(), product())
    """
    assert programs.run(PRODUCT + source, SINGA_NUM_THREADS=4)[0] == "1 4 300.0"


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_leaves_a_long_replay_and_the_library_still_works():
    source = """
    import signal
    from singa import device

    signal.signal(signal.SIGINT, signal.default_int_handler)
    dev, x = device.get_default_device(), tensor.zeros((2000, 2000))
    dev.EnableGraph(True)
    y = x
    for _ in range(5000):  # far longer than the test may take
        y = tensor.mult(y, x)
    dev.EnableGraph(False)
    try:
        print("running", flush=True)
        dev.RunGraph()
    except KeyboardInterrupt:
        print(product())
    """
    process = programs.start(PRODUCT + source, SINGA_NUM_THREADS=2)
    assert process.stdout.readline() == "running\n"
    with pytest.raises(programs.subprocess.TimeoutExpired):
        process.wait(0.3)
    process.send_signal(signal.SIGINT)
    assert programs.finish(process)[0] == "300.0"


def test_every_thread_flushes_subnormals_and_the_caller_gets_its_mode_back(threads):
    threads(3)
    x = np.full((700, 700), 1e-21, np.float32)
    for y in compute(cpu, True, lambda x: (x * x, matmul(x, x)), x):
        assert not y.view(np.int32).any()
    assert (x * x).view(np.int32).all()
