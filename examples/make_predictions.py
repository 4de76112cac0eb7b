"""Writes breast_cancer_predictions.csv: two logistic regressions' out-of-fold predictions.

The data is Breast Cancer Wisconsin (Diagnostic), by W. H. Wolberg, W. N. Street and O. L. Mangasarian,
from the UCI Machine Learning Repository, as scikit-learn bundles it. The diagnoses are theirs.
"""

import csv
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

data = load_breast_cancer()
malignant = data.target_names[data.target] == "malignant"
# The ten mean measurements only, which leaves the model some mistakes to report.
features = data.data[:, :10]
model = make_pipeline(StandardScaler(), LogisticRegression())
folds = StratifiedKFold(5, shuffle=True, random_state=0)
probability = cross_val_predict(model, features, malignant, cv=folds, method="predict_proba")[:, 1]
# To compare with: the radius and the texture alone.
simpler = cross_val_predict(model, features[:, :2], malignant, cv=folds, method="predict_proba")[:, 1]

with Path(__file__).with_name("breast_cancer_predictions.csv").open("w", newline="") as file:
    rows = zip(
        range(1, len(features) + 1),
        data.target_names[data.target],
        *([f"{p:.10g}" for p in own] for own in (probability, simpler, features[:, 0])),
        strict=True,
    )
    header = "case", "diagnosis", "probability", "simpler", "radius"
    csv.writer(file, lineterminator="\n").writerows([header, *rows])
