name: energy
description: Power systems with PyPSA and HiGHS. Build a network, then solve its power flow, dispatch or capacity expansion.
dependencies: [pypsa>=1.4, highspy>=1.10, matplotlib>=3.9]
preload: [pandas, matplotlib.pyplot]
tools: [energy_tools/]
skills: [skills/]

peer_registry:
  chemistry: ${CHEMISTRY_URL:-http://127.0.0.1:8020}
  gis: ${GIS_URL:-http://127.0.0.1:8021}
