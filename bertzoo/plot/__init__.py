"""Pictures. Each function returns a matplotlib `Figure`, and needs the extra `plot`."""

from importlib.util import find_spec

if not find_spec("matplotlib"):
    raise ImportError("Pictures need matplotlib. Install bertzoo with the extra [plot].")

from bertzoo.plot.curves import history
from bertzoo.plot.maps import alignment, attention, confusion, similarity

__all__ = ["alignment", "attention", "confusion", "history", "similarity"]
