"""Rich output: what a cell displayed, cut down to what a reply can carry."""

from __future__ import annotations

import base64
import importlib
import io
import os
import sys
from typing import Any

IMAGE_TYPES = {"image/png": "png", "image/jpeg": "jpg"}
MARKUP_TYPES = ("text/html", "image/svg+xml", "text/markdown", "text/latex")

# Base64 characters of all images in one reply, which leaves room for its text under 1 MiB.
IMAGE_BUDGET = 700_000
MAX_IMAGES = 20
MAX_SIDE_PIXELS = 2000
MARKUP_BUDGET = 2**20
MAX_DISPLAYS = 100
MAX_SAVED_IMAGES = 200


class Displays:
    """One cell's displays. An image that does not fit or is not `shown` is saved whole among the outputs."""

    def __init__(self, folder: str, cell_number: int, shown: bool = True) -> None:
        self._shown = shown
        self._seen: set[int] = set()
        self._discarded = 0
        self._folder = folder
        self._cell_number = cell_number
        self._items: list[dict[str, Any]] = []
        self._images: list[dict[str, Any]] = []
        self._markup_left = MARKUP_BUDGET
        self._saved: list[str] = []
        self._dropped = 0

    def add(self, bundle: dict[str, Any], text: str = "") -> None:
        """Keep a bundle's richest form. `text` is what stands for it in stdout."""
        metadata = {"text": text} if 0 < len(text) <= 10_000 else {}
        for mime_type in IMAGE_TYPES:
            if data := bundle.get(mime_type):
                encoded = base64.b64encode(data).decode() if isinstance(data, bytes) else "".join(data.split())
                return self._add_image({"mime_type": mime_type, "data": encoded, "metadata": metadata})
        for mime_type in MARKUP_TYPES if self._shown else ():
            data = bundle.get(mime_type)
            if isinstance(data, str) and len(data) <= self._markup_left and len(self._items) < MAX_DISPLAYS:
                self._markup_left -= len(data)
                return self._items.append({"mime_type": mime_type, "data": data, "metadata": metadata})

    def add_open_figures(self) -> None:
        """Show and close pyplot's figures, also when the cell chose a backend that shows nothing."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None or not (numbers := pyplot.get_fignums()):
            return
        try:
            for figure in map(pyplot.figure, numbers):
                if figure.axes or figure.images or figure.texts or figure.lines:
                    png = io.BytesIO()
                    figure.savefig(png, format="png", bbox_inches="tight")
                    self.add({"image/png": png.getvalue()})
        finally:
            pyplot.close("all")

    def discard_open_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            self._discarded = len(pyplot.get_fignums())
            pyplot.close("all")

    def finish(self, hurry: bool = False) -> tuple[list[dict[str, Any]], str]:
        """The displays, and a note on the images that were scaled down or left out. `hurry` scales none."""
        budget = IMAGE_BUDGET
        for index, image in enumerate(sorted(self._images, key=lambda image: len(image["data"]))):
            share = budget // (len(self._images) - index)
            if len(image["data"]) > share or _png_side(image["data"]) > MAX_SIDE_PIXELS:
                self._save(image)
                if hurry or not _shrink(image, share):
                    self._items.remove(image)
                    continue
            budget -= len(image["data"])
        note = ""
        if self._saved:
            names = self._saved[0] if len(self._saved) == 1 else f"{self._saved[0]} to {self._saved[-1]}"
            note = f"Some figures were scaled down or left out; the originals are saved as {names}."
            note = note if self._shown else f"Figures are saved as {names}."
        if self._discarded:
            note += f" Open figures ({self._discarded}) were closed without being drawn."
        if self._dropped:
            note += f" {self._dropped} figures could not be kept."
        return self._items, note.strip()

    def _add_image(self, image: dict[str, Any]) -> None:
        # A figure that was passed to `display()` comes again as an open figure.
        if hash(image["data"]) in self._seen:
            return
        self._seen.add(hash(image["data"]))
        if self._shown and len(self._images) < MAX_IMAGES:
            self._images.append(image)
            self._items.append(image)
        else:
            self._save(image)

    def _save(self, image: dict[str, Any]) -> None:
        name = f"figure-{self._cell_number}-{len(self._saved) + 1}.{IMAGE_TYPES[image['mime_type']]}"
        try:
            if len(self._saved) >= MAX_SAVED_IMAGES:
                raise OSError("too many figures")
            with open(os.path.join(self._folder, name), "wb") as file:
                file.write(base64.b64decode(image["data"]))
            self._saved.append(name)
        except (OSError, ValueError):
            self._dropped += 1


def close_if_shown(value: object, bundle: dict[str, Any]) -> None:
    """Keep a figure that was a cell's value from being drawn again as an open one. A layout engine would move it."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and isinstance(value, pyplot.Figure) and any(kind in bundle for kind in IMAGE_TYPES):
        pyplot.close(value)


def _png_side(encoded: str) -> int:
    if not encoded.startswith("iVBORw0KGg") or len(encoded) < 32:
        return 0
    header = base64.b64decode(encoded[:32])
    return max(int.from_bytes(header[16:20], "big"), int.from_bytes(header[20:24], "big"))


def _shrink(image: dict[str, Any], limit: int) -> bool:
    """Scale an image, in place, to at most `limit` characters. Needs Pillow, which matplotlib brings."""
    try:
        picture = importlib.import_module("PIL.Image").open(io.BytesIO(base64.b64decode(image["data"])))
        side = min(max(picture.size), MAX_SIDE_PIXELS)
        while side >= 32:
            picture.thumbnail((side, side))
            smaller = io.BytesIO()
            picture.save(smaller, format="png" if image["mime_type"] == "image/png" else "jpeg")
            encoded = base64.b64encode(smaller.getvalue()).decode()
            if len(encoded) <= limit:
                image["data"] = encoded
                return True
            side = int(side * min(0.85, (limit / len(encoded)) ** 0.5))
    except Exception:  # No Pillow, or bytes that it cannot read: the saved original stands in.
        pass
    return False
