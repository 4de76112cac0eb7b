import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("extra", "package"),
    [("torch", "torch"), ("dask", "dask"), ("spark", "pyspark"), ("prometheus", "prometheus_client")],
)
def test_a_missing_extra_says_what_to_install(extra, package):
    code = f"import sys; sys.modules[{package!r}] = None; import streameval.integrations.{extra}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in result.stderr


def test_a_report_without_its_extra_says_what_to_install(tmp_path):
    code = "import sys; sys.modules['jinja2'] = None; from streameval.cli import main; main()"
    arguments = ["evaluate", "-", "--label", "y", "--score", "p", "--html", tmp_path / "page"]
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], input="y,p\n0,0.5\n", capture_output=True, text=True
    )
    assert (result.returncode, 'pip install ".[html]"' in result.stderr) == (2, True)


def test_scipy_is_imported_on_first_use():
    code = (
        "import sys, streameval as se; batch = [0, 1] * 50, [0.2, 0.4, 0.6, 0.7] * 25; "
        "se.BinaryEvaluator().step(*batch); print('scipy' in sys.modules); "
        "se.Resampled(se.BinaryEvaluator()).step(*batch); print('scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]
