"""Telling the user, on standard error, how a slow command is getting on."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

# Seconds between redraws of a bar, and between the lines that replace it in a log.
REDRAW, LOG_EVERY = 0.2, 60


class Reporter(logging.Handler):
    """Prints the library's notes, and a bar that no thread redraws behind the loop's back."""

    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self.console = Console(stderr=True, quiet=quiet)
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        self.bar = Progress(*columns, console=self.console, auto_refresh=False, transient=True)
        self.title: str | None = None
        self.drawn = 0.0

    def say(self, message: str) -> None:
        self.console.print(Text(message), soft_wrap=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())

    def advance(self, title: str, done: int, total: int) -> None:
        now = time.monotonic()
        if title != self.title:
            self.end_task()
            self.title, self.drawn = title, now
            self.bar.add_task(title, total=total, completed=done)
        if done == total:
            self.end_task()
        elif now - self.drawn >= (REDRAW if self.console.is_terminal else LOG_EVERY):
            self.drawn = now
            if self.console.is_terminal:
                self.bar.update(self.bar.task_ids[0], completed=done)
                self.bar.start()
                self.bar.refresh()
            else:
                self.say(f"{title}: {done:,} of {total:,}")

    def end_task(self) -> None:
        self.title = None
        if self.bar.live.is_started:
            self.bar.stop()
        for task in self.bar.task_ids:
            self.bar.remove_task(task)


@contextmanager
def reporting(quiet: bool = False) -> Iterator[Reporter]:
    reporter, logger = Reporter(quiet), logging.getLogger("fairsel_fast")
    logger.setLevel(logging.INFO)
    logger.addHandler(reporter)
    try:
        yield reporter
    finally:
        reporter.end_task()
        logger.removeHandler(reporter)
