"""Catching a cell's matplotlib figures as PNG, without importing matplotlib before the cell does."""
from __future__ import annotations

import binascii
import io
import sys
from types import ModuleType

BACKEND = "sandq_figures"
MOST_BYTES = 8 << 20


class Gallery:
    def __init__(self) -> None:
        self._images: list[str] = []
        sys.meta_path.insert(0, self)
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].switch_backend(self._backend())

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        """An import hook that finds nothing: it chooses the backend just before pyplot loads."""
        if name == "matplotlib.pyplot":
            sys.modules["matplotlib"].rcParams["backend"] = self._backend()

    def capture(self, *args: object, **kwargs: object) -> None:
        """Saves and closes the open figures. It is also what pyplot.show() does."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None:
            return
        for number in pyplot.get_fignums():
            png = io.BytesIO()
            try:
                pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
            finally:
                pyplot.close(number)
            image = binascii.b2a_base64(png.getvalue(), newline=False).decode()
            if sum(map(len, self._images), len(image)) > MOST_BYTES:
                print(f"figure {number} was left out: a job returns at most 8 MiB of them", file=sys.stderr)
            else:
                self._images.append(image)

    def take(self) -> list[str]:
        images, self._images = self._images, []
        return images

    def _backend(self) -> str:
        import importlib
        canvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg
        backend = sys.modules[BACKEND] = ModuleType(BACKEND)
        vars(backend).update(FigureCanvas=canvas, show=self.capture)
        return "module://" + BACKEND
