channels: [conda-forge]
dependencies:
  - python=3.12
  - cantera>=3.0
