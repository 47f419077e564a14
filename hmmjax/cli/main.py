"""The entry point: process-wide settings, and errors as one line."""

import atexit
import gc
import hashlib
import os
import platform
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import platformdirs

from hmmjax.cli import bayes, continuous, forecasting, histograms, nonparametric, studies  # noqa: F401  (commands)
from hmmjax.cli.commands import app
from hmmjax.cli.output import printable
from hmmjax.errors import InputError


def _use_compilation_cache() -> None:
    """Compiled programs are trusted code for one kind of processor, so the folder is private and named for it."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or os.environ.get("HMMJAX_NO_CACHE"):
        return
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else [platform.processor()]
    features = next((line for line in lines if line.startswith(("flags", "Features"))), lines[0])
    processor = hashlib.sha256(f"{platform.machine()} {features}".encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("hmmjax") / f"jaxlib-{version('jaxlib')}-{processor}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return  # A read-only home costs only time.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _start_and_end_quickly() -> None:
    """These settings hold for the whole process, so the library cannot make them."""
    # Importing and tracing make many objects and little garbage, and at the end nothing needs collecting.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    sys.setswitchinterval(2e-4)  # A thread back from compiled code would wait 5 ms for the interpreter.


def run(arguments: list[str]) -> None:
    """Run one command, and exit with 2 on bad input."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {printable(str(message))}", file=sys.stderr)
        try:
            app(arguments, prog_name="hmmjax")
        except InputError as error:
            print(f"Error: {printable(str(error))}", file=sys.stderr)
            sys.exit(2)


def main() -> None:
    _use_compilation_cache()
    _start_and_end_quickly()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    run(sys.argv[1:])
