name: gis
description: Geospatial analysis with GeoPandas, Shapely, pyproj and rasterio. Reproject, buffer, join, measure, summarise rasters and draw maps.
dependencies: [geopandas>=1.0, shapely>=2.0, pyproj>=3.6, rasterio>=1.4, matplotlib>=3.9]
tools: [gis_tools/]
skills: [skills/]

peer_registry:
  chemistry: ${CHEMISTRY_URL:-http://127.0.0.1:8020}
  energy: ${ENERGY_URL:-http://127.0.0.1:8022}
