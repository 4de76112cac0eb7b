"""`Model`: what the options say about the model's columns and classes, and so which evaluator it needs."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from streameval._flags import about_options, flag_or_keyword
from streameval._text import show, show_all
from streameval._types import Label
from streameval.core.accumulator import Accumulator
from streameval.evaluation.options import OPTIONS, Options, flag_of, invalid, misuse
from streameval.files.cells import strip_field
from streameval.files.labels import parse_label
from streameval.files.options import ReadOptions
from streameval.inputs.column_names import candidate_class_names, strip_shared_affixes
from streameval.inputs.labels import as_label
from streameval.registry.kinds import KINDS, ModelKind

_MAX_CLASS_COUNT = 2**22 + 1  # One more than any evaluator takes, so that a huge number is refused quickly.
_SETTINGS = [name for name, option in OPTIONS.items() if option.is_setting]


@dataclass(frozen=True)
class Model:
    """The options of a run, with those about the model's output put in one standard form.

    Attributes:
        options: In a comparison, their `score`, `prediction` or `value` is the baseline's. A column of
            confidences stands as the `score`.
        compared: The columns of each model of a comparison, by name.
        confidence_in: For each column of confidences, the column of the predicted labels that it is about.
    """

    options: Options
    compared: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    confidence_in: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Options, *, is_comparison: bool = False) -> "Model":
        """Check the options against one another, before any file is opened."""
        if options.value:
            _refuse_beside_values(options)
        model = _comparison_of(options) if is_comparison else cls(options)
        if options.confidence:
            model = model._with_confidence_as_scores()
        model = model._normalized()
        model._refuse_conflicting_options()
        return model

    def with_options(self, **changes: Any) -> "Model":
        """Return a copy with other values for some options."""
        return replace(self, options=replace(self.options, **changes))

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns of the model's scores, predictions or values. In a comparison, the baseline's."""
        return self.options.score or self.options.prediction or self.options.value

    @property
    def all_outputs(self) -> list[str]:
        """The columns of every model's output, and those that any confidences are about."""
        of_models = [column for columns in self.compared.values() for column in columns]
        return [*self.outputs, *of_models, *self.confidence_in.values()]

    @property
    def named_classes(self) -> list[Label]:
        """The classes in order, if the options or the names of the columns show them, and otherwise []."""
        options = self.options
        names: Sequence[str] = ()
        if options.classes:
            names = options.classes
        elif len(options.label) > 1:
            names = options.label if options.multilabel else strip_shared_affixes(options.label)
        elif len(self.outputs) > 1:
            may_have_prefix = self.compared or options.multilabel or options.one_hot
            names = strip_shared_affixes(self.outputs) if may_have_prefix else self.outputs
        return [*map(parse_class, names)]

    @property
    def kind(self) -> ModelKind:
        """The registered kind of model that the options describe."""
        if self.options.kind is not None:
            return KINDS[self.options.kind]
        return next(kind for kind in KINDS.values() if kind.matches(self.options))

    def label_aliases(self) -> dict[str, Label]:
        """Return the other spellings of labels that files may hold, each with the label that it stands for.

        The label `cat` names the class of the column `p_cat`, and all ignored labels are read as one.
        """
        options, aliases = self.options, dict[str, Label]()
        if len(self.outputs) > 1 and len(options.label) < 2 and not options.classes:
            for names in reversed(candidate_class_names(self.outputs)):
                aliases |= dict(zip(names, self.named_classes, strict=True))
        if not options.ignore_label:
            return aliases
        ignored = [aliases.get(strip_field(text), parse_class(text)) for text in options.ignore_label]
        ignored_classes = {*ignored} & ({0, 1} if options.multilabel else {*self.named_classes})
        if len(ignored_classes) > 1:
            raise invalid("--ignore-label", "only one of the classes can be ignored.")
        if options.pos_label is not None and parse_class(options.pos_label) in ignored:
            raise invalid("--ignore-label", f"{show(options.pos_label)} is the positive label.")
        read_as = next(iter(ignored_classes), ignored[0])
        return aliases | dict.fromkeys(map(strip_field, options.ignore_label), read_as)

    def read_options(self) -> ReadOptions:
        """Return how the files are to be read."""
        options = self.options
        return ReadOptions(
            encoding=options.encoding,
            escape_char=options.escape_char,
            sheet=options.sheet,
            na=options.na,
            label_separator=options.label_separator,
            match_case=options.match_case,
            aliases=self.label_aliases(),
            ranges=options.ranges or {},
            one_hot=self.named_classes if options.one_hot else (),
            predicts_labels=options.multilabel and bool(options.prediction),
            header=options.header,
            quotes=options.quotes,
            allow_duplicates=options.allow_duplicates,
            ignore_case=options.ignore_case,
            confidence_in=self.confidence_in,
            has_threshold=options.threshold not in (None, 0.5),
        )

    def evaluator(self) -> Accumulator:
        """Return an empty evaluator for the model. An option that it would ignore is an error."""
        options, kind, classes = self.options, self.kind, self.named_classes
        if not classes and (options.multilabel or options.one_hot):
            name = next(filter(options.is_given, ("label_separator", "multilabel", "one_hot")))
            raise misuse(f"{flag_of(name)} needs a column for each class, or their names in --classes.")
        if options.top_k and options.score and not classes and options.query is None:
            raise misuse("--top-k needs a score for each class, in several --score columns or a vector.")
        self._refuse_unused_settings()
        settings = {name: value for name, value in self._settings().items() if name not in kind.ignores}
        if classes and kind.name != "binary":  # A two-class model's one-hot label needs no classes.
            settings[_classes_parameter(kind)] = classes
        evaluator: Accumulator = (kind.build or kind.evaluator)(**settings)
        return evaluator

    def _settings(self) -> dict[str, Any]:
        """Return the evaluator's settings that were given, other than the classes, with labels parsed."""
        options, aliases = self.options, self.label_aliases()
        settings = {name: getattr(options, name) for name in _SETTINGS if options.is_given(name)}
        settings.pop("classes", None)
        if settings.pop("skip_missing", False):
            settings["missing"] = "skip"
        if settings.pop("missing_is_wrong", False):
            settings["missing"] = "wrong"
        if options.pos_label is not None:
            settings["pos_label"] = parse_class(options.pos_label)
        if options.ignore_label:
            settings["ignore_label"] = aliases[strip_field(options.ignore_label[0])]
        if options.average_over:
            settings["average_over"] = [
                aliases.get(strip_field(text), parse_class(text)) for text in options.average_over
            ]
        return settings

    def _refuse_unused_settings(self) -> None:
        """Refuse an option that this kind of model's evaluator would have no use for."""
        kind = self.kind
        parameters = inspect.signature(kind.build or kind.evaluator).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return
        parameter_of = {
            "skip_missing": "missing",
            "missing_is_wrong": "missing",
            "classes": _classes_parameter(kind),
        }
        selected_by = kind.selected_by or flag_of(kind.name)
        accepted = {*parameters, *kind.ignores}
        unused = [name for name in _SETTINGS if parameter_of.get(name, name) not in accepted]
        for name in filter(self.options.is_given, unused):
            raise misuse(f"{flag_of(name)} does not apply with {selected_by}.{_flag_needed_by(name)}")
        if len(self.outputs) > 1 and parameter_of["classes"] not in parameters:
            output_flag = "--score" if self.options.score else "--prediction"
            raise misuse(f"{selected_by} takes one {output_flag} column.")
        if self.options.exact:
            _refuse_if_given(self.options, ["adaptive", "max_bins"], beside="--exact")

    def _with_confidence_as_scores(self) -> "Model":
        """Return the two-class model whose scores are read from the confidences."""
        options = self.options
        of_other_kinds = "classes", "multilabel", "label_separator", "one_hot", "query"
        _refuse_if_given(options, of_other_kinds, beside="--confidence")
        if options.score or not options.prediction:
            raise misuse("--confidence goes with --prediction, in place of --score.")
        of_models = [columns[0] for columns in self.compared.values()]
        predictions = of_models or only_one("--prediction", options.prediction)
        if not len(predictions) == len(options.confidence) == len({*options.confidence}):
            raise misuse("Name one --confidence column for each --prediction column, in their order.")
        model_columns = zip(self.compared, options.confidence, strict=False)
        return Model(
            replace(options, score=options.confidence[:1], prediction=(), confidence=()),
            compared={name: (column,) for name, column in model_columns},
            confidence_in=dict(zip(options.confidence, predictions, strict=True)),
        )

    def _normalized(self) -> "Model":
        """Return the model with what some options imply spelled out, such as the classes of `--classes 3`."""
        options = self.options
        model = self.with_options(multilabel=options.multilabel or options.label_separator is not None)
        if len(options.classes) == 1 and options.classes[0].isdecimal():
            count = min(int(options.classes[0]), _MAX_CLASS_COUNT)
            model = model.with_options(classes=tuple(map(str, range(count))))
        elif len(options.classes) == 1 and not model.options.multilabel:
            advice = flag_or_keyword("part two or more with spaces", "list two or more")
            raise invalid("--classes", advice + ", or give their number.")
        if len(options.value) > 1:
            advice = flag_or_keyword("streameval compare.", "compare().")
            raise misuse("--value takes one column. For a column per model, use ", advice)
        if options.value:
            return model
        if bool(options.score) == bool(options.prediction):
            raise misuse("Pass either --score or --prediction.")
        if model.options.multilabel:
            return model
        label = options.label if options.one_hot else only_one("--label", options.label)
        return model.with_options(label=label, prediction=only_one("--prediction", options.prediction))

    def _refuse_conflicting_options(self) -> None:
        options = self.options
        if options.kind is not None:
            _refuse_if_given(options, ["multilabel", "one_hot", "query"], beside=flag_of(options.kind))
        if options.missing_is_wrong:
            _refuse_if_given(options, ["skip_missing"], beside="--missing-is-wrong")
        if options.multilabel:
            _refuse_if_given(options, ["one_hot", "query"], beside="--multilabel")
        if options.query is not None:
            _refuse_if_given(options, ["prediction", "one_hot"], beside="--query")
        if {*options.label} & {*self.all_outputs} and not options.labels:
            raise misuse("--label and a model's output name the same column.")
        if options.k and options.query is None and options.kind is None:
            raise misuse("-k needs --query. For top-k accuracy, use --top-k.")
        if options.max_memory is not None and not options.exact:
            raise misuse("--max-memory needs --exact. Without that, memory is fixed already.")
        if options.pos_label is not None and parse_label(strip_field(options.pos_label)) is None:
            raise invalid("--pos-label", f"{options.pos_label!r} marks a missing value.")
        lengths = {name: len(getattr(options, name)) for name in ("classes", "label", "score", "prediction")}
        per_class = [(flag_of(name), length) for name, length in lengths.items() if length > 1]
        for flag, length in per_class:
            first_flag, first_length = per_class[0]
            if length != first_length:
                raise misuse(
                    f"{first_flag} names {first_length}, and {flag} {length}. Give one for each class."
                )
        if options.multilabel:  # Finding its labels may take a whole pass over the files, so check first.
            self._refuse_unused_settings()


def parse_class(text: str) -> Label:
    """Return the label that this text would be in a file: 1 for "1" or "true", and "cat" for " cat"."""
    label = as_label(parse_label(strip_field(text)))
    return strip_field(text) if label is None else label


def only_one(flag: str, columns: tuple[str, ...]) -> tuple[str, ...]:
    """Return at most one column. Several different ones are refused, since all but one would be ignored."""
    if len({*columns}) > 1:
        advice = about_options(", and takes one column. For a column per label, pass --multilabel. ")
        if flag == "--label":
            advice += about_options("If they make one label, pass --one-hot.")
        else:
            advice += "For a column per model, use " + flag_or_keyword("streameval compare.", "compare().")
        raise misuse(f"{flag} names ", show_all(columns) + advice)
    return columns[-1:]


def _refuse_if_given(options: Options, names: Sequence[str], *, beside: str) -> None:
    """Raise an error if any of these options was given, since it would be ignored."""
    for name in names:
        if options.is_given(name):
            raise misuse(f"{flag_of(name)} does not apply with {beside}.")


def _refuse_beside_values(options: Options) -> None:
    """Refuse the options that describe a model's labels and outputs, since `--value` stands for both."""
    of_models = "label", "labels", "score", "prediction", "confidence", "model", "query"
    _refuse_if_given(options, [*of_models, "multilabel", "label_separator", "one_hot"], beside="--value")
    if options.kind is not None:
        raise misuse(f"Pass either --value or {flag_of(options.kind)}.")


def _output_option(options: Options) -> str:
    """Return the name of the option that gives the columns of the model's output."""
    return next(filter(options.is_given, ("value", "prediction")), "score")


def _flag_needed_by(setting: str) -> str:
    """Return a sentence such as " It needs --regression." if only one kind of model takes a setting."""
    flags = [
        kind.selected_by or flag_of(kind.name)
        for kind in KINDS.values()
        if setting in inspect.signature(kind.build or kind.evaluator).parameters
    ]
    return f" It needs {flags[0]}." if len(flags) == 1 and flags[0].startswith("--") else ""


def _classes_parameter(kind: ModelKind) -> str:
    """Return what a kind's evaluator calls its list of classes."""
    return "labels" if "labels" in inspect.signature(kind.build or kind.evaluator).parameters else "classes"


def _comparison_of(options: Options) -> Model:
    """Return the models that `compare` was given, with the baseline's columns as the options' output."""
    if sum(map(bool, (options.score, options.prediction, options.value, options.model))) != 1:
        raise misuse("Name the models with one of --score, --prediction, --value and --model.")
    output = _output_option(options)
    pairs = [*(options.model or ()), *((column, (column,)) for column in getattr(options, output))]
    if len(models := dict(pairs)) < len(pairs):
        raise misuse("A model is named twice.")
    if len(models) < 2:
        example = flag_or_keyword(f"--{output} champion challenger", f'{output}=["champion", "challenger"]')
        raise misuse("It takes two models or more, as in ", example + ".")
    baseline = pairs[0][1]
    if len({*map(len, models.values())}) > 1:
        raise misuse("The models have different numbers of columns. Give each one for every class.")
    if len(baseline) > 1:
        models = {name: _in_class_order(name, columns, baseline) for name, columns in models.items()}
    return Model(options, compared=models).with_options(**{output: baseline})


def _in_class_order(model: str, columns: tuple[str, ...], baseline: tuple[str, ...]) -> tuple[str, ...]:
    """Return a model's columns in the order of the classes that the baseline's columns are named for."""
    classes = strip_shared_affixes(baseline)
    column_of = dict(zip(strip_shared_affixes(columns), columns, strict=True))
    if column_of.keys() != set(classes):
        raise misuse(
            "The columns of ",
            f"{show(model)} are for {show_all(list(column_of))}, and the baseline's for {show_all(classes)}. "
            "Name each column for its class, after a prefix for its model.",
        )
    return tuple(column_of[label] for label in classes)
