"""How often the release gate fails a release that is as good as the last, and one with a broken slice."""

from collections.abc import Iterator

from bench.measure import Row
from tests.evaluation.releases import passes_gate

RELEASES = 400
# What has changed, the requirement, and the least and the most that may fail.
CASES = [
    ("Unchanged", None, "delta_roc_auc>=-0.01", 0, 0.05),
    ("Unchanged, with no allowance", None, "delta_roc_auc>=0", 0, 0.07),  # 5% and the simulation's noise.
    ("One slice has turned to noise", {"gap_in_noisy": 0.0}, "delta_roc_auc>=-0.01", 0.95, 1),
    ("One slice's AUC fell from 0.86 to 0.74", {"gap_in_noisy": 0.9}, "delta_roc_auc>=-0.01", 0, 1),
]


def all_rows() -> Iterator[Row]:
    for name, change, requirement, least, most in CASES:
        failed = sum(not passes_gate(seed, requirement, change) for seed in range(RELEASES))
        figure, target = f"{failed} of {RELEASES} failed", f"{least:.0%} to {most:.0%}"
        yield Row(f"{name}: `{requirement}`", figure, target, least <= failed / RELEASES <= most)
