from outrange import Prediction
from outrange.verdicts.splits import score_all


def score_baselines(task, examples):
    return score_all(task, examples, [Prediction(e.target) for e in examples]).baselines
