"""Answers made without the rule, which several kinds of task share."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from outrange.core.examples import Example, Prediction, Vocabulary

Baselines = dict[str, list[Prediction]]


def commonest_answer(examples: Sequence[Example]) -> Baselines:
    """Give the commonest answer to every example, unless each answer occurs only once."""
    ((answer, times),) = Counter(example.target for example in examples).most_common(1)
    return {"commonest answer": [Prediction(answer, answer)] * len(examples)} if times > 1 else {}


def label_shortcuts(examples: Sequence[Example], vocabulary: Vocabulary) -> Baselines:
    """Guess labels that are not fed back, from their place or from the token at it."""
    if examples[0].is_fed_back:
        return {}
    guesses = {"commonest at each place": _commonest_at_each_place(examples)}
    if not examples[0].blanks:
        guesses["the labeled token"] = [e.prompt[e.label_positions].tolist() for e in examples]
    return {
        name: [Prediction(text, text) for text in map(vocabulary.decode, answers)]
        for name, answers in guesses.items()
    }


def _commonest_at_each_place(examples: Sequence[Example]) -> list[list[int]]:
    """Guess each label from its place and the input's length alone.

    Each half of the examples is answered from the other, so none is scored against itself.
    """
    counts = defaultdict[tuple[int, int, int], Counter[int]](Counter)
    for row, example in enumerate(examples):
        for place, label in enumerate(example.answer.tolist()):
            counts[row % 2, example.prompt_end, place][label] += 1
    best = {key: max(labels, key=labels.__getitem__) for key, labels in counts.items()}
    return [
        [best.get((1 - row % 2, e.prompt_end, place), 0) for place in range(len(e.answer))]
        for row, e in enumerate(examples)
    ]
