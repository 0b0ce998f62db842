"""Freed memory is kept during a run, and no longer."""

import json
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it needs glibc")
MEASURING = """
import json, os
import numpy as np, psutil
from outrange.engine.hardware import running_on
from outrange.engine.limits import keep_freed_memory
from outrange.store.records import CodePath

def resident():
    return psutil.Process().memory_info().rss / 2**20

def kept_of_200():
    before = resident()
    np.ones(200 << 20, np.uint8)
    return resident() - before

cpu, found = CodePath(device="cpu", precision="fp32", threads=1), {}
with running_on(cpu):
    pass
with running_on(cpu):
    with running_on(cpu):  # as when a layer is checked within a run
        pass
    found["during"], peak = kept_of_200(), resident()
found["given back"], found["after"] = peak - resident(), kept_of_200()
os.environ.update(MALLOC_MMAP_MAX_="0", GLIBC_TUNABLES="glibc.malloc.trim_threshold=0x40000000")
with keep_freed_memory():
    pass
print(json.dumps({**found, "by the environment": kept_of_200()}))
"""


@pytest.fixture(scope="module")
def megabytes():
    """From a process of its own, since the holes that other tests leave in the heap hide it."""
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURING]))


def test_freed_memory_is_kept_during_a_run_and_no_longer(megabytes):
    assert megabytes["during"] > 150
    assert megabytes["given back"] > 150
    assert megabytes["after"] < 50


def test_the_environments_own_setting_of_the_allocator_comes_back(megabytes):
    assert megabytes["by the environment"] > 150
