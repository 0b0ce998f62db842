import json

import pytest

import outrange
from outrange import InputError

# In %, for id / hollow / extrapolation: what Liu et al.'s released predictions score.
RELEASED = {
    "add-transformer": ("memorized", [94.7, 29.8, 22.6], [89.5, 41.1, 29.9], [52.5, 0, 0]),
    "add-mamba": ("did-not-fit", [49.5, 43.1, 45.3], [10.1, 9.9, 10.4], [0, 0, 0]),
    "convolution-transformer": ("did-not-fit", [80.6, 15.9, 17.8], [68.3, 21.4, 21.8], [0, 0, 0.1]),
    "alternating-transformer": ("memorized", [91.2, 26, 18.6], [83.8, 38, 23.5], [34.9, 0, 0.1]),
}
ROWS = [
    {"input": "0123+0000=", "target": "01230123", "pred": "01230123"},
    {"input": "1111+1234=", "target": "23452345", "pred": "2045"},
    {"input": "12+34=", "target": "4646", "pred": "46461"},
]
CLEAN = "".join(json.dumps(row) + "\n" for row in ROWS)
TABLE = "input,target,pred\n" + "".join(",".join(row.values()) + "\n" for row in ROWS)


def score(tmp_path, content, **options):
    path = tmp_path / "predictions"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return outrange.score("coper", path, options)


@pytest.mark.parametrize("name", RELEASED)
def test_released_predictions(outside_data, cli, name):
    rule, file = name.split("-")[0], outside_data / "coper" / f"{name}.jsonl"
    code, out, _ = cli("score", "coper", file, "--set", f"rule={rule}", "--json")
    result, (verdict, *figures) = json.loads(out), RELEASED[name]
    splits = [result["splits"][split] for split in ("id", "hollow", "extrapolation")]
    assert (code, result["verdict"]) == (0, verdict)
    counts = [935, 1091, 974] if rule == "convolution" else [991, 1001, 1008]
    assert [split["n"] for split in splits] == counts
    metrics = ("token_accuracy", "first_cycle_accuracy", "exact_match")
    assert [[round(100 * split[metric], 1) for split in splits] for metric in metrics] == figures


def test_scores_worked_by_hand(tmp_path):
    assert score(tmp_path, CLEAN).splits == {
        "id": {
            "n": 2,
            "first_cycle_accuracy": 7 / 8,
            "token_accuracy": 11 / 16,
            "exact_match": 0.5,
        },
        "extrapolation": {"n": 1, "first_cycle_accuracy": 1, "token_accuracy": 1, "exact_match": 0},
    }


def test_a_lone_answer_is_not_its_own_baseline(tmp_path):
    assert score(tmp_path, CLEAN).skill["extrapolation"] is not None


def test_a_generated_column_is_scored_too(tmp_path):
    scored = score(tmp_path, json.dumps({**ROWS[0], "generated": "01000000"}))
    assert scored.splits["id"]["generated_accuracy"] == 3 / 8


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n  \n"),
        "# run 7\n" + CLEAN.replace("input", "Input").replace("pred", "PRED"),
        json.dumps([{"id": 1, **row} for row in ROWS], indent=2),
        TABLE,
        CLEAN.replace('"2045"', "2045"),
        f"Here they are:\n```jsonl\n{CLEAN}```\nDone.",
        "My predictions;;\n;;\n" + TABLE.replace(",", ";").replace("input", "Input") + ";;\n",
        TABLE.replace(",", "\t").replace("\n", "\r"),
        TABLE.replace(",", ", "),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert score(tmp_path, content) == score(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no predictions"),
        ("input,target,pred\n12+34=,4646,\n", "holds no predictions"),
        ("a,b\n1,2\n", "holds no predictions"),
        (CLEAN + '{"input": "1+1=", ', "line 4: not valid JSON"),
        (CLEAN + "[1]", "line 4: item 1: it is not a JSON object"),
        (CLEAN.replace('"pred": "0123', '"pred": "123'), "line 1: .* leading zeros"),
        (CLEAN.replace('"pred"', '"reply": "", "response"'), "'response' and 'reply' could both"),
        (CLEAN.replace('"pred": "2045"', '"p": "2045"'), "line 2: 'pred' is missing"),
        (CLEAN.replace('"2045"', 'null, "output": "23452345"'), "line 2: 'pred' is missing"),
        (CLEAN.replace('"2045"', '"2045", "Pred": "1"'), "line 2: 'pred' is given twice"),
        (CLEAN.replace("12+34=", "12-34="), "line 3: '12-34=' is not an input"),
        (json.dumps({"input": "1+1=", "target": "22", "pred": "22"}), "line 1: .* in no split"),
        (TABLE.replace(",0123", ",123"), "line 2: the target .* leading zeros"),
        (TABLE + "1,2,3,4\n", "line 5: it has more cells"),
        ("[" * 100_000, "nested too deeply"),
        (f"Résumé\n{CLEAN}".encode("latin-1"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_bad_files_are_refused_at_their_line(tmp_path, content, message):
    with pytest.raises(InputError, match=f"predictions.*{message}"):
        score(tmp_path, content)


def test_the_wrong_rule_is_refused_at_its_line(tmp_path):
    with pytest.raises(InputError, match=r"line 2: the target .* disagrees .* --set rule="):
        score(tmp_path, CLEAN, rule="alternating")


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("outrange.readers.predictions.MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        score(tmp_path, CLEAN)
