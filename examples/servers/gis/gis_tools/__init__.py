"""Geospatial tools. A layer is a GeoDataFrame with a coordinate system, and a raster is a file."""
