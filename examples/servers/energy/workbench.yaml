name: energy
description: Power systems with PyPSA and HiGHS. Build a network, then solve its power flow, dispatch or capacity expansion.
dependencies: [pypsa>=1.4, highspy>=1.10, matplotlib>=3.9]
# PyPSA imports polars, whose threads rule out sharing it between sessions. Most of its import time is these.
preload: [pandas, matplotlib.pyplot, scipy.sparse.linalg, xarray, dask.array, geopandas, networkx, seaborn, plotly.express]
tools: [energy_tools/]
skills: [skills/]

peer_registry:
  chemistry: ${CHEMISTRY_URL:-http://127.0.0.1:8020}
  gis: ${GIS_URL:-http://127.0.0.1:8021}
