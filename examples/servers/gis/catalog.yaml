sources:
  - path: data/
    domain: gis
    files:
      countries.geojson: >-
        Borders of the world's countries as polygons, with continent and population. From Natural Earth at
        1:110 million, so coasts are coarse and small states are missing.
      cities.csv: >-
        Longitude and latitude of about 400 cities, with their country codes. They are the reference places of the
        IANA time zone database.
      jacksboro_elevation.tif: >-
        A digital elevation model of the Jacksboro Fault in Tennessee: a raster of terrain height in metres, with
        cells of 3 arc seconds. From Matplotlib's sample data.

libraries:
  - name: geopandas
    description: Overlays, dissolves, clipping, and reading or writing GeoPackage, GeoJSON and shapefiles
  - name: rasterio
    description: Reading, masking, merging and writing GeoTIFF and other rasters
