"""Geometry on the WGS 84 ellipsoid, so that metres are metres in any coordinate system."""

import geopandas as gpd
import numpy as np
import pyproj
import shapely
from shapely.affinity import translate

ELLIPSOID = pyproj.Geod(ellps="WGS84")
DEGREES = "EPSG:4326"
_WORLD = shapely.box(-180, -90, 180, 90)


def check_layer(layer: object) -> None:
    if not isinstance(layer, gpd.GeoDataFrame):
        raise TypeError(f"Expected a layer from load_layer or layer_from_table, not a {type(layer).__name__}.")
    if layer.crs is None:
        raise ValueError("The layer has no coordinate system. Say which it is in, as in layer.set_crs('EPSG:4326').")


def chosen_crs(crs: str, place: gpd.GeoSeries) -> pyproj.CRS:
    """The system that `crs` names, where "utm" is the zone at the centre of `place`."""
    if str(crs).lower() != "utm":
        return pyproj.CRS.from_user_input(crs)
    if np.isnan(place.total_bounds).any():
        raise ValueError("The layer has no features, so it lies in no UTM zone.")
    return place.estimate_utm_crs()


def untangled(layer: gpd.GeoDataFrame) -> gpd.GeoSeries:
    """The geometry, with outlines that cross themselves resolved, and lines in degrees cut at the antimeridian."""
    shapes = layer.geometry.array.copy()
    broken = ~shapes.is_valid & layer.geom_type.isin(["Polygon", "MultiPolygon"]).to_numpy()
    shapes[broken] = shapes[broken].make_valid()
    if layer.crs.is_geographic:
        shapes = [_short_way(shape) for shape in shapes]
    return gpd.GeoSeries(shapes, index=layer.index, crs=layer.crs)


def densified(layer: gpd.GeoDataFrame) -> gpd.GeoSeries:
    """The geometry with a vertex every 10 km or so, so that straight edges can bend in another projection."""
    return untangled(layer).segmentize(0.1 if layer.crs.is_geographic else 10_000)


def in_degrees(layer: gpd.GeoDataFrame) -> gpd.GeoSeries:
    shapes = densified(layer).to_crs(DEGREES)
    if layer.crs.is_geographic:
        return shapes
    return gpd.GeoSeries([_mended(_short_way(shape)) for shape in shapes], index=shapes.index, crs=DEGREES)


def buffered(shape: shapely.Geometry | None, metres: float) -> shapely.Geometry | None:
    """Buffer each part in an azimuthal equidistant projection about its own centre. In and out in degrees."""
    if shape is None or shape.is_empty:
        return shape
    return shapely.union_all([_buffered_part(part, metres) for part in shapely.get_parts(shape)])


def _buffered_part(part: shapely.Geometry, metres: float) -> shapely.Geometry:
    centre = part.centroid

    def flatten(points: np.ndarray) -> np.ndarray:
        bearing, _, distance = ELLIPSOID.inv(*np.broadcast_arrays(centre.x, centre.y, *points.T))
        return np.column_stack([distance * np.sin(np.radians(bearing)), distance * np.cos(np.radians(bearing))])

    def restore(points: np.ndarray) -> np.ndarray:
        bearing, distance = np.degrees(np.arctan2(*points.T)), np.hypot(*points.T)
        return np.column_stack(ELLIPSOID.fwd(*np.broadcast_arrays(centre.x, centre.y, bearing, distance))[:2])

    flat = shapely.make_valid(shapely.transform(part, flatten)).buffer(metres, quad_segs=64)
    return flat if flat.is_empty else _mended(shapely.transform(flat.segmentize(10_000), restore))


def _short_way(shape: shapely.Geometry | None) -> shapely.Geometry | None:
    """A track that steps from 179° to -179° has crossed the antimeridian, and not gone round the world."""
    if shape is None or "LineString" not in shape.geom_type or not np.ptp(shape.bounds[::2]) > 180:
        return shape
    pieces = []
    for part in shapely.get_parts(shape):
        longitudes, latitudes = shapely.get_coordinates(part).T
        unwrapped = np.unwrap(longitudes, period=360)
        # One that only joins -180° to 180°, as the equator does, goes round.
        line = shapely.linestrings(unwrapped if np.ptp(unwrapped) else longitudes, latitudes)
        turns = range(int((line.bounds[0] + 180) // 360), int((line.bounds[2] + 180) // 360) + 1)
        pieces += [translate(line, -360 * turn).intersection(_WORLD) for turn in turns]
    return shapely.union_all(pieces)


def _mended(shape: shapely.Geometry | None) -> shapely.Geometry | None:
    """Cut polygons that cross the antimeridian or circle a pole, which degrees would turn inside out."""
    if shape is None or shape.geom_type not in ("Polygon", "MultiPolygon") or not np.ptp(shape.bounds[::2]) > 180:
        return shape
    parts = [
        _enclosed(part.exterior).difference(shapely.union_all([_enclosed(hole) for hole in part.interiors]))
        for part in shapely.get_parts(shape)
    ]
    return shapely.union_all(parts)


def _enclosed(ring: shapely.LinearRing) -> shapely.Geometry:
    longitudes, latitudes = shapely.get_coordinates(ring).T
    longitudes = np.unwrap(longitudes, period=360)
    outline = list(zip(longitudes, latitudes, strict=True))
    if abs(longitudes[-1] - longitudes[0]) > 180:
        pole = np.copysign(90, latitudes.mean())
        outline += [(longitudes[-1], pole), (longitudes[0], pole)]
    area = shapely.Polygon(outline).buffer(0)
    return shapely.union_all([translate(area, turn).intersection(_WORLD).buffer(0) for turn in (-360, 0, 360)])
