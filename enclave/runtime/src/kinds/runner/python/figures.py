"""Keeps matplotlib's figures as PNG images. It is loaded when the code imports pyplot."""

from __future__ import annotations

import io
from typing import Any
from weakref import WeakSet


class Figures:
    def __init__(self, pyplot: Any, images: list[bytes]) -> None:
        self.pyplot, self.images = pyplot, images
        self.saved: WeakSet[Any] = WeakSet()
        self.latest: Any = None
        self.save = pyplot.Figure.savefig

        def savefig(figure: Any, *arguments: Any, **options: Any) -> Any:
            self.saved.add(figure)
            return self.save(figure, *arguments, **options)

        def savefig_current(*arguments: Any, **options: Any) -> Any:
            """A figure that was shown is closed, and pyplot would save an empty one in its place."""
            figure = pyplot.gcf() if pyplot.get_fignums() or self.latest is None else self.latest
            return figure.savefig(*arguments, **options)

        def show(*_: Any, **__: Any) -> None:
            self.keep_open(saved_too=True)

        pyplot.Figure.savefig, pyplot.savefig, pyplot.show = savefig, savefig_current, show
        pyplot.Figure.show = lambda figure, *_, **__: self.keep(figure)

    def keep(self, figure: Any) -> None:
        self.pyplot.close(figure)
        self.latest, image = figure, io.BytesIO()
        self.save(figure, image, format="png", bbox_inches="tight")
        self.images.append(image.getvalue())

    def keep_open(self, saved_too: bool) -> None:
        for figure in map(self.pyplot.figure, self.pyplot.get_fignums()):
            if figure.get_children()[1:] and (saved_too or figure not in self.saved):
                self.keep(figure)
            self.pyplot.close(figure)
