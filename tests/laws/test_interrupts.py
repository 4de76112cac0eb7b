"""The sixth law: an exception anywhere leaves each batch wholly in or out, and a read changes nothing."""

import gc
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import pytest
from hypothesis import settings

import streameval as se
from streameval.core.user_adapter import schema_of
from tests.interrupts import full_disk, handle, interrupt, lines_of
from tests.laws.subjects import SUBJECTS

pytestmark = [
    pytest.mark.usefixtures("tiny"),
    # An interrupt between opening something and its `with` or `try` leaves it to the garbage collector.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS),
]


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Hide the objects that exist already, as torch's do, from each call of `gc.collect`."""
    gc.freeze()
    yield
    gc.unfreeze()


def places_in(lines):
    """Each line's first and last visit, with an error. Only the `deep` profile tries them all."""
    visits = Counter(lines)
    places = sorted({(line, visit) for line, count in visits.items() for visit in (1, count)})
    if (examples := settings().max_examples) < 1000:
        # Whatever changed too early is still changed at the last lines, so those are always tried.
        last = [(line, visits[line]) for line in lines[-examples // 6 :]]
        places = last + random.Random(len(lines)).sample(places, min(examples // 3, len(places)))
    return [(*place, (KeyboardInterrupt, MemoryError)[at % 2]) for at, place in enumerate(places)]


def contents(accumulator):
    """As another thread sees them, which would hang on a lock left held."""
    reader = ThreadPoolExecutor(1)
    found = reader.submit(lambda: (repr(accumulator.compute()), accumulator.to_bytes())).result(60)
    reader.shutdown()
    return found


@cache
def contents_of_new(make):
    return contents(make())


def contents_after_a_read(accumulator, call):
    """A read folds the waiting rows, which changes the last digits of later sums."""
    contents(accumulator)
    call(accumulator)
    return contents(accumulator)


def assert_all_or_nothing(make, call):
    before, done = contents_of_new(make), make()
    lines = lines_of(lambda: call(done))
    after = contents(done)
    reached, after_a_read = 0, None
    for line, visit, error in places_in(lines):
        accumulator = make()
        reached += interrupt(lambda own=accumulator: call(own), line, visit, error)
        if (found := contents(accumulator)) == before:
            after_a_read = after_a_read or contents_after_a_read(make(), call)
            call(accumulator)
            assert contents(accumulator) == after_a_read, (line, visit)
        else:
            assert found == after, (line, visit)
    assert reached
    return before != after


def test_an_interrupted_write_counts_wholly_or_not_at_all(subject):
    other = subject.make()
    saved, writes = other.state_dict(), dict(subject.writes, reset=se.Accumulator.reset)
    if schema_of(other).merges and not isinstance(other, se.LabelJoiner):
        writes["merge"] = lambda accumulator: accumulator.merge(other)
    for name, write in writes.items():
        assert assert_all_or_nothing(subject.make, write), name
    assert assert_all_or_nothing(other.fresh, lambda empty: empty.load_state_dict(saved))
    assert other.state_dict() == saved


def test_a_read_changes_nothing_even_if_it_is_interrupted(subject):
    assert not assert_all_or_nothing(subject.make, lambda accumulator: accumulator.compute())
    assert not assert_all_or_nothing(subject.make, lambda accumulator: accumulator.copy())


def test_an_interrupted_save_leaves_the_old_file_or_the_new_one(subject, tmp_path):
    path, traced, before = tmp_path / "state", subject.make(), contents_of_new(subject.make)
    new = subject.make().to_bytes()
    path.write_bytes(b"old")
    for line, visit, error in places_in(lines_of(lambda: traced.save(path))):
        accumulator = subject.make()
        path.write_bytes(b"old")
        interrupt(lambda own=accumulator: own.save(path), line, visit, error)
        assert path.read_bytes() in (b"old", new), (line, visit)
        assert contents(accumulator) == before, (line, visit)
    gc.collect()
    path.write_bytes(b"old")
    accumulator = subject.make()
    with full_disk(room=0), pytest.raises(OSError, match="too large"):
        accumulator.save(path)
    assert (path.read_bytes(), contents(accumulator)) == (b"old", before)


def test_a_full_disk_refuses_a_write_whole_and_lets_a_read_pass(subject):
    for write in subject.writes.values():
        accumulator, expected = subject.make(), subject.make()
        with full_disk(room=0):
            try:
                write(accumulator)
            except OSError:
                write = None
            found = repr(accumulator.compute())
        if write:
            write(expected)
        assert found == repr(expected.compute())
        assert contents(accumulator) == contents(expected)


def test_a_signal_handler_may_save_at_any_line_of_a_write(subject, request):
    if subject is not SUBJECTS["adaptive"]:  # In a tight cluster, an earlier fold can move a value.
        request.getfixturevalue("ordinary_bins")

    def numbers(accumulator):
        """An earlier fold changes the last digits of sums."""
        return re.sub(r"\d+\.\d+(e\S\d+)?", lambda own: f"{float(own[0]):.6g}", repr(accumulator.compute()))

    def save():
        saved.append(numbers(se.from_bytes(accumulator.to_bytes())))

    before = numbers(subject.make())
    for write in subject.writes.values():
        lines, saved = lines_of(partial(write, done := subject.make())), []
        after = numbers(done)
        for line, visit, _ in places_in(lines):
            handle(partial(write, accumulator := subject.make()), line, visit, save)
            assert numbers(accumulator) == after, (line, visit)
        assert saved
        assert set(saved) <= {before, after}
