"""Puts an exported task through lm-evaluation-harness, and compares it with the model `hf`.

For each example the prompt, the answer and the scores must be the same. It needs
`pip install lm-eval accelerate`, and exits 1 if anything differs.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import lm_eval
from lm_eval.tasks import TaskManager

import outrange
from outrange.exports.harness import METRICS
from outrange.readers.toml import parse_assignments
from outrange.runs.setups import Component, Setup


def theirs(given: argparse.Namespace, options: dict) -> list[dict]:
    prompt = {"shots": given.shots, "instruction": given.instruction}
    with tempfile.TemporaryDirectory() as folder:
        chosen = {"options": options, "splits": [given.split], "n": given.n, "name": "check"}
        outrange.export(given.task, folder, "lm-eval", **chosen, **prompt)
        results = lm_eval.simple_evaluate(
            model="hf",
            model_args={"pretrained": given.checkpoint, "dtype": "float32"},
            tasks=["check"],
            task_manager=TaskManager(include_path=folder, include_defaults=False),
            device="cpu",
            batch_size=given.n,
            apply_chat_template=given.chat,
            fewshot_as_multiturn=given.chat,
            bootstrap_iters=0,
        )
    (samples,) = results["samples"].values()
    return sorted(samples, key=lambda sample: sample["doc_id"])


def agrees(given: argparse.Namespace) -> bool:
    options = parse_assignments(given.set)
    settings = {key: getattr(given, key) for key in ("checkpoint", "shots", "instruction", "chat")}
    setup = Setup(
        Component.resolve("task", given.task, options, Path.cwd()),
        Component.resolve("model", "hf", settings, Path.cwd()),
        None,
    )
    samples = theirs(given, options)
    model, examples = setup.new_model(0), setup.task.sample(given.split, given.n, 0)
    model.load_pretrained()
    predictions = model.predict(examples)

    same, ours = [], []
    for example, prediction, sample in zip(examples, predictions, samples, strict=True):
        ours.append(setup.task.score(example, prediction))
        answer = model.prompter.read(sample["resps"][0][0], example)
        same.append(
            {
                "prompts": sample["arguments"][0][0] == model.prompt(example),
                "answers": answer == prediction.generated,
                "scores": all(sample[metric] == ours[-1][metric] for metric in METRICS),
            }
        )
        if not all(same[-1].values()):
            print(f"{example.input}: {same[-1]}, ours {prediction.generated!r}, theirs {answer!r}")
    for metric in METRICS:
        mine, other = (fmean(row[metric] for row in rows) for rows in (ours, samples))
        print(f"{metric}: outrange {mine:.4f}, lm-evaluation-harness {other:.4f}")
    for kind in same[0]:
        print(f"the same {kind}: {sum(row[kind] for row in same)} of {len(same)}")
    return all(all(row.values()) for row in same)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task")
parser.add_argument("--set", action="append", default=[], help="a task option")
parser.add_argument("--checkpoint", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--split", default="id")
parser.add_argument("-n", type=int, default=16)
parser.add_argument("--shots", type=int, default=8)
parser.add_argument("--instruction", default="")
parser.add_argument("--chat", action="store_true")

if __name__ == "__main__":
    sys.exit(0 if agrees(parser.parse_args()) else 1)
