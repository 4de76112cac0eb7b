"""The kind of model that `--entities` selects. Importing this module adds it to the registry."""

from streameval.evaluators.entities import EntityEvaluator
from streameval.registry.kinds import ModelKind, register_kinds

register_kinds(
    ModelKind(
        "entities",
        "Evaluation of entities",
        EntityEvaluator,
        flag_help="Each row is a sentence, with a list of tags such as B-PER in --label and in --prediction.",
        ignores=("exact", "micro"),
        has_classes=True,
    )
)
