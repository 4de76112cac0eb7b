"""The monitor is held to plain dictionaries of rows, through any sequence of calls."""

import json
import math
import warnings
from collections import defaultdict
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import streameval as se
from streameval._tuning import TUNING
from tests.monitoring.store.traffic import location_of, query

STEP = 4
IDS, SECONDS, EDGES = st.sampled_from("abcde"), st.integers(0, 11), st.sampled_from([0, 4, 8, 12])
SCORES, VERSIONS = st.sampled_from([0.2, 0.5, 0.9]), st.sampled_from(["v1", "v1", "v2"])
PREDICTIONS = st.lists(st.tuples(IDS, SECONDS, SCORES, st.sampled_from("xy")), min_size=1, max_size=5)
LABELS = st.lists(st.tuples(IDS, st.none() | st.integers(0, 16), st.integers(0, 1)), min_size=1, max_size=5)
SETTINGS = {
    "ttl": st.sampled_from([None, 0, 3]),
    "default_label": st.sampled_from([None, 0, 1]),
    "by": st.sampled_from([[], ["g"], ["g", "h"]]),
    "threshold": st.sampled_from([0.5, 0.7]),
}
ON_CONFLICT = st.sampled_from(["raise", "replace", "keep"])


def arguments(changes):
    changes = dict(changes)
    if "threshold" in changes:
        changes["template"] = se.BinaryEvaluator(threshold=changes.pop("threshold"))
    return changes


class Machine(RuleBasedStateMachine):
    def __init__(self, new_location):
        super().__init__()
        self.new_location, self.monitor, self.arrivals, self.deliveries = new_location, None, count(), []
        self.predictions = {}  # (version, id, time): (score, slices)
        self.labels = {}  # (id, time, label): arrival
        self.sources = {}  # name: rows, as (version, time, score, slices, label)
        self.folded = []  # The rows of compacted panes, in that form.
        self.compacted, self.had_ids, self.compacted_sources = set(), set(), {}

    @initialize(chosen=st.fixed_dictionaries(SETTINGS))
    def create(self, chosen):
        self.settings = chosen
        self.monitor = se.Monitor.create(self.new_location(), step=STEP, **arguments(chosen))

    def teardown(self):
        if self.monitor is not None:
            self.monitor.close()

    # What the rules say

    def label_of(self, key, time):
        ttl, default = self.settings["ttl"], self.settings["default_label"]
        deadline = math.inf if ttl is None else time // STEP * STEP + STEP + ttl
        ranked = [
            (-1 if when is None else when, label != default, arrival if when is None else 0, label)
            for (of_key, when, label), arrival in self.labels.items()
            if of_key == key and (when is None or when <= deadline)
        ]
        return max(ranked)[-1] if ranked else default

    def joined(self):
        """Return the row of each version and id."""
        return {
            (version, key): (version, time, score, slices, self.label_of(key, time))
            for (version, key, time), (score, slices) in sorted(self.predictions.items(), reverse=True)
        }

    def expected(self, version):
        sums = defaultdict(lambda: [0, 0, 0.0])
        added = [row for rows in self.sources.values() for row in rows]
        for of_version, time, score, slices, label in [*self.joined().values(), *added, *self.folded]:
            if of_version == version and label is not None:
                for group in [None, *((name, slices.get(name)) for name in self.settings["by"])]:
                    entry = sums[time // STEP, group]
                    entry[0] += 1
                    entry[1] += label and score >= self.settings["threshold"]
                    entry[2] -= math.log(score if label else 1 - score)
        return {key: pytest.approx(entry) for key, entry in sums.items()}

    def slices(self, value):
        return dict.fromkeys(self.settings["by"], value)

    # Calls

    @rule(rows=PREDICTIONS, version=VERSIONS, on_conflict=ON_CONFLICT)
    def predict(self, rows, version, on_conflict):
        self.deliveries.append((self.predict, (rows, version, "keep")))
        after, is_refused = dict(self.predictions), False
        for key, time, score, group in rows:
            closed = {pane for of_version, pane in self.compacted if of_version == version}
            if time // STEP not in closed | {pane for _, pane in self.had_ids}:
                old_score, old_slices = after.setdefault((version, key, time), (score, self.slices(group)))
                columns = self.slices(group).keys() & (
                    self.slices(group) if on_conflict == "replace" else old_slices
                )
                if old_score != score or any(old_slices.get(name) != group for name in columns):
                    is_refused |= on_conflict == "raise"
                    if on_conflict == "replace":
                        after[version, key, time] = score, self.slices(group)
        ids, times, scores, groups = map(list, zip(*rows, strict=True))
        named = {
            "time": times,
            "by": self.slices(groups),
            "model_version": version,
            "on_conflict": on_conflict,
        }
        if is_refused:
            with pytest.raises(se.InputError, match="on_conflict"):
                self.monitor.add_predictions(ids, scores, **named)
        else:
            counts = self.monitor.add_predictions(ids, scores, **named)
            assert sum(counts.values()) == len(rows)
            self.predictions = after

    @rule(rows=LABELS, on_conflict=st.sampled_from(["raise", "raise", "replace"]))
    def label(self, rows, on_conflict):
        self.deliveries.append((self.label, (rows, "raise")))
        ids, times, labels = map(list, zip(*rows, strict=True))
        self.monitor.add_labels(ids, labels, time=times, on_conflict=on_conflict)
        for key, time, label in rows:
            if on_conflict == "replace":
                self.labels.pop((key, time, 1 - label), None)
            self.labels.setdefault((key, time, label), next(self.arrivals))

    @rule(random=st.randoms(use_true_random=False))
    def deliver_again(self, random):
        if self.deliveries:
            deliver, given = random.choice(self.deliveries)
            deliver(*given)

    @rule(name=st.sampled_from(["s", "t"]), time=SECONDS, score=SCORES, replaces=st.booleans())
    def add_state(self, name, time, score, replaces):
        rows, time = [("v1", time // STEP * STEP, score, self.slices("x"), 1)], time // STEP * STEP
        by = {"by": self.slices("x")} if self.settings["by"] else {}
        (panes := self.monitor.template).update([1], [score], time=time, **by)
        earlier = self.sources.get(name) or self.compacted_sources.get(name)
        named = {"model_version": "v1", "on_conflict": "replace" if replaces else "raise"}
        if earlier not in (None, rows) and (not replaces or name in self.compacted_sources):
            with pytest.raises(se.InputError, match="on_conflict"):
                self.monitor.add(panes, name, **named)
        else:
            self.monitor.add(panes, name, **named)
            if name not in self.compacted_sources:
                self.sources[name] = rows

    @rule(name=st.sampled_from(["s", "t"]))
    def delete_source(self, name):
        if self.sources.pop(name, None):
            assert self.monitor.delete(source=name) == {"predictions": 1, "labels": 0}
        else:
            with pytest.raises(
                se.InputError, match="compacted" if name in self.compacted_sources else "no source"
            ):
                self.monitor.delete(source=name)

    @rule(key=IDS, version=st.none() | VERSIONS)
    def delete_id(self, key, version):
        if version not in (None, *self.monitor.model_versions):
            return
        predictions = [row for row in self.predictions if row[1] == key and version in (None, row[0])]
        labels = [row for row in self.labels if row[0] == key and version is None]
        counts = self.monitor.delete(ids=[key], model_version=version)
        assert counts == {"predictions": len(predictions), "labels": len(labels)}
        for rows, doomed in ((self.predictions, predictions), (self.labels, labels)):
            for row in doomed:
                del rows[row]

    @rule(start=EDGES)
    def delete_pane(self, start):
        self.monitor.delete(start=start, end=start + STEP)
        pane = start // STEP
        self.predictions = {row: values for row, values in self.predictions.items() if row[2] // STEP != pane}
        self.folded = [row for row in self.folded if row[1] // STEP != pane]
        self.compacted, self.had_ids = (
            {key for key in keys if key[1] != pane} for keys in (self.compacted, self.had_ids)
        )
        self.sources, self.compacted_sources = (
            {name: rows for name, rows in named.items() if rows[0][1] != start}
            for named in (self.sources, self.compacted_sources)
        )

    @rule(changes=st.fixed_dictionaries({}, optional=SETTINGS))
    def configure(self, changes):
        changed = {name for name, value in changes.items() if value != self.settings[name]}
        has_states = self.compacted or self.sources
        if (changed & {"by", "threshold"} and has_states) or (
            changed & {"ttl", "default_label"} and self.had_ids
        ):
            with pytest.raises(se.InputError, match="cannot apply to the panes from 1970-01-01"):
                self.monitor.configure(**arguments(changes))
        else:
            with se.Monitor(location_of(self.monitor)) as other:  # The open monitor must notice.
                other.configure(**arguments(changes))
            self.settings = self.settings | changes

    @rule(before=EDGES)
    def compact(self, before):
        self.monitor.compact(before)
        joined = {key: row for key, row in self.joined().items() if row[1] < before}
        with_ids = {(version, time // STEP) for version, _, time in self.predictions if time < before}
        self.had_ids |= with_ids
        self.compacted |= with_ids
        self.folded += joined.values()
        self.predictions = {row: values for row, values in self.predictions.items() if row[:2] not in joined}
        forgotten = {key for _, key in joined} - {key for _, key, _ in self.predictions}
        self.labels = {row: arrival for row, arrival in self.labels.items() if row[0] not in forgotten}
        for name in [name for name, rows in self.sources.items() if rows[0][1] < before]:
            self.compacted_sources[name] = rows = self.sources.pop(name)
            self.compacted.add(("v1", rows[0][1] // STEP))
            self.folded += rows

    @rule(until=st.none() | EDGES)
    def settle(self, until):
        self.monitor.settle(until)

    @rule(moves=st.sampled_from([False, False, True]))
    def restart(self, moves):
        location = self.new_location() if moves else location_of(self.monitor)
        if moves:
            self.monitor.copy(location)
        self.monitor.close()
        self.monitor = se.Monitor(location)

    # Checks

    @invariant()
    def results_are_those_of_the_rows(self):
        with se.Monitor(location_of(self.monitor)) as without_memory:
            for version in self.monitor.model_versions:
                for monitor in (self.monitor, without_memory):
                    assert results(monitor, version) == self.expected(version)
        assert {version for version, _, _ in self.predictions} <= {*self.monitor.model_versions}

    @invariant()
    def the_view_has_the_rows(self):
        rows = query(
            self.monitor,
            "SELECT model_version, id, time, score, slices, coalesce(label, '') FROM scored_rows",
        )
        found = [
            ((version, key), (version, time, score, json.loads(slices), int(label) if label else None))
            for version, key, time, score, slices, label in rows.itertuples(index=False)
        ]
        assert sorted(found) == sorted(self.joined().items())

    @invariant()
    def the_status_accounts_for_the_rows(self):
        predicted = {key for _, key, _ in self.predictions}
        for version in self.monitor.model_versions:
            status = self.monitor.status(model_version=version)
            rows = [*self.joined().values(), *self.folded, *(rows[0] for rows in self.sources.values())]
            counted = sum(status[name] for name in ("joined", "pending", "expired", "whole"))
            assert counted == sum(row[0] == version for row in rows)
            assert status["early"] + status["unmatched"] == sum(
                key not in predicted for key, _, _ in self.labels
            )


def results(monitor, version):
    found = {}
    for start, _, result in monitor.windowed(STEP, model_version=version).history():
        for group, report in {None: result.overall, **result}.items():
            if report["count"]:
                entry = [report["count"], report["tp"], report["count"] * report["log_loss"]]
                found[int(start.timestamp()) // STEP, group] = entry
    return found


def test_any_sequence_of_calls_gives_the_results_of_the_rows(new_location, monkeypatch):
    monkeypatch.setattr(TUNING, "min_rows_to_cache_pane", 1)
    options = settings(max_examples=max(settings().max_examples // 2, 3), stateful_step_count=30)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* rows came for panes that were compacted")
        run_state_machine_as_test(lambda: Machine(new_location), settings=options)
