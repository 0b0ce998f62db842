"""Each verdict's color, and a sign that stands for it where there is no color or no room."""

from typing import NamedTuple

from outrange.verdicts.findings import Verdict


class Mark(NamedTuple):
    sign: str
    ink: str
    wash: str


MARKS = {
    Verdict.GENERALIZES: Mark("●", "#0A7146", "#BFE6CF"),
    Verdict.PARTIAL: Mark("◐", "#7A5000", "#FBE9B7"),
    Verdict.MEMORIZED: Mark("○", "#A32E18", "#F8D0C7"),
    Verdict.UNSTABLE: Mark("≈", "#6B5B3E", "#EEE6D6"),
    Verdict.FIT: Mark("■", "#3F5C4B", "#E2EEE6"),
    Verdict.DID_NOT_FIT: Mark("×", "#59636E", "#F1F3F5"),
    Verdict.UNINFORMATIVE: Mark("?", "#59636E", "#F1F3F5"),
    Verdict.UNFINISHED: Mark("…", "#59636E", "#F1F3F5"),
    Verdict.DIVERGED: Mark("∞", "#1C2128", "#D9DEE3"),
    Verdict.FAILED: Mark("!", "#1C2128", "#D9DEE3"),
}
