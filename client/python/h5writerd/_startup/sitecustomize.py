"""Has each Python process under `python -m h5writerd` protect h5py, as soon as it imports that.

Python runs this before the program. It imports neither h5py nor numpy, since a program may set
their environment variables first. It may also be run by another Python, which lacks h5writerd.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False  # typing takes long to import
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_SETTINGS = os.environ.get("H5WRITERD_PROTECT")


def _protect() -> None:
    import json

    settings = json.loads(_SETTINGS or "")
    is_ours = sys.prefix == settings["prefix"]
    home = os.path.dirname(os.path.dirname(_FOLDER))
    borrows = is_ours and importlib.util.find_spec("h5writerd") is None
    if borrows:  # it was found through the working folder
        sys.path.append(home)
    try:
        from h5writerd._h5py import hooks, opening
    except ImportError as error:
        if is_ours:
            raise
        print(f"h5writerd: h5py is not protected in {sys.executable}: {error}", file=sys.stderr)
        return
    finally:
        if borrows:
            sys.path.remove(home)
    access = opening.Access.of(None, settings["cafile"], settings["timeout"])
    hooks.protect(settings["every"], settings["remote"], access)


class _Finder:
    """Finds h5py as the other finders do, and protects it once it has been loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "h5py":
            return None
        others = [each for each in sys.meta_path if not isinstance(each, _Finder)]
        specs = (
            each.find_spec(name, path, target) for each in others if hasattr(each, "find_spec")
        )
        spec: Any = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _protect()


def _run_hidden_sitecustomize() -> None:
    """Runs the module that Python would have run, had this one not come first."""
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]
    if _SETTINGS and "h5py" in sys.modules:
        _protect()
    elif _SETTINGS:
        sys.meta_path.insert(0, _Finder())
    _run_hidden_sitecustomize()
