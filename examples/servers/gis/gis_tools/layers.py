"""Getting vector data in, and changing its coordinate system."""

import io
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ._globe import DEGREES, check_layer, chosen_crs

_COORDINATE_COLUMNS = [("longitude", "latitude"), ("lon", "lat"), ("long", "lat"), ("lng", "lat"), ("x", "y")]


def load_layer(path: str | Path, crs: str | None = None) -> gpd.GeoDataFrame:
    """Read a GeoJSON, GeoPackage or shapefile, or a CSV file with coordinates.

    Args:
        path: Such as a catalog hit's storage_uri, or an uploaded file's name.
        crs: The coordinate system of a file that states none. A CSV file defaults to longitude and latitude.

    Produces: gis.layer_loaded
    Affordances: open vector data, borders, boundaries
    """
    if not Path(path).exists():
        raise FileNotFoundError(f"There is no file {str(path)!r}. Find data with search_data, or upload it.")
    if Path(path).suffix.lower() in (".csv", ".tsv"):
        return layer_from_table(_read_table(Path(path)), crs=crs or DEGREES)
    layer = gpd.read_file(path)
    if crs and getattr(layer, "crs", crs) is None:
        layer = layer.set_crs(crs)
    check_layer(layer)
    return layer


def layer_from_table(
    table: pd.DataFrame, x: str | None = None, y: str | None = None, crs: str = "EPSG:4326"
) -> gpd.GeoDataFrame:
    """Make a layer from a table, such as one that another server sent.

    Args:
        table: A data frame or list of dicts, with a "geometry" column of WKT or with coordinate columns.
        x: The longitude or easting column. Default: longitude, lon, long, lng or x.
        y: The latitude or northing column. Default: latitude, lat or y.
        crs: The system that the coordinates are in.

    Requires: gis.table_loaded
    Produces: gis.layer_loaded
    Affordances: points from coordinates, WKT
    """
    if getattr(table, "crs", None) is not None and x is None:
        return table.copy()
    table = pd.DataFrame(table)
    columns = {str(column).strip().lower(): column for column in table.columns}
    if x is None and y is None and (text := columns.get("geometry", columns.get("wkt"))) is not None:
        cells = [None if pd.isna(cell) else cell for cell in table.pop(text)]
        shapes = [shapely.from_wkt(cell) if isinstance(cell, str) else cell for cell in cells]
    else:
        if x is None and y is None:
            pairs = ((columns[a], columns[b]) for a, b in _COORDINATE_COLUMNS if a in columns and b in columns)
            x, y = next(pairs, (None, None))
        if x not in table or y not in table:
            raise ValueError(f"Name the coordinate columns with x and y. The table has {list(table.columns)[:30]}.")
        points = np.column_stack([_coordinates(table[x]), _coordinates(table[y])])
        shapes = np.where(np.isnan(points).any(axis=1), None, shapely.points(points))
    layer = gpd.GeoDataFrame(table, geometry=list(shapes), crs=crs)
    if layer.crs.is_geographic and (np.abs(shapely.get_coordinates(layer.geometry)) > (360, 90)).any():
        raise ValueError("These are not longitudes and latitudes. Check the order of x and y, or give their crs.")
    return layer


def reproject(layer: gpd.GeoDataFrame, crs: str) -> gpd.GeoDataFrame:
    """Transform a layer to another coordinate system.

    Args:
        layer: The layer.
        crs: Such as "EPSG:3857", a PROJ string, or "utm" for the UTM zone at the layer's centre.

    Requires: gis.layer_loaded
    Produces: gis.layer_reprojected
    Affordances: projection, convert coordinates, datum
    """
    check_layer(layer)
    result = layer.to_crs(chosen_crs(crs, layer.geometry))
    if not np.isfinite(shapely.get_coordinates(result.geometry)).all():
        raise ValueError(
            f"Part of the layer lies outside what {crs} can show. Clip it first, or choose another system."
        )
    return result


def _read_table(path: Path) -> pd.DataFrame:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = path.read_text("cp1252", errors="replace")  # As Excel saves it.
    separator = max(",;\t|", key=text.partition("\n")[0].count)
    # Only an empty cell is missing: NA is Namibia.
    return pd.read_csv(io.StringIO(text), sep=separator, keep_default_na=False, na_values="")


def _coordinates(column: pd.Series) -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(column):
        text = column.astype("string").str.strip().str.replace(",", ".")
        text = text.mask(text.str.upper().isin(["", "NA", "N/A", "NAN", "NULL"]))
        numbers = pd.to_numeric(text, errors="coerce")
        if len(unread := column[(numbers.isna() & text.notna()).to_numpy()]):
            raise ValueError(f"{column.name!r} holds {unread.iloc[0]!r:.80}. Coordinates must be decimal numbers.")
        column = numbers
    return column.to_numpy(dtype=float, na_value=np.nan)
