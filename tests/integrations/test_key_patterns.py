"""`*` in an adapter's `keys` selects every key or slice that it matches."""

import pytest
from sklearn.metrics import recall_score

import streameval as se
from streameval.integrations.key_selection import KeySelection
from streameval.integrations.sklearn import scorer
from tests.evaluation.releases import release, state_of

ROWS = release(0, rows=60, slices=2, prevalence=0.5)
TEMPLATE = se.Sliced(se.BinaryEvaluator())
RECALLS = {
    f"country/{name}/recall": recall_score(rows.y, rows.p >= 0.5)
    for name, rows in ROWS.groupby("country", observed=True)
}


@pytest.mark.parametrize(
    ("keys", "selected"),
    [
        (["country/*/recall", "*/c0/recall", "count"], [*RECALLS, "count"]),
        ("*_auc", ["roc_auc"]),
        ("neg_country/*/recall", [f"neg_{key}" for key in RECALLS]),
        ("country/c1/t*", ["country/c1/tp", "country/c1/tn"]),
        (["count", "country/later/*"], ["count"]),
    ],
)
def test_a_star_stands_for_any_text_without_a_slash(keys, selected):
    assert list(KeySelection(TEMPLATE, keys).values(state_of(ROWS).compute())) == selected


def test_a_pattern_that_can_match_nothing_is_refused():
    for key in ("country/*/recal", "x*"):
        with pytest.raises(se.InputError, match="reports no"):
            KeySelection(TEMPLATE, key)
    with pytest.raises(se.InputError, match="The slice columns are 'country'"):
        KeySelection(TEMPLATE, "contry/*/recall").values(state_of(ROWS).compute())


def test_the_keys_of_a_collection_are_checked_before_any_row():
    outputs = se.Collection({"toxic": se.BinaryEvaluator(), "rating": se.Mean()})
    assert KeySelection(outputs, "*/count").initial_keys == ["toxic/count", "rating/count"]
    KeySelection(
        se.Sliced(outputs), ["country/DE/toxic/recall", "neg_toxic/log_loss", "country/*/rating/mean"]
    )
    for template, key in ((outputs, "toxic/recal"), (se.Sliced(outputs), "country/DE/toxic/recal")):
        with pytest.raises(se.InputError, match="reports no 'toxic/recal'"):
            KeySelection(template, key)


def test_a_pattern_cannot_choose_a_model():
    with pytest.raises(se.InputError, match="Name each key in full"):
        scorer(se.BinaryEvaluator(), ["roc_*"], higher_is_better=True)


@pytest.mark.filterwarnings("ignore:.*many workers", "ignore:.*LeafSpec", "ignore::DeprecationWarning")
def test_lightning_logs_every_slice_at_the_end_of_each_pass():
    for package in ("lightning", "accelerate", "transformers"):
        pytest.importorskip(package)
    import lightning
    from torch.utils.data import DataLoader

    from streameval.integrations.lightning import Metrics
    from tests.integrations.training import QUIET

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.metrics = Metrics(TEMPLATE, ["count", "country/*/recall"])

        def validation_step(self, batch):
            self.metrics(batch["y"], batch["p"], by={"country": batch["country"]})

        def on_validation_epoch_end(self):
            self.log_dict(self.metrics.compute())

    module, trainer = Module(), lightning.Trainer(**QUIET)
    for _ in range(2):
        (logged,) = trainer.validate(module, DataLoader(ROWS.to_dict("records"), 16), verbose=False)
        assert logged == pytest.approx({"count": len(ROWS), **RECALLS})
    with pytest.raises(se.InputError, match="on_validation_epoch_end"):
        module.metrics.items()
