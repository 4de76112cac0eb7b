"""Public prediction files, against the values that come with them."""

import json

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.checks import assert_close

CIFAR = "airplane automobile bird cat deer dog frog horse ship truck"
CENSUS = "nannyml_employment_ma.csv.gz --label employed --score predicted_probability"
TAXI = "numenta_nyc_taxi.csv --label label --score anomaly_score"
TWO_CLASS = "two_class_example.csv --label truth --pos-label Class1 --score Class1"
ASAH = "asah.csv --label outcome --pos-label Poor --score-type raw --score"
KNOWN = {
    TWO_CLASS: {"roc_auc": 0.939313857389967, "brier_score": 0.10561859, "log_loss": 0.328309649885},
    f"{TWO_CLASS} --weight weight": {"roc_auc": 0.932440522293},
    "hpc_cv.csv --label obs --score L M F VF": {"log_loss": 0.802136750916, "roc_auc_macro": 0.869263627712},
    f"{ASAH} wfns": {"roc_auc": 0.823678861788618},
    f"{ASAH} ndka": {"roc_auc": 0.611957994579946},
    f"cifar10.csv.gz --label label --score {CIFAR}": {
        "accuracy": 0.9294,
        "log_loss": 0.249171242745,
        "f1_macro": 0.929490540746,
        "roc_auc_macro": 0.996449133333,
        "average_precision_macro": 0.977666519943,
    },
    "imdb.csv.gz --label label --pos-label Positive --score Positive": {
        "roc_auc": 0.9580490752,
        "average_precision": 0.954901312477,
        "log_loss": 0.306149663113,
    },
    "imagenet_resnet101.csv.gz --label true_label --prediction pred_label": {
        "accuracy": 0.77374,
        "f1_macro": 0.771165737006,
        "mcc": 0.773523161939,
    },
    CENSUS: {"roc_auc": 0.904035097880, "average_precision": 0.884078921792, "log_loss": 0.379135618655},
    TAXI: {"roc_auc": 0.562163741321},
}


@pytest.fixture
def evaluate(run, real_data):
    def evaluate(command):
        name, *options = command.split()
        return json.loads(run("evaluate", (real_data / name).resolve(), *options, "--exact", "--json").stdout)

    return evaluate


@pytest.mark.parametrize("command", KNOWN)
def test_each_table_gives_its_known_values(evaluate, command):
    assert_close(evaluate(command)["metrics"], KNOWN[command], 1e-8 if command == TWO_CLASS else 1e-11)


def test_the_census_by_year(evaluate):
    found = {
        entry["value"]: entry["metrics"]["roc_auc"] for entry in evaluate(f"{CENSUS} --by year")["slices"]
    }
    assert found == pytest.approx(
        {2015: 0.903360969060, 2016: 0.902026439437, 2017: 0.905075626303, 2018: 0.905704492429}, abs=1e-11
    )


def test_the_taxis_by_day(evaluate, real_data):
    rows = pd.read_csv(real_data / "numenta_nyc_taxi.csv")
    expected = {
        day: roc_auc_score(group.label, group.anomaly_score) if group.label.nunique() == 2 else None
        for day, group in rows.groupby(rows.timestamp.str[:10])
    }
    windows = evaluate(f"{TAXI} --time timestamp --window 1d")["windows"]
    assert {entry["start"][:10]: entry["metrics"]["roc_auc"] for entry in windows} == pytest.approx(expected)
