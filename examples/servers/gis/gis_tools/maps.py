"""Drawing maps."""

from pathlib import Path

import geopandas as gpd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import rasterio
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rasterio.plot import plotting_extent
from rasterio.vrt import WarpedVRT

from ._globe import check_layer

_MAX_RASTER_PIXELS = 1500
_MAX_LABELS = 200


def draw_map(
    layer: gpd.GeoDataFrame,
    column: str | None = None,
    labels: str | None = None,
    background: gpd.GeoDataFrame | str | Path | None = None,
    title: str = "",
) -> Figure:
    """Draw a layer in its own coordinate system. The map appears in the reply.

    Args:
        layer: Points, lines and polygons. The map is fitted to them.
        column: The column that sets the colours. Features with no value are dark grey.
        labels: The column to write beside points and inside polygons, for up to 200.
        background: Another layer, such as countries, or a raster's path.
        title: A heading.

    Returns:
        The figure. figure.savefig(agora_output("map.png")) keeps it.

    Requires: gis.layer_loaded
    Produces: gis.map_drawn
    Affordances: plot, choropleth, visualize
    """
    check_layer(layer)
    for name in (column, labels):
        if name is not None and name not in layer:
            raise ValueError(f"The layer has no column {name!r}. It has {list(layer.columns)[:30]}.")
    layer = layer[~(layer.geometry.isna() | layer.geometry.is_empty)]
    if layer.empty:
        raise ValueError("The layer has no features to draw.")
    if not isinstance(background, str | Path | None):
        check_layer(background)
    figure, axes = plt.subplots(figsize=(8, 7), layout="constrained")
    if isinstance(background, gpd.GeoDataFrame):
        shapes = background.geometry.to_crs(layer.crs)
        # A local projection puts the far side of the world at infinity.
        shapes = shapes[np.isfinite(shapes.bounds).all(axis=1).to_numpy()]
        shapes.plot(ax=axes, color="#eeeee8", edgecolor="#aaaaaa", linewidth=0.6)
    elif background is not None:
        _draw_raster(axes, background, layer)
    _draw_features(axes, layer, column, see_through=isinstance(background, str | Path))
    if labels:
        for _, feature in layer[~layer.geom_type.str.contains("Line")].head(_MAX_LABELS).iterrows():
            anchor = feature[layer.geometry.name].representative_point().coords[0][:2]
            axes.annotate(str(feature[labels]), anchor, xytext=(5, 5), textcoords="offset points", parse_math=False)
    west, south, east, north = layer.total_bounds
    margin = 0.15 * max(east - west, north - south) or (0.5 if layer.crs.is_geographic else 50_000)
    pole = 90 if layer.crs.is_geographic else np.inf
    axes.set(xlim=(west - margin, east + margin), ylim=(max(south - margin, -pole), min(north + margin, pole)))
    axes.set_title(title, parse_math=False)
    return figure


def _draw_features(axes: Axes, layer: gpd.GeoDataFrame, column: str | None, see_through: bool) -> None:
    style = {"ax": axes, "alpha": 0.6 if see_through else 1.0, "zorder": 2}
    if layer.geom_type.str.contains("Line").any():
        style["linewidth"] = 3
    known = layer[column].notna() if column else pd.Series(False, layer.index)
    if known.any():
        numeric = pd.api.types.is_float_dtype(layer[column]) or pd.api.types.is_integer_dtype(layer[column])
        legend = {"label": column, "shrink": 0.7} if numeric else {"title": column}
        layer[known].plot(column=column, legend=True, legend_kwds=legend, **style)
    if not known.all():
        layer[~known].plot(color="#333333" if column else "tab:blue", **style)


def _draw_raster(axes: Axes, path: str | Path, layer: gpd.GeoDataFrame) -> None:
    with rasterio.open(path) as raster, WarpedVRT(raster, crs=layer.crs.to_wkt()) as warped:
        step = -(-max(warped.shape) // _MAX_RASTER_PIXELS)
        cells = warped.read(1, masked=True, out_shape=tuple(max(1, side // step) for side in warped.shape))
        axes.imshow(cells, extent=plotting_extent(warped), cmap="gist_earth")
