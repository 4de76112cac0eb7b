"""Entities and collections in real runs of Hugging Face's Trainer and of Lightning."""

import runpy

import pytest
from sklearn import metrics as sk

import streameval as se
from tests.checks import assert_close, filled
from tests.integrations.launching import ROOT

torch, transformers, lightning = map(pytest.importorskip, ["torch", "transformers", "lightning"])

from streameval.integrations.lightning import Metrics  # noqa: E402
from streameval.integrations.lightning_steps import UpdateArguments  # noqa: E402
from streameval.integrations.sklearn import scorer  # noqa: E402
from streameval.integrations.torch import OnDevice  # noqa: E402
from streameval.integrations.transformers import compute_metrics  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")  # The frameworks and the hub's client have their own.

TAGS = ["O", "B-PER", "I-PER"]
HEADS = se.Collection({"intent": se.ConfusionMatrix(), "slots": se.EntityEvaluator(classes=TAGS)})
GENERATOR = torch.Generator().manual_seed(0)
LOGITS = torch.randn(21, 5, 3, generator=GENERATOR)
INTENTS, SLOTS = torch.randint(3, (21,), generator=GENERATOR), torch.randint(3, (21, 5), generator=GENERATOR)
SLOTS[::2, 3:] = -100
BATCH = {"intent": (INTENTS, LOGITS[:, 0].argmax(-1)), "slots": (SLOTS, LOGITS.argmax(-1))}
EXPECTED = {
    "intent/accuracy": sk.accuracy_score(*BATCH["intent"]),
    "slots/f1_micro": filled(
        se.EntityEvaluator(classes=TAGS), *(tags.tolist() for tags in BATCH["slots"])
    ).compute()["f1_micro"],
}


def test_a_real_tagger_from_the_hub_gets_seqevals_f1_through_the_trainer(capsys):
    metrics = pytest.importorskip("seqeval.metrics")
    example = runpy.run_path(str(ROOT / "examples" / "evaluate_ner.py"))
    model, true, predicted = example["model"], [], []
    for encoded in map(example["encode"], example["SENTENCES"]):
        guesses = model(torch.tensor([encoded["input_ids"]])).logits[0].argmax(-1).tolist()
        pairs = [pair for pair in zip(encoded["labels"], guesses, strict=True) if pair[0] != -100]
        true.append([model.config.id2label[label] for label, _ in pairs])
        predicted.append([model.config.id2label[guess] for _, guess in pairs])
    f1, accuracy = metrics.f1_score(true, predicted), metrics.accuracy_score(true, predicted)
    assert_close(example["metrics"], {"eval_f1_micro": f1, "eval_accuracy": accuracy, "eval_count": 8})
    assert 0.5 < f1 < accuracy < 1
    assert f"entity F1 {f1:.3f}" in capsys.readouterr().out


class TwoHeads(torch.nn.Linear):
    def forward(self, logits, intent, slots):
        return {"loss": logits.sum(), "intent_logits": logits[:, 0], "slot_logits": logits}


@pytest.mark.parametrize("settings", [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}])
def test_the_trainer_gives_each_member_its_own_head(settings, tmp_path):
    arguments = transformers.TrainingArguments(
        tmp_path, label_names=["intent", "slots"], use_cpu=True, **settings
    )
    rows = [
        {"logits": row[0], "intent": row[1], "slots": row[2]}
        for row in zip(LOGITS, INTENTS, SLOTS, strict=True)
    ]
    trainer = transformers.Trainer(
        TwoHeads(1, 1), arguments, eval_dataset=rows, compute_metrics=compute_metrics(HEADS, EXPECTED)
    )
    assert_close(trainer.evaluate(), {f"eval_{key}": value for key, value in EXPECTED.items()})


def test_too_few_heads_for_a_collection_are_refused():
    with pytest.raises(se.InputError, match="2 members, but the Trainer gives 1 column"):
        compute_metrics(HEADS)((LOGITS.numpy(), SLOTS.numpy()))
    with pytest.raises(se.InputError, match="Pass one member"):
        scorer(HEADS, "intent/accuracy")


@pytest.mark.parametrize("template", [HEADS, OnDevice(HEADS)], ids=["on the host", "on the device"])
def test_lightning_logs_each_member(template):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.metrics = Metrics(template, EXPECTED)

        def validation_step(self, rows):
            self.metrics.update({name: (true[rows], guess[rows]) for name, (true, guess) in BATCH.items()})
            self.log_dict(self.metrics)

    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (logged,) = trainer.validate(Module(), torch.utils.data.DataLoader(range(21), 2), verbose=False)
    assert_close(logged, EXPECTED, 1e-6)


def test_a_repeated_row_is_cut_from_each_member_and_not_from_its_tuple_of_arguments():
    schema = compute_metrics(HEADS).selection.schema
    arguments = UpdateArguments((BATCH,), {}).with_named_members(schema).first_rows(1)
    assert filled(HEADS.fresh(), *arguments.positional).compute()["slots/tokens"] == 3
