"""Faulty models are refused for the right reason, and sound ones that look like them pass."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from user_code import Line

import outrange
from helpers import CPU, SMALL_MODELS, small_setup
from outrange import InputError, TokenTask
from outrange.engine.checks import check_trained, check_untrained
from outrange.engine.settings import TrainSettings
from outrange.runs.setups import fill_lazy_layers

WIDTH = 8
SETTINGS = TrainSettings.parse({})


class Tokens(TokenTask):
    """Random tokens, with labels in any form. A range is of how many tokens the model reads."""

    vocabulary = outrange.Vocabulary(tuple("abcde"))
    outside_splits = ("middle", "long")
    solve = split_of = None

    def __init__(self, form="fed-back", **ranges):
        super().__init__(self.options_class())
        self.form = form
        self.ranges = {
            "train": (10, 24),
            "middle": (70, 90),
            "long": (190, 200),
            **ranges,
        }

    def longest(self, split):
        return self.ranges[split][1] + (self.form in ("fed-back", "one token"))

    def draw(self, split, count, rng):
        sizes = rng.integers(*self.ranges[split], count, endpoint=True)
        return [self._example(rng.integers(5, size=size + 1)) for size in sizes]

    def sample(self, split, count, seed):
        return self.draw("train", count, np.random.default_rng(0))

    def _example(self, tokens):
        size = len(tokens) - 1
        if start := {"fed-back": size // 2, "one token": size}.get(self.form):
            return outrange.Example("", "", {}, tokens[:start], tokens[start:])
        blanks = size // 2 if self.form == "blanks" else 0
        first, step = {"each": (0, 1), "few": (3, 4), "last": (size - 1, 1)}.get(
            self.form, (size - blanks, 1)
        )
        places = np.arange(first, size, step)
        return outrange.Example(
            "", "", {}, tokens[:-1], tokens[places], positions=places, blanks=blanks
        )


class Net(outrange.TokenModel):
    """Adds mix(self, x, batch) to its embeddings."""

    def __init__(self, mix, **attributes):
        super().__init__(outrange.Options(), Tokens.vocabulary)
        self.embedding, self.head = nn.Embedding(5, WIDTH), nn.Linear(WIDTH, 5)
        self.mix = mix
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, batch):
        x = self.embedding(batch.tokens)
        return self.head(x + self.mix(self, x, batch))


def check(model, task=None, settings=SETTINGS, splits=("middle", "long")):
    check_untrained(lambda: model, task or Tokens(), settings, splits, "cpu", set())


def check_as_trained(model, task=None):
    task, rng = task or Tokens(), np.random.default_rng(0)
    tests = {split: task.draw(split, 8, rng) for split in task.ranges}
    check_trained(model, task, SETTINGS, CPU, tests)


def times(x):
    return torch.arange(x.shape[1])[:, None]


def ahead(x):
    return F.pad(x, (0, 0, -1, 1))


def mean_so_far(x):
    return x.cumsum(1) / (times(x) + 1)


def convolved(x, size, dtype=torch.float32):
    kernel = torch.fft.rfft(0.99 ** times(x).to(dtype).float(), size, dim=0)
    spectrum = torch.fft.rfft(x.to(dtype).float(), size, dim=1)
    return torch.fft.irfft(spectrum * kernel, size, dim=1)[:, : x.shape[1]].to(dtype)


def real(x, batch):
    return times(x) < batch.lengths[:, None, None]


def packed_gru(net, x, batch):
    packed = nn.utils.rnn.pack_padded_sequence(x, batch.lengths, True, enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(net.gru(packed)[0], True)[0]


def growing_table(net, x, batch):
    if len(net.table) < x.shape[1]:
        net.table = (times(x) * 0.1).sin()
    return x * net.table[: x.shape[1]]


def stretching_table(net, x, batch):
    net.longest = max(net.longest, x.shape[1])
    return (times(x) / net.longest).expand_as(x)


def chaotic(net, x, batch):
    """How a matrix product rounds depends on its shape, and this map doubles any error."""
    drive = (x + 1e3 * x.shape[1]) - 1e3 * x.shape[1]
    states = itertools.accumulate(drive.unbind(1), lambda state, new: (4 * state + new).sin())
    return torch.stack(list(states), 1)


def inner_gradient(net, x, batch):
    with torch.enable_grad():
        fast = torch.ones_like(x, requires_grad=True)
        return torch.autograd.grad((fast * x).square().sum(), fast, create_graph=True)[0]


def only_float32(net, x, batch):
    assert x.element_size() == 4
    return convolved(x, 2 * x.shape[1])


LEAKS = {
    "one ahead": lambda net, x, batch: ahead(x),
    "past a length": lambda net, x, batch: ahead(x) * (x.shape[1] > 150),
    "at the longest length alone": lambda net, x, batch: ahead(x) * (x.shape[1] == 200),
    "in a middle split": lambda net, x, batch: ahead(x) * (64 < x.shape[1] <= 100),
    "late in the example": lambda net, x, batch: ahead(x) * (times(x) > 180),
    "at borders of 64": lambda net, x, batch: ahead(x) * (times(x) % 64 == 63),
    "at borders of 50": lambda net, x, batch: ahead(x) * (times(x) % 50 == 49),
    "at one place": lambda net, x, batch: ahead(x) * (times(x) == 136),
    "of the last token": lambda net, x, batch: x[:, -1:] * (times(x) == x.shape[1] - 2),
    "tiny": lambda net, x, batch: 1e-6 * ahead(x),
    "tiny beside an FFT": lambda net, x, batch: convolved(x, 2 * x.shape[1]) + 1e-6 * ahead(x),
    "by a wrapping FFT": lambda net, x, batch: convolved(x, max(256, x.shape[1])),
    "where there is padding": lambda net, x, batch: ahead(x) * ~real(x, batch)[:, -1:],
}
LENGTH_READERS = {
    "lengths": lambda net, x, batch: 1.0 * (batch.lengths[:, None, None] - times(x) < 3),
    "weights": lambda net, x, batch: batch.weights.sum(1)[:, None, None] / 100,
    "the next weight": lambda net, x, batch: ahead(batch.weights[..., None]),
    "the time axis": lambda net, x, batch: x.cumsum(1) / x.shape[1],
    "a long time axis": lambda net, x, batch: times(x) / max(x.shape[1], 128),
    "the longest so far": stretching_table,
}
SOUND = {
    "an FFT": lambda net, x, batch: convolved(x, 2 * x.shape[1]),
    "a large FFT": lambda net, x, batch: 1e4 * convolved(x, 2 * x.shape[1]),
    "an FFT in bf16": lambda net, x, batch: convolved(x, 2 * x.shape[1], torch.bfloat16),
    "an FFT with no float64": only_float32,
    "a mask": lambda net, x, batch: mean_so_far(x * real(x, batch)) * real(x, batch),
    "packing": packed_gru,
    "overflow": lambda net, x, batch: (x * times(x).exp()).cumsum(1) / times(x).exp(),
    "NaN when long": lambda net, x, batch: x * (torch.nan if x.shape[1] > 100 else 1),
    "a growing table": growing_table,
    "chaos": chaotic,
    "dropout": lambda net, x, batch: F.dropout(x, 0.5, net.training),
    "an unused draw": lambda net, x, batch: x * (torch.rand(()) < 2),
    "spectral norm": lambda net, x, batch: net.normed(x),
    "a lazy layer": lambda net, x, batch: net.lazy(x),
    "a frozen mask": lambda net, x, batch: net.mask[: x.shape[1], : x.shape[1]] @ x,
    "a frozen layer in a list": lambda net, x, batch: net.frozen[0](x),
    "complex weights": lambda net, x, batch: (x * net.complex).cumsum(1).real,
    "an inner gradient": inner_gradient,
}
FORMS = ["fed-back", "one token", "each", "few", "last", "blanks"]


def sound_net(name):
    parts = {
        "packing": lambda: {"gru": nn.GRU(WIDTH, WIDTH)},
        "a growing table": lambda: {"table": nn.Buffer(torch.zeros(1, 1))},
        "spectral norm": lambda: {"normed": nn.utils.spectral_norm(nn.Linear(WIDTH, WIDTH))},
        "a lazy layer": lambda: {"lazy": nn.LazyLinear(WIDTH)},
        "a frozen mask": lambda: {"mask": nn.Parameter(torch.ones(200, 200).tril(), False)},
        "a frozen layer in a list": lambda: {
            "frozen": [nn.Linear(WIDTH, WIDTH).requires_grad_(False)]
        },
        "complex weights": lambda: {"complex": nn.Parameter(torch.randn(WIDTH) * 1j)},
    }
    return Net(SOUND[name], **parts.get(name, dict)())


@pytest.mark.parametrize("stage", [check, check_as_trained])
@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_is_refused(stage, leak):
    task = Tokens(long=(200, 200)) if stage is check_as_trained else Tokens()
    with pytest.raises(InputError, match="it sees the future: "):
        stage(Net(LEAKS[leak]), task)


@pytest.mark.parametrize("stage", [check, check_as_trained])
@pytest.mark.parametrize("reader", LENGTH_READERS)
def test_a_model_may_not_learn_the_answers_length(stage, reader):
    with pytest.raises(InputError, match="depends on the answer's length"):
        stage(Net(LENGTH_READERS[reader], longest=0))


@pytest.mark.parametrize("name", SOUND)
def test_sound_work_passes(name):
    model = sound_net(name)
    fill_lazy_layers(model, Tokens(), SETTINGS)
    check(model)
    check_as_trained(model)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_labels_is_checked(form):
    task = Tokens(form)
    check(Net(SOUND["a mask"]), task)
    with pytest.raises(InputError, match="sees the future: of 200 tokens"):
        check(Net(LEAKS["past a length"]), task)
    with pytest.raises(InputError, match=r"depends on the (answer's length|rest of the batch)"):
        check(Net(LENGTH_READERS["the time axis"]), task)


@pytest.mark.parametrize("form", FORMS)
def test_the_whole_prompt_may_be_read_unless_it_has_labels(form):
    def prompt_mean(net, x, batch):
        ends = batch.answer_starts[:, None, None]
        return (x * (times(x) < ends)).sum(1, keepdim=True) / ends

    model = Net(prompt_mean, reads_whole_prompt=True)
    if form in ("each", "few"):
        with pytest.raises(InputError, match="labels inside the prompt"):
            check(model, Tokens(form))
    else:
        check(model, Tokens(form))


@pytest.mark.parametrize("task", [Tokens("each"), Tokens("blanks"), Line(Line.options_class())])
def test_a_loss_on_all_tokens_needs_a_fed_back_answer(task):
    with pytest.raises(InputError, match='loss_on = "answer"'):
        check(Net(SOUND["a mask"]), task, TrainSettings.parse({"loss_on": "all"}), splits=[])


def test_a_loss_on_all_tokens_suits_labels_that_are_next_tokens():
    task, settings = Tokens("few"), TrainSettings.parse({"loss_on": "all"})
    task.labels_next_tokens = True
    with pytest.raises(InputError, match="it sees the future"):
        check(Net(LEAKS["one ahead"]), task, settings)
    check(Net(SOUND["a mask"]), task, settings)


def test_the_length_may_be_read_if_that_stands_beside_the_verdict():
    class Declared(Net):
        built_in = "It is told the length."

    check(Declared(LENGTH_READERS["lengths"], sees_length=True))
    with pytest.raises(InputError, match="Say in built_in"):
        check(Net(LENGTH_READERS["lengths"], sees_length=True))
    with pytest.raises(InputError, match="it sees the future: "):
        check(Declared(LEAKS["one ahead"], sees_length=True))


def test_a_model_that_is_not_decoded_must_ignore_the_answer():
    with pytest.raises(InputError, match="sets sees_answer = False"):
        check(Net(SOUND["a mask"], sees_answer=False))


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        (lambda net, x, batch: F.dropout(x, 0.1), "random in testing mode"),
        (lambda net, x, batch: x * (torch.rand(()) > 0.1), "random in testing mode"),
        (lambda net, x, batch: F.dropout(x, 0.1, x.shape[1] > 150), "random in testing mode"),
        (lambda net, x, batch: x * np.random.default_rng().random(), "two outputs"),
        (lambda net, x, batch: x.roll(1, 0), "mixes examples: "),
        (lambda net, x, batch: x.flip(0).cumsum(0).flip(0) * (x.shape[1] > 150), "mixes examples"),
        (lambda net, x, batch: x * len(x), "rest of the batch"),
        (lambda net, x, batch: F.batch_norm(x.mT, None, None, training=True).mT, "mixes examples"),
        (lambda net, x, batch: F.dropout(ahead(x)) if net.training else x, "future in training"),
        (lambda net, x, batch: x / x.shape[1] if net.training else x, "length in training"),
        (
            lambda net, x, batch: x + torch.ones(80, 1)[: x.shape[1]],
            "90 tokens, which the split middle",
        ),
    ],
)
def test_other_faults_are_named(mix, message):
    with pytest.raises(InputError, match=message):
        check(Net(mix))


def test_a_model_for_one_length_passes_if_the_task_has_no_other():
    task = Tokens("each", train=(32, 32), middle=(32, 32), long=(32, 32))
    model = Net(lambda net, x, batch: net.weight.tril() @ x, weight=nn.Parameter(torch.eye(32)))
    check(model, task)
    with pytest.raises(InputError, match="cannot run at"):
        check(model, Tokens("each"))


def test_weights_that_training_would_miss_are_refused():
    def made_late(net, x, batch):
        if not hasattr(net, "late"):
            net.late = nn.Linear(WIDTH, WIDTH)
        return net.late(x)

    scale = torch.ones(WIDTH, requires_grad=True)
    in_dict = Net(lambda net, x, batch: net.by_name["a"](x), by_name={"a": nn.Linear(WIDTH, WIDTH)})
    for model in in_dict, Net(lambda net, x, batch: scale * x):
        with pytest.raises(InputError, match=r"not registered \(of shape .*\(8,\)"):
            check(model)
    with pytest.raises(InputError, match=r"makes the parameter late\.weight in forward"):
        check(Net(made_late))


class Cached(Net):
    """A running mean, whose cache holds the last `window` tokens."""

    caches = True

    def __init__(self, window):
        super().__init__(SOUND["a mask"], window=window)

    def new_cache(self, length):
        return []

    def extend(self, tokens, cache):
        cache.extend(self.embedding(tokens).unbind(1))
        return self.head(cache[-1] + torch.stack(cache[-self.window :]).mean(0))


@pytest.mark.parametrize("stage", [check, check_as_trained])
def test_a_cache_must_agree_with_forward(stage):
    stage(Cached(window=200))
    for window in 8, 180:
        with pytest.raises(InputError, match="cached decoding disagrees"):
            stage(Cached(window))


def test_a_leak_that_training_opens_is_found():
    gated = Net(lambda net, x, batch: net.gate.relu() * ahead(x), gate=nn.Parameter(-torch.ones(1)))
    check(gated)
    nn.init.ones_(gated.gate)
    with pytest.raises(InputError, match="sees the future"):
        check_as_trained(gated)


def test_checking_trained_weights_changes_nothing():
    def busy(net, x, batch):
        net.calls += 1
        net.seen.append(torch.rand(()))
        return growing_table(net, x, batch) + convolved(x, 2 * x.shape[1])

    model = Net(busy, table=nn.Buffer(torch.zeros(1, 1)), calls=nn.Buffer(torch.zeros(())), seen=[])
    before = {name: value.clone() for name, value in model.state_dict().items()}
    random = torch.get_rng_state()
    check_as_trained(model)
    torch.testing.assert_close(dict(model.state_dict()), before, atol=0, rtol=0)
    assert (model.training, model.seen) == (True, [])
    assert torch.equal(torch.get_rng_state(), random)


def test_a_network_is_checked_again_only_for_something_new():
    built, passed = [], set()

    def spare():
        built.append(Net(LEAKS["past a length"]))
        return built[-1]

    for _ in range(2):
        check_untrained(spare, Tokens(), SETTINGS, ["middle"], "cpu", passed)
    assert len(built) == 1
    with pytest.raises(InputError, match="sees the future"):
        check_untrained(spare, Tokens(), SETTINGS, ["middle", "long"], "cpu", passed)


def test_a_very_long_split_is_reached_unless_a_pass_would_be_huge():
    task, lengths = Tokens(long=(11_000, 12_000)), []
    with pytest.raises(InputError, match="sees the future: of 12,000 tokens"):
        check(Net(lambda net, x, batch: ahead(x) * (x.shape[1] > 10_000)), task)
    with pytest.raises(InputError, match="12,000 tokens, which the split long needs"):
        check(Net(lambda net, x, batch: x + torch.ones(5000, 1)[: x.shape[1]]), task)

    def with_scores(net, x, batch):
        lengths.append(x.shape[1])
        return x + torch.zeros(1).expand(16, x.shape[1], x.shape[1])[0, 0, 0]

    check(Net(with_scores), task)
    assert 1024 < max(lengths) <= 2048
    check_as_trained(Net(with_scores), task)
    assert max(lengths) > 11_000


class Series(Line):
    def longest(self, split):
        return 31 if split == "extrapolation" else 10

    def draw(self, split, count, rng):
        sizes = rng.integers(3, 30 if split == "extrapolation" else 9, count)
        return [self.solve(self.spell(np.arange(size) * rng.random())) for size in sizes]


@pytest.mark.parametrize(
    ("summary", "message"),
    [
        (lambda batch: batch.values.sum(1) / batch.lengths, None),
        (lambda batch: batch.values.mean(1), "rest of the batch"),
        (lambda batch: batch.values.sum(1).cumsum(0), "rest of the batch"),
        (lambda batch: F.dropout(batch.values).sum(1), "random in testing mode"),
        (
            lambda batch: batch.values @ torch.ones(8)[: batch.values.shape[1]],
            "extrapolation needs",
        ),
    ],
)
def test_a_regressor_is_checked(summary, message):
    class Summing(outrange.Regressor):
        def __init__(self):
            super().__init__(outrange.Options(), outrange.Vocabulary())
            self.linear = nn.Linear(1, 2)

        def forward(self, batch):
            return self.linear(summary(batch)[:, None])

    task = Series(Line.options_class())
    if message is None:
        check(Summing(), task, splits=["extrapolation"])
    else:
        with pytest.raises(InputError, match=message):
            check(Summing(), task, splits=["extrapolation"])


POSITIONS = ["none", "learned", "sinusoidal", "input-rotary", "alibi", "t5", "fire", "forgetting"]
BUILT_IN = [
    *((name, {}) for name in SMALL_MODELS),
    *(("transformer", {"position": position}) for position in POSITIONS),
    ("transformer", {"randomized_positions": True}),
    ("transformer", {"style": "gpt2", "random_offset": True, "dropout": 0.1}),
    ("transformer", {"prompt_convolution": True, "short_convolution": 3}),
    ("tfkan", {"construction": "A", "embedding": "frozen-random"}),
    ("orbit", {"layers": 1}),
]


@pytest.mark.parametrize(("name", "options"), BUILT_IN, ids=str)
def test_built_in_models_pass(name, options):
    setup, passed = small_setup(name, options), set()
    model = setup.new_model(0)
    check_untrained(lambda: model, setup.task, setup.train, ["id", "far"], "cpu", passed)
    assert len(passed) == 3


def test_a_forecaster_is_checked():
    setup = small_setup("hybrid", task_name="numeric")
    model = setup.new_model(0)
    check(model, setup.task, splits=["id"])
    model.register_forward_hook(lambda _, __, output: output + torch.rand(()))
    with pytest.raises(InputError, match="random in testing mode"):
        check(model, setup.task, splits=["id"])
