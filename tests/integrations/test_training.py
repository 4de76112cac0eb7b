"""Tests that run Lightning, Accelerate and Hugging Face's Trainer for real, alone and on two processes."""

import copy
import math
import pickle
from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics as sk

import streameval as se
from tests.integrations.launching import results_of_ranks

for package in ("lightning", "accelerate", "transformers"):
    pytest.importorskip(package)

import lightning  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint  # noqa: E402
from torch.utils.data import DataLoader, DistributedSampler, default_collate  # noqa: E402

from streameval.integrations.lightning import Metrics  # noqa: E402
from streameval.integrations.transformers import compute_metrics  # noqa: E402
from tests.integrations import training  # noqa: E402
from tests.integrations.training import FEATURES, KEYS, LABELS, TEMPLATE, Module, fit  # noqa: E402

# The frameworks advise on workers, and call each other's deprecated functions. Any other warning fails.
pytestmark = [
    pytest.mark.filterwarnings(f"ignore{rule}")
    for rule in (
        ":.*many workers",
        ":.*LeafSpec",
        ":.*Checkpoint directory",
        ":.*resuming from",
        ":Be aware that when using `ckpt_path`",
        "::DeprecationWarning",
    )
]


def expected_values(prefix="", labels=LABELS, logits=FEATURES[:, 0]):
    """Return scikit-learn's values of `KEYS` for these rows, to compare with what was logged."""
    labels, logits = np.asarray(labels), np.asarray(logits, float)
    values = {
        "count": len(labels),
        "roc_auc": sk.roc_auc_score(labels, logits),
        "log_loss": sk.log_loss(labels, expit(logits)),
        "mcc": sk.matthews_corrcoef(labels, logits >= 0),
    }
    return pytest.approx({prefix + key: value for key, value in values.items()}, abs=1e-9)


def expected_training_values(rows):
    return expected_values(
        "train_", torch.cat([y for _, _, y in rows]), torch.cat([x[:, 0] for _, x, _ in rows])
    )


def select_keys(logged, prefix=""):
    return {prefix + key: logged[prefix + key] for key in KEYS}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("training")


@pytest.fixture(scope="module")
def alone(folder):
    """Return a run on one process, which leaves a checkpoint after every step."""
    return fit(Module(), None, training.checkpoint_every_step(folder / "alone"))


@pytest.fixture(scope="module")
def ranks(folder, alone):
    return results_of_ranks("training", folder, 2)


def results(ranks, job):
    """Return each rank's result of a job of training.py, and assert that none warned."""
    assert [rank[job][1] for rank in ranks] == [[], []], "A rank gave a warning."
    return [rank[job][0] for rank in ranks]


def test_lightning_logs_every_row_once_in_each_epoch(alone, ranks):
    for run in [alone, *results(ranks, "fit"), *results(ranks, "on device")]:
        assert run["epochs"]
        for epoch in run["epochs"]:
            assert select_keys(epoch, "val_") == expected_values("val_")
            assert select_keys(epoch, "train_") == expected_values("train_", LABELS[:96], FEATURES[:96, 0])


@pytest.mark.parametrize(("before", "after"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_lightning_resumes_in_mid_epoch_on_any_number_of_ranks(folder, alone, ranks, before, after):
    saved = [row for run in ([alone] if before == 1 else results(ranks, "fit")) for row in run["rows"][:4]]
    if after == 1:
        runs = [fit(Module(), folder / ("alone" if before == 1 else "") / "step=4.ckpt", max_epochs=1)]
    else:
        runs = results(ranks, "resumed from one" if before == 1 else "resumed")
    later = [row for run in runs for row in run["rows"] if row[0] == 0]
    for run in runs:
        assert select_keys(run["epochs"][0], "train_") == expected_training_values(saved + later)
        assert select_keys(run["epochs"][0], "val_") == expected_values("val_")
        assert [epoch["train_count"] for epoch in run["epochs"][1:]] in ([], [96])


@pytest.mark.parametrize(
    "when",
    [{"every_n_train_steps": 12}, {"save_on_train_epoch_end": True}, {"save_on_train_epoch_end": False}],
    ids=str,
)
def test_a_finished_epochs_rows_do_not_leak_into_the_next(tmp_path, when):
    fit(Module(), None, saver := ModelCheckpoint(tmp_path, **when), max_epochs=1)
    last = fit(Module(), saver.best_model_path)["epochs"][-1]
    assert (last["train_count"], last["val_count"]) == (96, 101)


def test_a_models_own_state_dict_is_its_weights_and_one_rank_may_ask_for_it(ranks):
    module = Module()
    module.val_metrics.update([0, 1], [0.0, 1.0])
    assert [*module.state_dict()] == results(ranks, "weights alone")[0] == ["unused"]


def test_early_stopping_and_checkpoints_outlast_an_undefined_key(tmp_path):
    class Learner(Module):
        def validation_step(self, batch):
            # No row is flagged in the first two epochs, so mcc is undefined.
            self.val_metrics.update(batch[1], batch[0][:, 0] - 99 * (self.current_epoch < 2))
            self.log_dict(self.val_metrics)

    best = ModelCheckpoint(tmp_path, "{epoch}", monitor="val_mcc", mode="max")
    epochs = fit(Learner(), None, EarlyStopping("val_mcc", patience=2, mode="max"), best, max_epochs=9)[
        "epochs"
    ]
    assert [epoch["val_mcc"] > 0 for epoch in epochs] == [False, False, True, True, True]
    assert best.best_model_path.endswith("epoch=2.ckpt")


def test_calling_it_logs_each_step_and_the_epoch():
    class Stepper(Module):
        def training_step(self, batch):
            values = self.train_metrics(batch[1], batch[0][:, 0])
            self.log("auc", self.train_metrics["roc_auc"], on_step=True, on_epoch=True)
            self.rows.append((values["train_count"], values["train_roc_auc"]))
            return 0 * self.unused

    run = fit(Stepper(), max_epochs=1)
    last = sk.roc_auc_score(LABELS[88:96], FEATURES[88:96])
    assert [*map(float, run["rows"][-1]), run["epochs"][0]["auc_step"]] == pytest.approx([8, last, last])
    assert run["epochs"][0]["auc_epoch"] == pytest.approx(sk.roc_auc_score(LABELS[:96], FEATURES[:96]))


def test_metrics_copy_pickle_and_save_by_themselves():
    metrics = Metrics(se.Sliced(TEMPLATE), ["count", "g/a/count", "g/z/recall"])
    metrics.update([0, 1, 1], [-1.0, 1.0, 2.0], by={"g": ["a", "a", "b"]})
    loaded = metrics.clone()
    loaded.load_state_dict(metrics.state_dict())
    for duplicate in (metrics, loaded, copy.deepcopy(metrics), pickle.loads(pickle.dumps(metrics))):
        assert [float(metric.compute()) for _, metric in duplicate.items()] == pytest.approx(
            [3, 2, math.nan], nan_ok=True
        )
        assert duplicate.synced().slice("g", "b").compute()["count"] == 1
    with pytest.raises(se.InputError, match="closest keys are roc_auc"):
        Metrics(TEMPLATE, ["rocauc"])


@pytest.mark.parametrize("job", ["gathered", "sampled", "gathered, resumed", "sampled, resumed"])
def test_accelerate_counts_every_row_once(ranks, job):
    assert [select_keys(report) for report in results(ranks, job)] == [expected_values()] * 2


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("padded", "hold 128 rows"),
        ("sharded twice", "Do not prepare"),
        ("gathered and synced", "hold 202 rows"),
    ],
)
def test_the_wrong_ways_under_accelerate_raise_on_every_rank(ranks, job, cause):
    assert [(type(error), cause in str(error)) for error in results(ranks, job)] == [
        (se.InputError, True)
    ] * 2


def test_one_ranks_state_resumed_on_both_is_refused(ranks):
    errors = results(ranks, "unwrapped, resumed")
    assert [(type(error), "AllRanks" in str(error)) for error in errors] == [(se.InputError, True)] * 2


@pytest.mark.parametrize("job", ["default sampler", "no sampler", "one rank alone"])
def test_lightning_counts_each_row_once_however_the_ranks_share_them(ranks, job):
    for run in results(ranks, job)[: 1 if job == "one rank alone" else 2]:
        for prefix in ("train_", "val_"):
            assert select_keys(run["epochs"][0], prefix) == expected_values(prefix)


@pytest.mark.parametrize("job", ["Stream False", "Stream True", "SizedStream False", "SizedStream True"])
def test_the_trainer_counts_each_row_of_a_stream_once_or_refuses(ranks, job):
    assert [select_keys(logged, "eval_") for logged in results(ranks, f"{job} None")] == [
        expected_values("eval_")
    ] * 2
    for error in results(ranks, f"{job} False"):
        assert (type(error), "dispatch_batches" in str(error)) == (se.InputError, True)


def test_an_accelerate_checkpoint_of_two_ranks_resumes_on_one(ranks, folder):
    evaluator = TEMPLATE.fresh()
    evaluator.load_state_dict(
        torch.load(folder / "accelerate" / "custom_checkpoint_1.pkl", weights_only=True)
    )
    assert select_keys(evaluator.compute()) == expected_values("", LABELS[:64], FEATURES[:64, 0])


@pytest.mark.parametrize("job", ["False", "True", "False, resumed", "True, resumed"])
def test_the_trainer_on_two_processes_counts_every_row_once(ranks, job):
    for history in results(ranks, f"trainer {job}"):
        assert [select_keys(entry, "eval_") for entry in history] == [expected_values("eval_")] * 2


@pytest.mark.parametrize(
    "how", [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}], ids=str
)
def test_the_trainers_logits_become_what_the_template_takes(tmp_path, how):
    labels, probabilities = LABELS.numpy(), expit(FEATURES[:, 0].double().numpy())
    for template, key, expected in [
        (TEMPLATE, "roc_auc", sk.roc_auc_score(labels, probabilities)),
        (se.BinaryEvaluator(), "log_loss", sk.log_loss(labels, probabilities)),
        (se.MulticlassEvaluator(2), "log_loss", sk.log_loss(labels, probabilities)),
        (se.ConfusionMatrix(), "f1_macro", sk.f1_score(labels, probabilities > 0.5, average="macro")),
    ]:
        trainer = training.hugging_face_trainer(tmp_path, compute_metrics(template, [key, "count"]), **how)
        for logged in (trainer.evaluate(), trainer.evaluate()):
            assert (logged[f"eval_{key}"], logged["eval_count"]) == (pytest.approx(expected), 101)


def test_an_interrupted_evaluation_leaves_no_rows_for_the_next(tmp_path):
    class Interrupt(transformers.TrainerCallback):
        steps = 0

        def on_prediction_step(self, *_, **__):
            self.steps += 1
            if self.steps == 3:
                raise KeyboardInterrupt

    trainer = training.hugging_face_trainer(tmp_path, compute_metrics(TEMPLATE), batch_eval_metrics=True)
    trainer.add_callback(Interrupt())
    with pytest.raises(KeyboardInterrupt):
        trainer.evaluate()
    assert trainer.evaluate()["eval_count"] == 101


def test_padding_is_left_out_and_a_second_softmax_is_refused():
    logits, labels = np.random.default_rng(0).normal(size=(4, 3, 5)), np.array([[1, 2, -100]] * 4)
    probabilities = torch.tensor(logits).softmax(-1).numpy()
    expected = sk.log_loss(labels[:, :2].ravel(), probabilities[:, :2].reshape(8, 5), labels=range(5))
    for template in (se.LogLoss(5), se.MulticlassEvaluator(5, score_type="logit", ignore_label=-100)):
        assert compute_metrics(template)((logits, labels))["log_loss"] == pytest.approx(expected)
    with pytest.raises(se.InputError, match="probabilities already"):
        compute_metrics(se.LogLoss(5))((probabilities, labels))


def language_model(kind=transformers.GPT2LMHeadModel, **settings):
    torch.manual_seed(0)
    return kind(transformers.GPT2Config(n_embd=16, n_layer=1, n_head=1, n_positions=16, **settings))


def test_a_causal_language_model_needs_its_shift_set_and_a_tagger_does_not(tmp_path):
    rows = [{"input_ids": row, "labels": row} for row in torch.arange(48).reshape(4, 12) % 8]
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True)

    def evaluate(model, **settings):
        metrics = compute_metrics(se.MulticlassEvaluator(8, score_type="logit"), "log_loss", **settings)
        return transformers.Trainer(model, arguments, eval_dataset=rows, compute_metrics=metrics).evaluate()

    with pytest.raises(se.InputError, match="shift=True"):
        evaluate(language_model(vocab_size=8))
    assert evaluate(language_model(vocab_size=8), shift=False)["eval_log_loss"] > 0
    logged = evaluate(language_model(transformers.GPT2ForTokenClassification, vocab_size=8, num_labels=8))
    assert logged["eval_log_loss"] == pytest.approx(logged["eval_loss"], rel=1e-5)


@pytest.mark.parametrize("by_batch", [False, True])
def test_a_language_models_perplexity_is_the_trainers(tmp_path, by_batch):
    model = language_model(vocab_size=3000, initializer_range=0.5)
    tokens = np.random.default_rng(0).integers(3000, size=96).tolist()
    # The Trainer averages its batches, and may count a row's first label, which nothing predicts.
    rows = [tokens[at : at + 16] for at in range(0, 96, 16)]
    rows = [{"input_ids": row, "labels": [-100, *row[1:12], *[-100] * 4]} for row in rows]
    template = se.MulticlassEvaluator(model.config.vocab_size, score_type="logit", ignore_label=-100)
    arguments = transformers.TrainingArguments(
        tmp_path, use_cpu=True, per_device_eval_batch_size=2, batch_eval_metrics=by_batch, disable_tqdm=True
    )
    metrics = compute_metrics(template, ["count", "log_loss"], shift=True)
    logged = transformers.Trainer(model, arguments, eval_dataset=rows, compute_metrics=metrics).evaluate()
    assert logged["eval_count"] == 6 * 11
    assert 10 < math.exp(logged["eval_log_loss"]) == pytest.approx(math.exp(logged["eval_loss"]), rel=1e-4)


def test_metrics_that_lightning_does_not_log_still_start_each_epoch_afresh():
    class ByHand(Module):
        def validation_step(self, batch):
            self.val_metrics.update(batch[1], batch[0][:, 0])

        def on_validation_epoch_end(self):
            counts.append(self.val_metrics.synced().compute()["count"])

    counts = []
    fit(module := ByHand())
    for _ in range(2):
        module.trainer.validate(module, verbose=False)
    assert counts == [20, 101, 101, 101, 101]


class Shared(Module):
    """A model that wrongly uses one `Metrics` for training and validation."""

    def __init__(self):
        super().__init__()
        self.val_metrics = self.train_metrics

    def validation_step(self, batch):
        self.val_metrics.update(batch[1], batch[0][:, 0])


class TwoLoaders(Module):
    """A model that wrongly uses one `Metrics` for two dataloaders."""

    def val_dataloader(self):
        return [super().val_dataloader()] * 2

    def validation_step(self, batch, batch_idx, dataloader_idx):
        super().validation_step(batch)


class Forgetful(Module):
    """A model that logs its metrics but never updates them."""

    def validation_step(self, batch):
        self.log_dict(self.val_metrics)


class Squashed(Module):
    """A model that passes probabilities to a template that takes logits."""

    def validation_step(self, batch):
        super().validation_step((batch[0].sigmoid(), batch[1]))


@pytest.mark.parametrize(
    ("module", "warning"), [(Forgetful, "No rows were counted"), (Squashed, "Every logit lies in")]
)
def test_a_slip_that_is_not_certain_or_logs_only_nan_gets_a_warning(module, warning):
    assert any(warning in str(message) for message in training.result_and_warnings(lambda: fit(module()))[1])


@pytest.mark.parametrize(
    ("module", "cause"), [(Shared, "rows of training"), (TwoLoaders, "several dataloaders")]
)
def test_one_metrics_for_two_stages_or_two_loaders_is_refused(module, cause):
    with pytest.raises(se.InputError, match=f"{cause}.*\n.*clone"):
        fit(module())


def test_a_metrics_for_each_loader_gives_each_its_own_result():
    class OneEach(Module):
        def __init__(self):
            super().__init__()
            self.each = torch.nn.ModuleList(self.val_metrics.clone(f"{name}_") for name in "ab")

        def val_dataloader(self):
            return [super().val_dataloader(), self.train_dataloader()]

        def validation_step(self, batch, batch_idx, dataloader_idx):
            self.each[dataloader_idx].update(batch[1], batch[0][:, 0])
            self.log_dict(self.each[dataloader_idx], add_dataloader_idx=False)

    (epoch,) = fit(OneEach(), max_epochs=1)["epochs"]
    assert select_keys(epoch, "a_") == expected_values("a_")
    assert select_keys(epoch, "b_") == expected_values("b_", LABELS[:96], FEATURES[:96, 0])


def test_log_dict_with_its_defaults_logs_each_training_epoch():
    class Defaults(Module):
        def training_step(self, batch):
            self.train_metrics.update(batch[1], batch[0][:, 0] + self.current_epoch)
            self.log_dict(self.train_metrics)
            self.log("rows", self.train_metrics["count"])
            return 0 * self.unused

    for shift, epoch in enumerate(fit(Defaults())["epochs"]):
        assert select_keys(epoch, "train_") == expected_values(
            "train_", LABELS[:96], FEATURES[:96, 0] + shift
        )
        assert epoch["rows"] == 96


def update_and_log(module, labels, logits):
    module.metrics.update(labels, logits, **module.by)
    module.log_dict(module.metrics)


def log_the_call(module, labels, logits):
    module.log_dict(module.metrics(labels, logits, **module.by))


def log_one_value(module, labels, logits):
    module.log("auc", module.metrics(labels, logits)["roc_auc"])


def validate(loader, step=update_and_log, keys=KEYS, by=None, wrap=lambda module: module, **settings):
    """Validate a module whose `validation_step` calls `step`, and return what it logged."""

    class Validator(lightning.LightningModule):
        def validation_step(self, batch):
            step(self, batch[1], batch[0][:, 0])

    module = Validator()
    module.metrics = Metrics(se.Sliced(TEMPLATE) if by else TEMPLATE, keys)
    module.by = {"by": by} if by else {}
    return lightning.Trainer(**training.QUIET, **settings).validate(wrap(module), loader, verbose=False)[0]


def test_logging_what_the_call_returns_logs_the_epoch():
    assert validate(DataLoader(training.DATA, 4), log_the_call) == expected_values()


def test_a_compiled_module_logs_the_epoch_too():
    compiled = partial(torch.compile, backend="eager")
    assert validate(DataLoader(training.DATA, 51), log_the_call, wrap=compiled) == expected_values()
    with pytest.raises(se.InputError, match="one batch's value"):
        validate(DataLoader(training.DATA, 51), log_one_value, wrap=compiled)


@pytest.mark.parametrize(
    "step",
    [
        log_one_value,
        lambda module, *batch: module.log_dict({**module.metrics(*batch)}),
    ],
)
def test_a_mean_of_the_batches_values_is_refused(step):
    with pytest.raises(se.InputError, match="one batch's value"):
        validate(DataLoader(training.DATA, 4), step)


def test_a_batchs_values_can_be_logged_for_the_step_and_used_as_tensors():
    def step(module, *batch):
        values = module.metrics(*batch)
        module.log("rows", values["count"], on_step=True, on_epoch=False)
        for same in (values, copy.deepcopy(values), pickle.loads(pickle.dumps(values))):
            counts.append(float(dict(same.items())["count"].clone() + 0))

    counts = []
    validate(DataLoader(training.DATA, 60), step)
    assert counts == [60] * 3 + [41] * 3


def shard(rank, ranks, batch_size, shuffle=False, **settings):
    """Return one rank's loader, as PyTorch's padding sampler makes it."""
    sampler = DistributedSampler(training.DATA, ranks, rank, shuffle)
    return DataLoader(training.DATA, batch_size, sampler=sampler, **settings)


@pytest.mark.filterwarnings("ignore:.*shuffling enabled")
@pytest.mark.parametrize("step", [update_and_log, log_the_call])
@pytest.mark.parametrize(("ranks", "batch_size", "shuffle"), [(2, 32, False), (2, 10, False), (4, 13, True)])
def test_the_row_that_pads_a_shard_is_left_out(step, ranks, batch_size, shuffle):
    order = [*DistributedSampler(training.DATA, 1, 0, shuffle)]
    for rank in range(ranks):
        logged = validate(shard(rank, ranks, batch_size, shuffle), step, by={"country": "DE"})
        assert logged == expected_values("", LABELS[order[rank::ranks]], FEATURES[order[rank::ranks], 0])


class Nested(lightning.LightningModule):
    """A model whose `Metrics` is not a direct child."""

    def __init__(self):
        super().__init__()
        self.heads = torch.nn.ModuleDict({"main": Metrics(TEMPLATE, KEYS)})

    def validation_step(self, batch):
        self.heads["main"].update(batch[1], batch[0][:, 0])
        self.log_dict(self.heads["main"])


def test_the_padding_is_left_out_in_a_copied_model_with_nested_metrics():
    # Each process gets such a copy under ddp_spawn. No hook tells its Metrics about the model.
    module = copy.deepcopy(Nested())
    (logged,) = lightning.Trainer(**training.QUIET).validate(module, shard(1, 2, 16), verbose=False)
    assert logged == expected_values("", LABELS[1::2], FEATURES[1::2, 0])


def only_positives(module, labels, logits):
    update_and_log(module, labels[labels == 1], logits[labels == 1])


@pytest.mark.parametrize(
    ("step", "settings"),
    [(only_positives, {}), (update_and_log, {"collate_fn": lambda rows: default_collate(rows[::-1])})],
)
def test_padding_that_cannot_be_told_apart_is_refused_on_every_rank(step, settings):
    for rank in range(2):
        with pytest.raises(se.InputError, match="EvalSampler"):
            validate(shard(rank, 2, 16, **settings), step)
    # One rank needs no padding, and a run that stops early does not reach it.
    assert validate(shard(0, 1, 16, **settings), step)["count"] in (101, LABELS.sum())
    assert validate(shard(1, 2, 16, **settings), step, limit_val_batches=2)["count"] in (
        32,
        LABELS[1:64:2].sum(),
    )


def test_a_key_that_the_rows_leave_undefined_is_nan_and_a_model_that_flags_nothing_gets_0():
    keys = ["roc_auc", "recall", "mcc", "precision", "country/Germany/log_loss", "country/Germany/precision"]
    negatives = DataLoader([row for row in training.DATA if row[1] == 0], 32)
    logged = validate(negatives, keys=keys, by={"country": "DE"})
    assert [key for key in keys if not math.isnan(logged[key])] == ["precision"]
    silent = DataLoader([(x - 99, y) for x, y in training.DATA], 32)
    keys = ["mcc", "precision", "fdr", "neg_fdr", "country/DE/precision"]
    assert [*validate(silent, keys=keys, by={"country": "DE"}).values()] == [0, 0, 1, -1, 0]


@pytest.mark.parametrize("key", ["g=0/roc_auc", "h/0/roc_auc", "g/0/auroc"])
def test_a_misspelt_key_of_a_slice_is_refused(key):
    with pytest.raises(se.InputError, match="reports no"):
        Metrics(se.Sliced(TEMPLATE), key)([0, 1], [0.0, 1.0], by={"g": 0})
