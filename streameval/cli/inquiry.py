"""What the options ask of the results: which key leads, and where to look for findings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from streameval._text import in_words, show
from streameval.cli.deciding import gates_of
from streameval.cli.output import Output
from streameval.cli.refusals import Refusal, refusals
from streameval.core.accumulator import Accumulator
from streameval.core.columns import closest
from streameval.core.spec import Spec
from streameval.core.user_adapter import schema_of
from streameval.registry.metrics import main_key
from streameval.slicing.timeline import timeline_of
from streameval.statistics.comparison.closed_forms import has_closed_form
from streameval.statistics.comparison.resampled import Resampled
from streameval.statistics.findings.changes import changes
from streameval.statistics.findings.finding import Findings, is_tested
from streameval.statistics.findings.variance import keys_to_test
from streameval.statistics.findings.weak_slices import weak_slices
from streameval.views.breakdown import Breakdown
from streameval.views.comparison import ComparisonView
from streameval.views.decisions import Section
from streameval.views.evaluation import EvaluationView


@dataclass(frozen=True)
class Inquiry:
    key: str | None = None
    reference: Any = None
    fail_on_findings: bool = False
    cross: bool = False

    @property
    def is_asked(self) -> bool:
        """Otherwise weak slices are looked for only where that needs nothing more."""
        return self != Inquiry()

    def needs_jackknife(self, evaluator: Accumulator, *, is_weighted: bool) -> bool:
        empty = evaluator.compute()
        return is_weighted or not has_closed_form(evaluator, empty, self.key or main_key(empty))

    def check(self, template: Accumulator) -> None:
        """Before any row is read."""
        schema = schema_of(template)
        if schema.models and (self.reference is not None or self.fail_on_findings):
            raise click.UsageError("Findings are about one model. To check a comparison, use --require.")
        if self.reference is not None:
            if (timeline := timeline_of(template)) is None:
                raise click.UsageError("--reference needs windows, as --time created --window 1d gives.")
            timeline.reference(self.reference)
        elif self.fail_on_findings and "by" not in schema.arguments:
            raise click.UsageError("--fail-on-findings needs --by or --reference.")
        if self.key is not None:
            if not (schema.models or schema.times or "by" in schema.arguments):
                raise click.BadParameter("it applies only to models, slices and windows.", param_hint="--key")
            if self.key not in (keys := keys_to_test(Spec.of(template))):
                advice = closest(self.key, keys) or f"Use one of {in_words(keys, 60)}."
                raise click.BadParameter(
                    f"there is no metric {show(self.key)} to test. {advice}", param_hint="--key"
                )

    def answer(
        self,
        output: Output,
        results: Breakdown,
        inputs: Sequence[Path],
        notes: Sequence[str] = (),
        twin: Resampled | None = None,
        decisions: Sequence[Section] = (),
    ) -> None:
        if schema_of(results.accumulator).models:
            return output.finish(ComparisonView(results, notes, self.key), inputs)
        try:
            findings = self._findings(results.accumulator)
        except Refusal as refusal:
            # The rows are read by now, and their results are still worth having.
            output.finish(
                EvaluationView(results, notes, self.key, unsought=refusal.message, decisions=decisions),
                inputs,
                twin=twin,
            )
            raise
        view = EvaluationView(
            results, notes, self.key, findings, self.is_asked, self.reference, decisions=decisions
        )
        gates = [gate_on(findings)] if self.fail_on_findings else []
        return output.finish(view, inputs, [*gates, *gates_of(decisions)], twin=twin)

    def _findings(self, accumulator: Accumulator) -> Findings | None:
        try:
            with refusals():
                if self.reference is not None:
                    return changes(accumulator, self.reference, self.key)
                return (
                    weak_slices(accumulator, self.key) if "by" in schema_of(accumulator).arguments else None
                )
        except Refusal:
            if self.is_asked:
                raise
            return None


def gate_on(findings: Findings | None) -> tuple[bool, str]:
    if findings is None or not is_tested(findings):
        return False, "there are too few rows to look for findings."
    return (
        not findings,
        f"there {'is 1 finding' if len(findings) == 1 else f'are {len(findings):,} findings'}.",
    )
