"""Places and sentences, from results that are written by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outrange.studies.atlas.card import TaskCard, sentences
from outrange.studies.atlas.stored import Atlas, Origin, Result, SeedResult, standing
from outrange.verdicts.findings import majority

G, P, M, N = "generalizes", "partial", "memorized", "did-not-fit"


def result(verdicts, skills=0.5, task="copy", model="mine", holds_to=None):
    verdicts = [verdicts] * 3 if isinstance(verdicts, str) else verdicts
    skills = skills if isinstance(skills, list) else [skills] * len(verdicts)
    verdict, count = majority(verdicts)
    seeds = [
        SeedResult(seed=n, run="", tests={}, verdict=v, holds_to=holds_to, outside_skill=skill)
        for n, (v, skill) in enumerate(zip(verdicts, skills, strict=True))
    ]
    return Result(
        task=task,
        model=model,
        verdict=verdict,
        verdict_count=count,
        holds_to=holds_to,
        inside=1,
        outside=skills[0],
        baselines=(0, 0),
        parameters=1,
        seeds=seeds,
    )


def cards(own, **known):
    """Each is a verdict by task."""
    results = [result(v, task=t, model=name) for name, row in known.items() for t, v in row.items()]
    origin = Origin(command="", commit="", hardware="", versions={}, train_seconds=0)
    atlas = Atlas(origin=origin, results=results)
    reach = {"parity-check": 1024, "copy": 12}
    return [
        TaskCard.beside(result(verdict, task=task, holds_to=reach.get(task)), atlas, [])
        for task, verdict in own.items()
    ]


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        (result(G, 0.91), result(P, 0.95), "ahead"),
        (result(N, 0.6), result(M, 0.1), "behind"),
        (result(N, 0.6), result(N, 0.0), "level"),
        (result(M, [0.3, 0.4, 0.45]), result(M, [0.0, 0.1, 0.2]), "ahead"),
        (result(M, [0.1, 0.4, 0.45]), result(M, [0.0, 0.1, 0.2]), "level"),
        (result(M, holds_to=64), result(M, holds_to=24), "ahead"),
        (result(M, holds_to=30), result(M, holds_to=24), "level"),
        (result(M, 0.1, holds_to=64), result(M, 0.4, holds_to=24), "level"),
        (result(M, 0.14), result(M, 0.1), "level"),
        (result(M, 0.0), result(M, -0.4), "level"),
        (result([G, M, N]), result(M), "level"),
        (result([G, G, "failed"]), result(P), "ahead"),
        (result([G, M, "failed"]), result(P), None),
        (result("uninformative"), result(N), None),
    ],
)
def test_a_lead_needs_a_better_verdict_or_a_clear_gap_in_every_seed(own, other, expected):
    assert standing(own, other) == expected


RESULTS = st.builds(
    result,
    st.lists(st.sampled_from([G, P, M, N, "diverged", "failed"]), min_size=3, max_size=3),
    st.lists(st.floats(-1, 1), min_size=3, max_size=3),
)


@given(RESULTS, RESULTS)
def test_two_results_agree_on_which_is_ahead(own, other):
    mirrored = {"ahead": "behind", "behind": "ahead", "level": "level", None: None}
    assert standing(other, own) == mirrored[standing(own, other)]


def test_a_place_counts_the_peers_ahead_and_not_the_layers_own_stored_row():
    known = {"a": N, "b": G, "c": G, "d": M, "mine": G}
    (card,) = cards({"copy": M}, **{name: {"copy": verdict} for name, verdict in known.items()})
    assert (card.place, card.place_in_words) == (3, "3–4 of 5")
    assert card.best_known == "generalizes: b and c"
    assert {peer.model: peer.standing for peer in card.peers} == {
        "b": "ahead",
        "c": "ahead",
        "mine": None,
        "d": "level",
        "a": "behind",
    }


def test_joint_last_reads_as_last_and_not_fitting_has_no_place():
    known = {name: {"copy": M, "dyck": N} for name in "abc"} | {"d": {"copy": G, "dyck": G}}
    last, unfit = cards({"copy": M, "dyck": N}, **known)
    assert (last.place_in_words, unfit.place_in_words, unfit.place) == ("2–5 of 5", "–", None)


def test_shared_failures_to_fit_show_no_likeness():
    tasks = "parity-check", "dyck", "mqar", "majority", "coper", "rasp", "copy", "induction"
    own, failing, learning = (
        dict(zip(tasks, row, strict=True))
        for row in ([N] * 4 + [G] * 4, [N] * 4 + [M] * 4, [G] * 7 + [M])
    )
    assert "most like b, with the same verdict on 3 of the 4" in " ".join(
        sentences(cards(own, a=failing, b=learning))
    )
    assert "most like" not in " ".join(sentences(cards(own, a=failing)))


def test_a_variant_is_set_against_the_first_layer():
    rows = {"plain": {"copy": M, "dyck": G}, "gated": {"copy": G, "dyck": N}, "same": {"copy": M}}
    tasks = [
        card.model_copy(update={"model": layer})
        for layer, own in rows.items()
        for card in cards(own, a={"copy": M, "dyck": M})
    ]
    assert sentences(tasks)[-2:] == [
        "gated does better than plain on copy, and worse on dyck.",
        "No task clearly sets same apart from plain.",
    ]


def test_a_failed_run_has_no_place():
    (card,) = cards({"copy": "failed"}, attention={"copy": N})
    assert (card.place, card.place_in_words) == (None, "–")
    assert sentences([card]) == ["It has no verdict on copy."]


def test_the_sentences_say_what_the_figures_do():
    tasks = "parity-check", "dyck", "mqar", "copy", "coper", "rasp"
    own, attention, lstm = (
        dict(zip(tasks, row, strict=True))
        for row in ([G, G, P, M, N, [G, M, N]], [N, M, G, M, N, M], [G, P, P, M, N, M])
    )
    assert sentences(cards(own, attention=attention, lstm=lstm)) == [
        "It tracks parity to length 1,024, like lstm.",
        "It closes nested brackets, which no other model in the atlas does.",
        "Outside the training range, it loses some of its skill on mqar.",
        "It fits, but fails on a test outside the training range, on copy (holds to 12).",
        "At this budget it does not fit coper.",
        "Its seeds disagree on rasp.",
        "It does better than attention on parity-check and dyck, and worse on mqar.",
        "It is most like lstm, with the same verdict on 3 of the 4 tasks that it fits and has a "
        "place on.",
    ]


def test_the_model_with_its_own_recipe_is_shown_but_not_ranked():
    (card,) = cards({"dyck": P}, a={"dyck": M}, **{"orbit-machine": {"dyck": G}})
    assert (card.place_in_words, card.best_known) == ("1 of 2", "generalizes: orbit-machine")
    (card,) = cards({"dyck": G}, a={"dyck": M}, **{"orbit-machine": {"dyck": M}})
    assert "which no other model in the atlas does" in sentences([card])[0]


def test_a_peers_one_good_seed_is_named():
    (card,) = cards({"dyck": [G]}, a={"dyck": M}, b={"dyck": [G, P, M]})
    assert sentences([card]) == ["It closes nested brackets, like one seed of b."]
    assert card.best_known == "unstable: b"


def test_a_layer_that_fits_nothing_is_like_no_other():
    row = dict.fromkeys(["parity-check", "dyck", "mqar", "majority", "coper", "rasp"], N)
    assert len(sentences(cards(row, gla=row))) == 1
