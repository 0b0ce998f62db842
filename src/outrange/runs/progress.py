"""Progress on standard error: a bar for each run with the time left, or plain lines in a log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn
from rich.table import Column

from outrange.core.escaping import printable
from outrange.core.formatting import duration

if TYPE_CHECKING:  # a Dask worker imports this file, and has no use for torch
    from outrange.engine.checkpoints import History

SECONDS_BETWEEN_LOG_LINES, SECONDS_BETWEEN_STEP_NEWS = 20, 0.5


@dataclass(frozen=True)
class StepNews:
    """How far one run's training has come."""

    label: str
    steps: int
    step: int = 0
    seconds: float = 0.0
    loss: str = ""
    is_over: bool = False

    @property
    def left(self) -> str:
        if not self.step:
            return ""
        return f"{timedelta(seconds=round(self.seconds * (self.steps / self.step - 1)))} left"


CurveNews = dict[str, Any]
"""A run's newest points of its curves, as plain values that can travel from a worker."""
News = str | StepNews | CurveNews


class StepLog:
    """Writes a line on each run now and then."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self.write, self._logged = write, dict[str, float]()

    def __call__(self, news: StepNews) -> None:
        logged = self._logged.setdefault(news.label, news.seconds)
        if news.is_over:
            del self._logged[news.label]
        elif news.seconds - logged >= SECONDS_BETWEEN_LOG_LINES:
            self.write(f"{news.label}: step {news.step}/{news.steps}, {news.left}  {news.loss}")
            self._logged[news.label] = news.seconds


class Countdown:
    """Says now and then how many runs are done, and how long the others take at that pace."""

    def __init__(
        self,
        total: int,
        left: int,
        are_trials: bool,
        write: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
        may_double: bool = False,
    ) -> None:
        self.total, self.left, self.write, self.clock = total, left, write, clock
        self._noun, self._next = ("trials", ", and then the seeds") if are_trials else ("runs", "")
        if may_double:
            self._noun, self._next = "runs", " in this round, after which some may double"
        self._ended = 0
        self._start = self._logged = clock()

    def add(self, runs: int) -> None:
        self._ended, self.left, now = self._ended + runs, self.left - runs, self.clock()
        if self.left > 0 and now - self._logged >= SECONDS_BETWEEN_LOG_LINES:
            rest = duration((now - self._start) * self.left / self._ended)
            done = f"{self.total - self.left} of {self.total} {self._noun} have ended"
            self.write(f"{done}; about {rest} left{self._next}")
            self._logged = now


class _Bars:
    """Draws a bar for each run, only while it trains. Workers' news comes on several threads."""

    def __init__(self, console: Console) -> None:
        self._tasks, self._turn = dict[str, TaskID](), threading.Lock()
        self._bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(ratio=2)),
            BarColumn(None, table_column=Column(ratio=1)),
            MofNCompleteColumn(),
            TextColumn("{task.fields[state]}"),
            console=console,
            expand=True,
            transient=True,
            refresh_per_second=2,
        )

    def __call__(self, news: StepNews) -> None:
        with self._turn:
            if news.label not in self._tasks:
                label = printable(news.label)
                self._tasks[news.label] = self._bars.add_task(label, total=news.steps, state="")
                self._bars.start()
            state = f"{news.loss} {news.left}"
            self._bars.update(self._tasks[news.label], completed=news.step, state=state)
            if news.is_over:
                self._bars.remove_task(self._tasks.pop(news.label))
            if not self._tasks:
                self._bars.stop()


class Reporter:
    """Shows the news of runs on standard error, and passes their curves to listeners."""

    def __init__(self, enabled: bool, relay: Callable[[News], None] | None = None) -> None:
        """A worker prints nothing: it gives its news to `relay`, for the command's own reporter."""
        self.relay = relay
        self.listeners: list[Callable[[CurveNews], None]] = []
        self.console = Console(stderr=True, quiet=not enabled, markup=False, highlight=False)
        self._show_step = _Bars(self.console) if self.console.is_terminal else StepLog(self.note)

    def note(self, news: News) -> None:
        if self.relay:
            self.relay(news)
        elif isinstance(news, str):
            self.console.print(printable(news), soft_wrap=True, emoji=False)
        elif isinstance(news, StepNews):
            self._show_step(news)
        else:
            for listener in self.listeners:
                listener(news)

    def about(self, label: str) -> Callable[[str], None]:
        return lambda text: self.note(f"{label}: {text}")

    @contextmanager
    def training(self, label: str, steps: int) -> Iterator[Callable[["History"], None]]:
        news, sent = StepNews(label, steps), 0.0

        def show(history: "History") -> None:
            nonlocal sent
            if history.step and not sent:
                self.note(f"{label}: resuming at step {history.step}")
            if not sent or time.monotonic() - sent >= SECONDS_BETWEEN_STEP_NEWS:
                loss = f"loss {history.curves[-1].loss:.3f}" if history.curves else ""
                self.note(replace(news, step=history.step, seconds=history.seconds, loss=loss))
                sent = time.monotonic()

        try:
            yield show
        finally:
            self.note(replace(news, is_over=True))
