from types import SimpleNamespace

import psutil
import pytest

from skl2emg._engine import _memory, available_memory, check_fits

GB = 10**9


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with 100 GB free. Calling it writes the process's groups and their files."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    monkeypatch.setattr(_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(_memory, "_GROUP_ROOT", tmp_path / "groups")

    def write(own, groups):
        (tmp_path / "own").write_text(own)
        for name, files in groups.items():
            folder = tmp_path / "groups" / name
            folder.mkdir(parents=True, exist_ok=True)
            for file, content in files.items():
                (folder / file).write_text(f"{content}\n")

    return write


def version_1(limit, usage, cache=0):
    statistics = (
        f"inactive_file 5\ntotal_inactive_file {cache // 2}\ntotal_active_file {cache // 2}"
    )
    return {
        "memory.limit_in_bytes": limit,
        "memory.usage_in_bytes": usage,
        "memory.stat": statistics,
    }


def version_2(limit, usage, cache=0):
    statistics = f"shmem {GB}\ninactive_file {cache // 2}\nactive_file {cache // 2}"
    return {"memory.max": limit, "memory.current": usage, "memory.stat": statistics}


@pytest.mark.parametrize(
    ("own", "groups", "gigabytes"),
    [
        ("0::/\n", {"": version_2(4 * GB, GB)}, 3),
        ("0::/\n", {"": version_2("max", GB)}, 100),
        ("0::/\n", {"": version_2(4 * GB, 4 * GB, cache=2 * GB)}, 2),
        ("0::/\n", {"": version_2(4 * GB, 5 * GB)}, 0),
        ("0::/job/step\n", {"job": version_2(8 * GB, GB), "job/step": version_2("max", GB)}, 7),
        ("0::/job\n", {"job": version_2(8 * GB, GB), "other": version_2(GB, GB)}, 7),
        ("5:cpu:/\n4:memory:/job\n0::/\n", {"memory/job": version_1(6 * GB, 5 * GB, 4 * GB)}, 5),
        ("4:memory:/docker/name-on-the-host\n", {"memory": version_1(2 * GB, GB)}, 1),
        ("4:memory:/\n", {"memory": version_1(2**63 - 4096, GB)}, 100),
    ],
)
def test_control_groups_bound_the_memory(machine, own, groups, gigabytes):
    machine(own, groups)
    assert available_memory() == gigabytes * GB


def test_without_control_groups_the_machine_decides(machine):
    assert available_memory() == 100 * GB


def test_the_refusal_gives_both_sizes_and_the_remedy(machine):
    machine("0::/\n", {"": version_2(4 * GB, GB)})
    check_fits(2.9 * GB, "This", "Do less.")
    with pytest.raises(MemoryError, match=r"This would take 3.5 GB, but 3.0 GB is .* Do less."):
        check_fits(3.5 * GB, "This", "Do less.")


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="needs enforced resource limits")
@pytest.mark.parametrize(("name", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_resource_limits_bound_the_memory(machine, name, field):
    process = psutil.Process()
    resource = getattr(psutil, name)
    soft, hard = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), field) + GB, hard))
    try:
        available = available_memory()
    finally:
        process.rlimit(resource, (soft, hard))
    assert available == pytest.approx(GB, rel=0.1)
