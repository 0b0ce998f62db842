"""The curves' losses, which come from the pass that gives their scores."""

import pytest
import torch
import torch.nn.functional as F

from helpers import objective_of, small_setup


@pytest.mark.parametrize("average", ["tokens", "examples"])
@pytest.mark.parametrize("loss_on", ["answer", "all"])
@torch.no_grad()
def test_a_mean_loss_from_predictions_is_that_of_each_example_alone(average, loss_on):
    setup = small_setup(train={"loss_average": average, "loss_on": loss_on})
    objective, examples = objective_of(setup), setup.task.sample("val", 12, 0)
    objective.model.eval()
    each = []
    for example in examples:
        one = objective.collate([example])
        losses = F.cross_entropy(objective.model(one.batch)[0], one.targets[0], reduction="none")
        each.append(losses[one.weights[0] > 0])
    terms = torch.cat(each) if average == "tokens" else torch.stack([x.mean() for x in each])
    found = objective.mean_loss(examples, objective.predict(examples, True))
    assert found == pytest.approx(terms.mean().item(), rel=1e-5)
