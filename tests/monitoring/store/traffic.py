"""Rows with ids, and what scikit-learn makes of them."""

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from sklearn.metrics import log_loss, roc_auc_score

from tests.statistics.findings.worlds import rows_of

DAY, START = 86_400, 1_735_689_600  # 2025-01-01


def traffic(count=3000, days=6, seed=0, first=0):
    random = np.random.default_rng(seed)
    labels, scores = rows_of(random, count)
    times = START + np.sort(random.integers(first * DAY, (first + days) * DAY, count))
    return pd.DataFrame(
        {
            "id": [f"{seed}-{row}" for row in range(count)],
            "y": labels * 1,
            "p": scores,
            "ts": times,
            "lts": times + random.integers(0, DAY, count),
            "g": random.choice(["a", "b", "7"], count),
        }
    )


def predict(monitor, rows):
    return monitor.add_predictions(rows.id, rows.p, time=rows.ts, by={"g": rows.g})


def label(monitor, rows):
    return monitor.add_labels(rows.id, rows.y, time=rows.lts)


def with_chargebacks(monitor, rows, now):
    predict(monitor, rows)
    label(monitor, rows[(rows.y == 1) & (rows.lts < now)])
    monitor.settle()
    return monitor


def assert_holds(monitor, rows, provisional=True):
    """Assert that the monitor holds each of these rows once, and no other."""
    result = monitor.between(None, None, provisional).compute()
    for report, part in [
        (result.overall, rows),
        *((result["g", name], part) for name, part in rows.groupby("g")),
    ]:
        expected = len(part), roc_auc_score(part.y, part.p), log_loss(part.y, part.p)
        assert (report["count"], report["roc_auc"], report["log_loss"]) == pytest.approx(expected, abs=1e-9)
    days = {
        start.timestamp(): result.overall["count"] for start, _, result in monitor.windowed("1d").history()
    }
    assert not provisional or days == rows.groupby(rows.ts // DAY * DAY).size().to_dict()


def location_of(monitor):
    """Return the path or URL by which another process would open a monitor."""
    _, (location,) = monitor.__reduce__()
    return location


def query(monitor, sql):
    """Return the rows of a query as a frame, through a connection that is not the monitor's."""
    url = location_of(monitor).replace("postgresql:", "postgresql+psycopg:")
    engine = sa.create_engine(url if "://" in url else f"sqlite:///{url}", poolclass=sa.NullPool)
    with engine.begin() as connection:
        result = connection.exec_driver_sql(sql)
        return pd.DataFrame(result.all(), columns=[*result.keys()]) if result.returns_rows else None
