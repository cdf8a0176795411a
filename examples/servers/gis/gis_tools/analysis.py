"""Distances, areas, buffers and joins."""

import geopandas as gpd
import numpy as np
import shapely

from ._globe import DEGREES, ELLIPSOID, buffered, check_layer, densified, in_degrees, untangled

_EQUAL_AREA = "+proj=cea +ellps=WGS84 +over"
_MAX_BUFFER_M = 5_000_000


def geodesic_distance(lon1: float, lat1: float, lon2: float, lat2: float) -> float:
    """The shortest distance between two places on the WGS 84 ellipsoid, in metres. Longitude comes first.

    Args:
        lon1: Degrees east.
        lat1: Degrees north.
        lon2: Degrees east.
        lat2: Degrees north.

    Affordances: how far apart, great circle, as the crow flies
    """
    if not (abs(lat1) <= 90 and abs(lat2) <= 90 and abs(lon1) <= 360 and abs(lon2) <= 360):
        raise ValueError("Latitudes run from -90 to 90 and longitudes from -360 to 360. Longitude comes first.")
    return float(ELLIPSOID.inv(lon1, lat1, lon2, lat2)[2])


def measure_layer(layer: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Add each feature's true area and length, whatever the layer's coordinate system.

    Args:
        layer: A polygon's edges are straight in its system, so one across the antimeridian runs from 179 to 181.

    Returns:
        A copy with area_km2, and length_km: a line's shortest route through its vertices, or a polygon's outline.

    Requires: gis.layer_loaded
    Produces: gis.layer_measured
    Affordances: how big, size of a country, perimeter, route length
    """
    check_layer(layer)
    areas = in_degrees(layer).to_crs(_EQUAL_AREA).area
    outlines = np.where(areas > 0, densified(layer).to_crs(DEGREES).array, layer.geometry.to_crs(DEGREES).array)
    lengths = [_length(shape) for shape in outlines]
    return layer.assign(area_km2=areas.to_numpy() / 1e6, length_km=np.array(lengths) / 1e3)


def buffer_layer(layer: gpd.GeoDataFrame, distance_m: float) -> gpd.GeoDataFrame:
    """Grow each feature by a distance on the ground, whatever the layer's coordinate system.

    Args:
        layer: The layer. Distances are exact around points, and within 0.5% for parts up to 2,000 km across.
        distance_m: Metres, up to 5,000,000. A negative distance shrinks polygons.

    Requires: gis.layer_loaded
    Produces: gis.layer_buffered
    Affordances: within a radius, catchment, corridor, proximity zone
    """
    check_layer(layer)
    if not abs(distance_m) <= _MAX_BUFFER_M:
        raise ValueError(f"distance_m can be up to {_MAX_BUFFER_M:,} metres, not {distance_m}.")
    shapes = gpd.GeoSeries([buffered(shape, distance_m) for shape in in_degrees(layer)], crs=DEGREES)
    result = layer.copy()
    result[layer.geometry.name] = shapes.to_crs(layer.crs).array
    return result


def spatial_join(
    left: gpd.GeoDataFrame, right: gpd.GeoDataFrame, predicate: str = "intersects", how: str = "inner"
) -> gpd.GeoDataFrame:
    """Give each feature of one layer the columns of the features that it meets in another.

    Args:
        left: The layer whose geometry is kept. A feature with several matches is repeated.
        right: It can be in another coordinate system. Column names that both have get _left and _right.
        predicate: How left must relate to right: "intersects", "within", "contains", "touches" or "crosses".
        how: "inner" drops features with no match, and "left" keeps them.

    Requires: gis.layer_loaded
    Produces: gis.layers_joined
    Affordances: point in polygon, which country, count points in areas
    """
    check_layer(left)
    check_layer(right)
    if how not in ("inner", "left"):
        raise ValueError(f"how is {how!r}. Choose 'inner' or 'left'.")
    # An earlier join leaves this column, and GeoPandas refuses to make it twice.
    left, right = (layer.drop(columns="index_right", errors="ignore") for layer in (left, right))
    # Degrees can hold any layer, where a local projection would tear a worldwide one.
    prepare = untangled if left.crs == right.crs else in_degrees
    left_ready, right_ready = (layer.set_geometry(prepare(layer).array) for layer in (left, right))
    joined = left_ready.assign(_row=range(len(left))).sjoin(right_ready, how=how, predicate=predicate)
    return joined.set_geometry(left.geometry.array[joined.pop("_row").to_numpy()], crs=left.crs)


def _length(shape: shapely.Geometry | None) -> float:
    if shape is None:
        return np.nan
    if hasattr(shape, "geoms"):
        return sum(map(_length, shape.geoms))
    if isinstance(shape, shapely.Polygon):
        return sum(map(_length, shapely.get_rings(shape)))
    return 0.0 if shape.length == 0 else ELLIPSOID.line_length(*shapely.get_coordinates(shape).T)
