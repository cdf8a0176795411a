name: science
description: Chemistry, geospatial and power system tools behind one address. Start with search_science_tools.
upstreams:
  - name: chemistry
    url: ${CHEMISTRY_URL:-http://127.0.0.1:8020}
  - name: gis
    url: ${GIS_URL:-http://127.0.0.1:8021}
  - name: energy
    url: ${ENERGY_URL:-http://127.0.0.1:8022}

bridges:
  - from_state: energy.grid_exported
    to_state: gis.table_loaded
    description: Call energy_send with data_ref set to the exported table's variable and to="gis". It becomes a variable there.
