"""What is imported and compiled before the first answer."""

import subprocess
import sys
from collections import Counter

import numpy as np

import hmmjax as hj


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


def test_help_imports_no_numerical_library():
    packages = imported_by("-m", "hmmjax", "--help")
    assert "typer" in packages
    assert not packages & {"jax", "jaxlib", "numpy", "pandas"}


def test_the_fitting_code_imports_little_and_changes_no_setting():
    script = (
        "import os, jax; settings = lambda: (dict(os.environ), dict(jax.config.values)); before = settings();"
        "from hmmjax import HMM, Normal, fit; assert settings() == before"
    )
    packages = imported_by("-c", script)
    assert "hmmjax" in packages
    assert not packages & {"pandas", "scipy", "pydantic", "numpyro"}


def test_fifty_lengths_compile_at_most_six_programs_for_each_function(compilations):
    y = np.random.default_rng(0).poisson(np.resize([1.0] * 5 + [6.0] * 5, 10_000))
    for length in np.geomspace(100, 10_000, 50).round().astype(int):
        assert hj.fit(hj.HMM(hj.Poisson(), 2), y[:length], starts=1).converged
    counts = Counter(event["fun_name"] for event in compilations)
    assert 1 <= counts["jit(_process_queue)"] <= max(counts.values()) <= 6, counts
