"""What goes into a token model and what comes out: labels at any positions, hooks and probes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from small_mixers import own

import helpers
from helpers import USER_CODE, collected, objective_of, shaken, small_setup
from outrange import Example, TokenBatch
from outrange.engine.steps import accumulate_gradients
from outrange.verdicts.evidence.attention import Attention
from outrange.verdicts.evidence.pointers import Pointers

CPU = torch.device("cpu")
STACKS = ["transformer", "fanformer", "tfkan", "mamba", "rwkv", "lstm"]


def example_of(prompt, answer, positions=None, blanks=0):
    positions = None if positions is None else np.array(positions)
    return Example(
        "", "", {}, np.array(prompt), np.array(answer), positions=positions, blanks=blanks
    )


FED_BACK = example_of([1, 2, 3], [4, 5])
EACH_TOKEN = example_of([1, 2, 3, 4, 5, 6], [7, 7, 8, 8, 9, 9], range(6))
A_FEW = example_of([5, 4, 3, 2, 1], [8, 9], [1, 3])
AT_BLANKS = example_of([1, 2, 9, 9, 9], [2, 1, 3], [2, 3, 4], blanks=3)
FORMS = [FED_BACK, EACH_TOKEN, A_FEW, AT_BLANKS]


def test_each_form_of_labels_is_batched():
    batch, targets = TokenBatch.collate(FORMS, CPU)
    rows = ["123400", "123456", "543210", "129990"]
    assert ["".join(map(str, row)) for row in batch.tokens.tolist()] == rows
    assert (batch.lengths.tolist(), batch.answer_starts.tolist()) == ([4, 6, 5, 5], [3, 6, 5, 2])

    def labels(weights):
        marked = torch.where(weights > 0, targets, -1).tolist()
        return ["".join(map(str, row)).replace("-1", ".") for row in marked]

    assert labels(batch.weights) == ["..45..", "778899", ".8.9..", "..213."]
    with_prompt = TokenBatch.collate(FORMS, CPU, loss_on_prompt=True)[0].weights
    assert labels(with_prompt) == ["2345..", "778899", "4829..", "2.213."]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in [*STACKS, "orbit", f"{USER_CODE}:Recurrent"]),
        ("transformer", {"prompt_convolution": True}),
        ("orbit", {"layers": 1}),
    ],
)
def test_the_loss_is_that_of_each_examples_labels_alone(name, options):
    objective = objective_of(small_setup(name, options))
    model = shaken(objective.model).eval()
    examples = [FED_BACK, AT_BLANKS] if model.reads_whole_prompt else FORMS
    logits = [model.logits_of(e.given, e.prompt_end)[e.label_positions] for e in examples]
    labels = torch.tensor(np.concatenate([example.answer for example in examples]))
    expected = F.cross_entropy(torch.cat(logits), labels)
    torch.testing.assert_close(accumulate_gradients(objective, examples), expected.detach())
    assert len(logits[-1].unique(dim=0)) == 3  # equal blanks, each with its own answer


@pytest.mark.parametrize("name", STACKS)
def test_the_head_runs_only_at_the_labels(name):
    objective, rows = objective_of(small_setup(name)), []
    objective.model.head.register_forward_hook(lambda _, given, output: rows.append(len(output)))
    accumulate_gradients(objective, FORMS)
    assert sum(rows) == 13


@pytest.mark.parametrize("name", STACKS)
def test_hooks_on_blocks_see_and_can_replace_examples_by_time_by_width(name):
    model, seen = shaken(small_setup(name, {"layers": 2}).new_model(0)).eval(), []
    for block in model.blocks:
        block.register_forward_hook(lambda _, given, y: seen.append((given[0].shape, y.shape)))
    batch, _ = TokenBatch.collate(FORMS, CPU)
    before = model(batch)
    assert seen == [((4, 6, 16), (4, 6, 16))] * len(model.blocks)
    from_third = torch.arange(6)[:, None] >= 2
    model.blocks[0].register_forward_hook(lambda _, given, y: y.masked_fill(from_third, 0))
    assert (model(batch) == before).all(-1).all(0).tolist() == [True] * 2 + [False] * 4


def test_a_hybrid_shows_the_maps_of_its_attention_layers():
    model = small_setup(options={"layers": 4, "mixer": ["attention", own("Gru")]}).new_model(0)
    maps = model.probes(TokenBatch.collate(FORMS, CPU, pack=True)[0])["attention"]
    assert maps.shape == (4, 2, 2, 6, 6)
    torch.testing.assert_close(maps.tril().sum(-1), torch.ones(4, 2, 2, 6))


def test_a_models_own_reading_and_attention_maps_are_its_probes():
    setup = small_setup(f"{USER_CODE}:Recurrent")

    class Showing(setup.model_part.kind):
        def reading(self, batch):
            return batch.tokens

        def attention_maps(self, batch):
            return None

    batch, _ = TokenBatch.collate(FORMS, CPU)
    shown = Showing(setup.model_part.options, setup.task.vocabulary).probes(batch)
    assert shown == {"pointers": batch.tokens}


@torch.no_grad()
def test_pictures_are_taken_at_the_labels(monkeypatch):
    setup, batch = small_setup("orbit"), TokenBatch.collate([AT_BLANKS], CPU)[0]
    orbit, transformer = setup.new_model(0).eval(), small_setup().new_model(0).eval()
    reading = collected(Pointers(), setup, orbit, [A_FEW, AT_BLANKS])
    assert len(reading.prompt) == 2
    np.testing.assert_allclose(
        reading.weights, orbit.probes(batch)["pointers"][0, :, 1:], atol=1e-3
    )
    monkeypatch.setattr(setup.task, "alignment", lambda example: {0: [1], 1: [0]})
    heads = collected(Attention(), setup, transformer, [AT_BLANKS])
    maps = transformer.probes(batch)["attention"][0]
    np.testing.assert_allclose(heads.aligned, (maps[..., 2, 1] + maps[..., 3, 0]) / 2, atol=1e-6)
    assert heads.aligned_chance == pytest.approx((1 / 3 + 1 / 4) / 2)
    assert len(heads.tokens_read) == 5


@pytest.mark.parametrize(
    ("name", "options"), [("transformer", {"mixer": own("Fragile")}), (own("FragileModel"), {})]
)
def test_under_autocast_a_users_fragile_operations_stay_in_fp32(name, options):
    setup, losses = small_setup(name, options), []
    for precision in "fp32", "bf16":
        path = helpers.CPU.model_copy(update={"precision": precision})
        objective = objective_of(setup, path=path)
        losses.append(accumulate_gradients(objective, [FED_BACK, EACH_TOKEN]))
    (types,) = (part.types for part in objective.model.modules() if hasattr(part, "types"))
    assert types == {"linear": torch.bfloat16, "gru": torch.float32}
    torch.testing.assert_close(*losses, rtol=0.02, atol=0)
