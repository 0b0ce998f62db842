"""The tour's notebook path, in a real Jupyter kernel and at its real size."""

import re
import sys
from pathlib import Path

import pytest
from jupyter_client import KernelManager

TOUR = Path(__file__).parents[1] / "docs" / "tutorial" / "tour.md"
PATIENCE = 300


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a cell, and gives what it displays and prints, by media type."""
    for name in "TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    manager = KernelManager(ip="127.0.0.1")
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    client.start_channels()

    def cell(code):
        shown = {"stdout": "", "stderr": ""}

        def keep(message):
            content = message["content"]
            if message["msg_type"] == "stream":
                shown[content["name"]] += content["text"]
            elif message["msg_type"] == "execute_result":
                shown.update(content["data"])

        reply = client.execute_interactive(code, timeout=PATIENCE, output_hook=keep)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return shown

    try:
        client.wait_for_ready(PATIENCE)
        yield cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_task_and_a_layer_from_one_cell_get_a_verdict_and_give_their_logits(execute):
    first, second, *_ = re.findall(r"```python\n(.*?)```", TOUR.read_text("utf-8"), re.DOTALL)
    assert len(first.splitlines()) < 25
    table = execute(first)["text/html"]
    assert "<table" in table
    assert "generalizes" in table
    assert re.match(r"1 1 0 1 torch\.Size\(\[4, \d+]\)", execute(second)["stdout"])
    logits = "print(run.task.spell(run.logits('0 1 1 1 0').argmax(-1).numpy()))"
    assert execute(logits)["stdout"] == "0 1 0 1 1\n"
