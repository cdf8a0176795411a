sources:
  - path: data/
    domain: chemistry
    files:
      nci_compounds.csv: >-
        A screening library of 1,000 compounds as SMILES, with NSC numbers. From the US National Cancer Institute's
        open database, as shipped with RDKit.
      cdk2_inhibitors.csv: >-
        Known inhibitors of the kinase CDK2 as SMILES, with ZINC ids, in several chemical series. As shipped with RDKit.

libraries:
  - name: rdkit
    description: The whole toolkit, for substructure search, reactions, scaffolds, 3D conformers and SDF files
