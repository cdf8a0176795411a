"""Gridded data."""

import math
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import rasterio.mask
import rasterio.shutil
import shapely
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

from ._globe import check_layer, chosen_crs, densified

_STATISTICS = {"min": np.min, "max": np.max, "mean": np.mean, "median": np.median, "std": np.std, "sum": np.sum}


def describe_raster(path: str | Path) -> dict:
    """Read a raster's size, coordinate system and extent.

    Args:
        path: A GeoTIFF or another file that GDAL reads.

    Returns:
        width, height, bands, dtype, nodata, crs, resolution and bounds (west, south, east, north).

    Produces: gis.raster_opened
    Affordances: GeoTIFF, elevation model, satellite image, metadata
    """
    with rasterio.open(path) as raster:
        return {
            "width": raster.width,
            "height": raster.height,
            "bands": raster.count,
            "dtype": raster.dtypes[0],
            "nodata": raster.nodata,
            "crs": raster.crs.to_string() if raster.crs else None,
            "resolution": list(raster.res),
            "bounds": list(raster.bounds),
        }


def reproject_raster(path: str | Path, crs: str, output: str | Path, resampling: str = "nearest") -> Path:
    """Warp a raster to another coordinate system, as a new GeoTIFF.

    Args:
        path: The raster.
        crs: Such as "EPSG:32616", or "utm" for the UTM zone at the raster's centre.
        output: The file to write, such as agora_output("warped.tif").
        resampling: "nearest" keeps the values, as classes need; "bilinear" or "cubic" suit heights.

    Requires: gis.raster_opened
    Produces: gis.raster_reprojected
    Affordances: warp, resample, projection
    """
    if resampling not in Resampling.__members__:
        raise ValueError(f"resampling is {resampling!r}. Choose from {', '.join(Resampling.__members__)}.")
    if Path(output).resolve() == Path(path).resolve():
        raise ValueError("output would overwrite the raster. Choose another name.")
    with rasterio.open(path) as raster:
        _check_georeferenced(raster)
        crs = chosen_crs(crs, gpd.GeoSeries([shapely.box(*raster.bounds)], crs=raster.crs)).to_wkt()
        # The corners that warping adds must not read as zeros.
        corners = {"dtype": "float64", "nodata": math.nan} if raster.nodata is None else {}
        with WarpedVRT(raster, crs=crs, resampling=Resampling[resampling], **corners) as warped:
            rasterio.shutil.copy(warped, output, driver="GTiff", compress="deflate")
    return Path(output)


def zonal_statistics(zones: gpd.GeoDataFrame, path: str | Path, band: int = 1) -> gpd.GeoDataFrame:
    """Summarise a raster's cells within each polygon.

    Args:
        zones: Polygons, in any coordinate system. A cell counts if its centre is inside and it has a value.
        path: The raster. Every cell has the same weight, and the band's scale and offset are applied.
        band: The band, from 1.

    Returns:
        A copy of zones with count, min, max, mean, median, std and sum. With no cells, count is 0 and the rest NaN.

    Requires: gis.layer_loaded, gis.raster_opened
    Produces: gis.zones_summarized
    Affordances: average elevation in an area, aggregate a raster by region
    """
    check_layer(zones)
    with rasterio.open(path) as raster:
        _check_georeferenced(raster)
        if band not in raster.indexes:
            raise ValueError(f"band is {band}, but the raster's bands are 1 to {raster.count}.")
        rows = [_summary(_cells(raster, band, shape)) for shape in densified(zones).to_crs(raster.crs)]
    return zones.assign(**{name: [row[name] for row in rows] for name in ("count", *_STATISTICS)})


def _check_georeferenced(raster: rasterio.DatasetReader) -> None:
    if raster.crs is None:
        raise ValueError(f"{raster.name} has no coordinate system, so it cannot be placed. Write one with rasterio.")


def _cells(raster: rasterio.DatasetReader, band: int, shape: shapely.Geometry | None) -> np.ndarray:
    extent = shapely.box(*raster.bounds)
    if shape is None or not np.isfinite(shape.bounds).all() or not shape.intersects(extent) or shape.touches(extent):
        return np.empty(0)
    cells, _ = rasterio.mask.mask(raster, [shape], crop=True, filled=False, indexes=band)
    values = cells.compressed().astype(float) * raster.scales[band - 1] + raster.offsets[band - 1]
    return values[~np.isnan(values)]


def _summary(values: np.ndarray) -> dict:
    return {"count": values.size} | {name: of(values) if values.size else math.nan for name, of in _STATISTICS.items()}
