"""The keys that only a tagger of entities reports. Its rates are averages such as `f1_micro`."""

from functools import partial

from streameval.registry.metrics import Metric, Scale, register_metrics

_total = partial(Metric, higher_is_better=None, scale=Scale.WEIGHT)

register_metrics(
    _total("tokens", "Tokens", "The tokens of all sentences, without padding."),
    _total("entities", "Entities", "The true entities."),
    _total("predicted_entities", "Predicted entities", "The entities that the model marked."),
    Metric(
        "sentence_accuracy",
        "Sentence accuracy",
        "The share of sentences with every tag right.",
        higher_is_better=True,
        scale=Scale.SHARE,
    ),
)
