"""Build the API reference from the docstrings: python docs/build_reference.py FOLDER"""

import sys
import warnings
from pathlib import Path

import pdoc

import keras_transformer as kt

# These hold options and methods that the public classes inherit.
BASES = ["layers.residual", "layers.stack", "fitting"]

if undocumented := [name for name in kt.__all__ if not getattr(kt, name).__doc__]:
    sys.exit(f"No docstring: {', '.join(undocumented)}")
vars(kt).update({name: getattr(kt, name) for name in kt.__all__})  # pdoc misses lazy names
warnings.filterwarnings("error", ".*does not resolve")
folder = Path(sys.argv[1])
pdoc.render.configure(docformat="google", show_source=False, search=False)
pdoc.pdoc(
    "keras_transformer", *(f"keras_transformer.{name}" for name in BASES), output_directory=folder
)
page = (folder / "keras_transformer.html").read_text("utf-8")
if missing := [name for name in kt.__all__ if f'id="{name}"' not in page]:
    sys.exit(f"Not in the reference: {', '.join(missing)}")
if "the method to override" not in page:
    sys.exit("The reference lacks the methods' docstrings.")
print(f"Wrote {folder / 'keras_transformer.html'}")
