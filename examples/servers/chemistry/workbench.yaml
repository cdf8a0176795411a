name: chemistry
description: Cheminformatics with RDKit. Parse, describe, filter, compare, cluster and draw molecules given as SMILES.
dependencies: [rdkit>=2024.9, pandas>=2.2, matplotlib>=3.9]
preload: [pandas, matplotlib.pyplot]
tools: [chemistry_tools/]
skills: [skills/]

peer_registry:
  gis: ${GIS_URL:-http://127.0.0.1:8021}
  energy: ${ENERGY_URL:-http://127.0.0.1:8022}
