sources:
  - path: data/
    domain: energy
    files:
      ieee14.nc: >-
        The IEEE 14-bus test case, a standard benchmark for AC power flow, as a PyPSA network. Open it with
        load_network. Converted from PYPOWER.
      buses.csv: Buses of the synthetic German grid, at six cities, with longitude, latitude and voltage.
      lines.csv: Transmission lines of the synthetic German grid, with impedance in ohms and capacity in MVA.
      generators.csv: Power plants of the synthetic German grid, with capacity in MW and costs. The numbers are made up.
      loads.csv: Peak electricity demand at each bus of the synthetic German grid, in MW.
      profiles.csv: One day of hourly demand, wind and solar, as fractions of the peak, for the synthetic German grid.

libraries:
  - name: pypsa
    description: The whole toolbox, for links, stores, transformers, unit commitment and emission limits
  - name: networkx
    description: Graph algorithms, on network.graph()
