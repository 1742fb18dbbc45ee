"""The report, the SARIF file and the page of one run."""

from collections.abc import Callable, Sequence
from pathlib import Path

from autograd_diagnosis.history.history import History
from autograd_diagnosis.output import text
from autograd_diagnosis.output.files import cannot_write, is_stream
from autograd_diagnosis.output.report import Report
from pytest_autograd.run.page_file import discard_page, save_sarif, write_page
from pytest_autograd.run.ranks import rank_and_world_size
from pytest_autograd.run.report_file import save_report


class OutputFiles:
    """Writes those that the user has asked for. A write that fails is noted, and not raised."""

    def __init__(
        self, root: Path, report: Path | None, sarif: Path | None, html: Path | None
    ) -> None:
        self.are_wanted = bool(report or sarif or html)
        self.errors: dict[Path, str] = {}  # For the files whose last write has failed.
        self._root, self._report, self._sarif, self._html = root, report, sarif, html
        self._rank, self._world_size = rank_and_world_size()

    @property
    def page(self) -> Path | None:
        """The page's file, unless it could not be written."""
        return None if self._html in self.errors else self._html

    def discard_page(self) -> None:
        if self._html is not None:
            discard_page(self._html, self._root)

    def write_reports(self, found: Report, is_last: bool) -> None:
        root, rank, world_size = self._root, self._rank, self._world_size
        self.write(self._report, lambda x: save_report(x, found, root, rank, world_size), is_last)
        self.write(self._sarif, lambda x: save_sarif(x, found, root), is_last)

    def write_all(self, found: Report, histories: Sequence[History], is_last: bool) -> None:
        self.write_reports(found, is_last)
        self.write(self._html, lambda x: write_page(x, found, self._root, histories), is_last)

    def write(self, file: Path | None, write: Callable[[Path], None], is_last: bool = True) -> None:
        """A pipe or a device gets only the last write, as what was sent cannot be replaced."""
        if file is None or (is_stream(file) and not is_last):
            return
        try:
            write(file)
            self.errors.pop(file, None)
        except OSError as error:
            self.errors[file] = text.printable(cannot_write(file, error))
