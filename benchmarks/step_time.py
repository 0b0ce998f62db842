"""The time to make examples, and of a training step: packed or padded, in fp32 or bf16.

python benchmarks/step_time.py
"""

import time
from pathlib import Path
from statistics import median

import outrange
from outrange.engine.hardware import choose_code_path, choose_device, cpu_has_bf16
from outrange.engine.objectives import make_objective
from outrange.engine.settings import TrainSettings
from outrange.engine.steps import make_optimizer, take_step
from outrange.studies.setups import Component, Setup

BATCH, STEPS = 32, 7


def seconds_per_step(width: int, precision: str, packed: bool) -> float:
    options = {"width": width, "ffn_width": width, "heads": 8}
    setup = Setup(
        Component.resolve("task", "coper", {}, Path.cwd()),
        Component.resolve("model", "transformer", options, Path.cwd()),
        TrainSettings(),
    )
    model = setup.new_model(0).to(device := choose_device("auto"))
    model.packs = packed
    path = choose_code_path(device, precision, model)
    objective = make_objective(model, setup.task, TrainSettings(), path)
    optimizer, examples = make_optimizer(objective), setup.task.sample("train", BATCH * STEPS, 0)
    times = []
    for step in range(STEPS):
        started = time.perf_counter()
        take_step(objective, optimizer, examples[BATCH * step : BATCH * (step + 1)], step).item()
        times.append(time.perf_counter() - started)
    return median(times)


def main() -> None:
    for rule in "add", "alternating", "convolution", "circular-convolution":
        started = time.perf_counter()
        outrange.sample("coper", "train", 50_000, options={"rule": rule})
        print(f"50,000 examples of {rule}: {time.perf_counter() - started:.2f} s")
    has_bf16 = cpu_has_bf16() or choose_device("auto") == "cuda"
    for width in 64, 256, 896:
        for precision, packed in [("fp32", False), ("fp32", True)] + [("bf16", True)] * has_bf16:
            milliseconds = 1000 * seconds_per_step(width, precision, packed)
            layout = "packed" if packed else "padded by length"
            print(f"width {width}, {precision}, {layout}: {milliseconds:.0f} ms a step")


if __name__ == "__main__":
    main()
