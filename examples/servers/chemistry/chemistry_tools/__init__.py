"""Cheminformatics tools on RDKit. Molecules go in as SMILES, and results come out as plain data."""
