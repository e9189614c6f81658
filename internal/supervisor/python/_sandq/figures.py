"""Catching a cell's matplotlib figures as PNG, without importing matplotlib before the cell does."""
from __future__ import annotations

import importlib
import io
import sys
from types import ModuleType
from typing import Any, Callable

BACKEND = "sandq_figures"


class Gallery:
    def __init__(self, keep: Callable[[bytes], None]) -> None:
        self._keep = keep
        sys.meta_path.insert(0, self)
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].switch_backend(self._backend())

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        """An import hook that finds nothing: it chooses the backend just before pyplot loads."""
        if name == "matplotlib.pyplot":
            sys.modules["matplotlib"].rcParams["backend"] = self._backend()

    def capture(self, *args: object, **kwargs: object) -> None:
        """Saves and closes the open figures. It is also what pyplot.show() does."""
        pyplot: Any = sys.modules.get("matplotlib.pyplot")
        for number in pyplot.get_fignums() if hasattr(pyplot, "get_fignums") else ():
            self.save(pyplot.figure(number))

    def save(self, figure: Any) -> bool:
        """Saves and closes it, if it is a figure."""
        if not isinstance(figure, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
            return False
        png = io.BytesIO()
        try:
            figure.savefig(png, format="png", bbox_inches="tight")
        finally:
            self.discard(figure)
        self._keep(png.getvalue())
        return True

    def discard(self, figure: Any = "all") -> None:
        if close := getattr(sys.modules.get("matplotlib.pyplot"), "close", None):
            close(figure)

    def _backend(self) -> str:
        canvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg
        backend = sys.modules[BACKEND] = ModuleType(BACKEND)
        vars(backend).update(FigureCanvas=canvas, show=self.capture)
        return "module://" + BACKEND
