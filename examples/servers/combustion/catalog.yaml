libraries:
  - name: cantera
    description: Chemical kinetics and transport, for ignition delay, reactors and flame speed. Imported as ct
  - name: gri30.yaml
    description: The GRI-Mech 3.0 mechanism for natural gas, with 53 species. Open it with ct.Solution("gri30.yaml")
