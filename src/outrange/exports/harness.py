"""A folder for lm-evaluation-harness: one task for each split, under one tag."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from outrange.core import replies
from outrange.core.examples import Example
from outrange.core.prompts import Prompter
from outrange.exports import harness_data
from outrange.exports.tables import json_lines

METRICS = ("exact_match", "generated_accuracy")
_HOOKS = {
    "custom_dataset": "outrange_data.load",
    "process_results": "outrange_replies.score_reply",
}


def harness_files(
    name: str,
    prompter: Prompter,
    shots: Sequence[Example],
    tests: Mapping[str, Callable[[], Iterable[Example]]],
    about: Mapping[str, Any],
) -> dict[str, Iterable[bytes]]:
    """Each test is drawn twice: for its longest answer, and as it is written."""
    files: dict[str, Iterable[bytes]] = {
        "outrange_data.py": [inspect.getsource(harness_data).encode()],
        "outrange_replies.py": [inspect.getsource(replies).encode()],
    }
    shot_file = {"train": f"{name}.shots.jsonl"} if shots else {}
    files |= {file: _docs(prompter, shots) for file in shot_file.values()}
    for split, draw in tests.items():
        task = f"{name}_{split}"
        config = {
            "task": task,
            "tag": name,
            "dataset_kwargs": {"files": {**shot_file, "test": f"{task}.jsonl"}},
            "test_split": "test",
            **_prompting(prompter, len(shots)),
            "output_type": "generate_until",
            "generation_kwargs": {
                "until": [replies.STOP],
                "do_sample": False,
                "max_gen_toks": max(map(prompter.token_limit, draw())),
            },
            "metric_list": [
                {"metric": metric, "aggregation": "mean", "higher_is_better": True}
                for metric in METRICS
            ],
            "metadata": {"version": 1, "outrange": about},
        }
        files[f"{task}.jsonl"] = _docs(prompter, draw())
        files[f"{task}.yaml"] = [_yaml(config)]
    return files


def _prompting(prompter: Prompter, shots: int) -> dict[str, Any]:
    """The harness joins the parts as `Prompter.text` does, or as `messages` does for a chat."""
    return {
        # From a field, since the description is a template, and an instruction is plain text.
        "description": "{{preamble}}",
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "target_delimiter": prompter.vocabulary.separator,
        "fewshot_delimiter": replies.STOP,
        "num_fewshot": shots,
        **({"fewshot_split": "train", "fewshot_config": {"sampler": "first_n"}} if shots else {}),
    }


def _docs(prompter: Prompter, examples: Iterable[Example]) -> Iterable[bytes]:
    shared = {
        "preamble": prompter.preamble,
        "separator": prompter.vocabulary.separator,
        "end": prompter.end,
    }
    return json_lines(
        {**e.as_row(), "question": prompter.question(e), "answer": prompter.answer(e), **shared}
        for e in examples
    )


def _yaml(config: Mapping[str, Any]) -> bytes:
    """A JSON value is a YAML value too."""
    lines = [f"{key}: {json.dumps(value)}" for key, value in config.items()]
    lines += [f"{key}: !function {function}" for key, function in _HOOKS.items()]
    return "".join(line + "\n" for line in lines).encode()
