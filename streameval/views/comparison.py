"""Several models' results, with the verdict first."""

from typing import Any

from streameval.report import aligned
from streameval.statistics.comparison.differences import as_plain, cells_of, opening_of, uneven_skips
from streameval.statistics.comparison.sliced import ADJUSTED, exceptions, part_cells, plain_parts
from streameval.views.view import View


class ComparisonView(View):
    def opening(self) -> list[str]:
        return opening_of(self.results.overall, self.key) + self.exceptions()

    def exceptions(self) -> list[str]:
        overall, tables = self.results.overall, self.results.tables
        return [line for kind, named in tables.items() for line in exceptions(overall, kind, named, self.key)]

    def tables(self) -> list[str]:
        parts = (part_cells(self.title_of(kind), own, self.key) for kind, own in self.results.tables.items())
        return [*map(aligned, [cells_of(self.results.overall), *parts])]

    def notes(self) -> list[str]:
        return super().notes() + [ADJUSTED] * bool(self.results.tables)

    def plain(self) -> dict[str, Any]:
        return super().plain() | {"notes": uneven_skips(self.results.overall) + self.overall_notes()}

    def _plain_whole(self) -> dict[str, Any]:
        return as_plain(self.results.overall)

    def _plain_parts(self, parts: list[Any]) -> list[dict[str, Any]]:
        return plain_parts(parts)
