"""The collector. tests/monitoring/service has it under a real Prometheus server."""

import math

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import streameval as se
from streameval.integrations.prometheus import Collector
from tests.checks import filled, model_scores, sigmoid

HOSTILE = 'a"} 1\nevil{x="\\ \u2028{{ 1 }}'
LABELS, LOGITS = model_scores(600)


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, s.labels.get("value")): s.value for family in families for s in family.samples}


def scraped(*arguments):
    registry = CollectorRegistry()
    registry.register(Collector(*arguments))
    return samples(generate_latest(registry).decode())


def test_values_bounds_and_counts_have_conventional_names():
    evaluator = filled(se.BinaryEvaluator(max_bins=9), LABELS, sigmoid(LOGITS))
    found, report = scraped(evaluator, "model"), evaluator.compute()
    ends = tuple(found[f"model_roc_auc_{end}_bound", None] for end in ("lower", "upper"))
    assert (found["model_rows", None], found["model_roc_auc", None]) == (600, report["roc_auc"])
    assert ends == report.bounds["roc_auc"]
    empty = scraped(lambda: se.Windowed(se.BinaryEvaluator(), 1, 1))
    assert (math.isnan(empty["streameval_roc_auc", None]), empty["streameval_dropped_total", None]) == (
        True,
        0,
    )


def test_any_slice_value_stays_text_and_apart():
    sliced, values = se.Sliced(se.LogLoss()), [HOSTILE, "\udc80", "", None, 1, "1"]
    sliced.update([1] * 6, [0.5] * 6, by={"a b": values})
    counts = {value: count for (name, value), count in scraped(sliced).items() if name == "streameval_rows"}
    assert counts == {None: 6} | dict.fromkeys([HOSTILE, "\\udc80", '""', "(missing)", "1", '"1"'], 1)


@pytest.mark.parametrize("arguments", [(se.LogLoss,), ("model",), (se.LogLoss(), "my-model")])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(se.InputError, match=r"source is|prefix is"):
        Collector(*arguments)


def test_intervals_and_models_are_served():
    pair = se.Compared(se.LogLoss(), ["old", HOSTILE])
    pair.update(LABELS, {"old": sigmoid(LOGITS / 3), HOSTILE: sigmoid(LOGITS)})
    registry, result = CollectorRegistry(), pair.compute()
    registry.register(Collector(pair))
    families = text_string_to_metric_families(generate_latest(registry).decode())
    found = {
        (sample.name, sample.labels["model"]): sample.value
        for family in families
        for sample in family.samples
    }
    assert found["streameval_log_loss_interval_low", "old"] == result["old"].intervals["log_loss"][0]
    assert found["streameval_delta_log_loss_interval_high", HOSTILE] == result.difference().high


def test_a_scrape_can_ask_for_some_names():
    registry = CollectorRegistry()
    registry.register(Collector(filled(se.LogLoss(), [1], [0.5])))
    some = generate_latest(registry.restricted_registry(["streameval_rows"])).decode()
    assert samples(some) == {("streameval_rows", None): 1}


def test_two_collectors_cannot_share_a_prefix():
    registry = CollectorRegistry()
    registry.register(Collector(se.LogLoss()))
    registry.register(Collector(se.LogLoss(), "other"))
    with pytest.raises(ValueError, match="Duplicated timeseries"):
        registry.register(Collector(se.BinaryEvaluator()))


def test_keys_in_another_script_keep_their_own_names():
    assert sorted(scraped(lambda: {"f1/кот": 0.25, "f1/пёс": 0.5}).values()) == [0.25, 0.5]
