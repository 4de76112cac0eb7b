"""`View`: the one interface through which results are printed."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streameval.inputs.slices import SliceKey
from streameval.statistics.comparison.sliced import all_notes, notes_on_parts
from streameval.views.breakdown import Breakdown


@dataclass(frozen=True)
class View(ABC):
    results: Breakdown
    reading_notes: Sequence[str] = ()  # On how the files were read.
    key: str | None = None

    @abstractmethod
    def opening(self) -> list[str]:
        """The conclusions, in sentences."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def _plain_whole(self) -> dict[str, Any]: ...

    @abstractmethod
    def _plain_parts(self, parts: list[Any]) -> list[dict[str, Any]]: ...

    def text(self) -> str:
        return "\n\n".join(filter(None, ["\n".join(self.opening()), *self.tables()]))

    def overall_notes(self) -> list[str]:
        return [*self.reading_notes, *all_notes(self.results.overall)]

    def notes(self) -> list[str]:
        """Those that go with the text."""
        notes = self.overall_notes()
        for kind, named in self.results.tables.items():
            notes += notes_on_parts(kind, named, notes, " (--json lists them)") if kind != "class" else []
        return notes

    def title_of(self, kind: str) -> str:
        return f"window ({self.results.zone})" if kind == "window" else kind

    def plain(self) -> dict[str, Any]:
        """For JSON."""
        whole = (
            self._plain_whole() | {"notes": self.overall_notes()} | self._plain_slices(self.results.slices)
        )
        if (windows := self.results.windows) is not None:
            whole["windows"] = [
                {"start": window.start.isoformat(), "end": window.end.isoformat()}
                | own
                | self._plain_slices(window.slices)
                for window, own in zip(
                    windows, self._plain_parts([own.result for own in windows]), strict=True
                )
            ]
        return whole

    def _plain_slices(self, slices: Mapping[SliceKey, Any] | None) -> dict[str, Any]:
        if slices is None:
            return {}
        pairs = zip(slices, self._plain_parts(list(slices.values())), strict=True)
        return {"slices": [{"column": key[0], "value": key[1]} | own for key, own in pairs]}
