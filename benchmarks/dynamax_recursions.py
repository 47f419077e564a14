"""dynamax's array-level recursions, loaded without its model classes, which need TensorFlow Probability."""

import importlib.util
from pathlib import Path

_path = Path(importlib.util.find_spec("dynamax").origin).parent / "hidden_markov_model" / "inference.py"
_spec = importlib.util.spec_from_file_location("dynamax_inference", _path)
recursions = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(recursions)
