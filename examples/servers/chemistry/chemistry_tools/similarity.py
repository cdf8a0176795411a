"""Fingerprints, and the searches and clusters made from them."""

from collections.abc import Callable

import numpy as np
from rdkit import Chem, DataStructs
from rdkit.Chem import MACCSkeys
from rdkit.Chem import rdFingerprintGenerator as generators
from rdkit.ML.Cluster import Butina

from ._smiles import read, read_all

_MAX_BITS = 65_536


def compute_fingerprints(
    smiles_list: list, fingerprint_type: str = "morgan", radius: int = 2, n_bits: int = 2048
) -> dict:
    """Compute bit-vector fingerprints.

    Args:
        smiles_list: Up to 1,000,000 molecules.
        fingerprint_type: "morgan", "rdkit", "atom_pair", "torsion" or "maccs" (always 167 bits).
        radius: For Morgan fingerprints; 2 is like ECFP4.
        n_bits: The length, up to 65,536.

    Returns:
        fingerprints, a list of index, smiles, n_bits and on_bits; and invalid, the unreadable inputs.

    Requires: chemistry.molecule_parsed
    Produces: chemistry.fingerprints_computed
    Affordances: ECFP, MACCS keys, features for machine learning
    """
    fingerprint = _fingerprinter(fingerprint_type, radius, n_bits)
    entries, invalid = read_all(smiles_list, limit=1_000_000)
    records = []
    for entry in entries:
        bits = fingerprint(entry.molecule)
        records.append(
            {"index": entry.position, "smiles": entry.smiles, "n_bits": len(bits), "on_bits": list(bits.GetOnBits())}
        )
    return {"fingerprints": records, "invalid": invalid}


def find_similar_molecules(
    query_smiles: str,
    candidate_smiles_list: list,
    threshold: float = 0.7,
    fingerprint_type: str = "morgan",
    radius: int = 2,
    n_bits: int = 2048,
) -> dict:
    """Rank candidates by their Tanimoto similarity to a query molecule.

    Args:
        query_smiles: The molecule to compare with.
        candidate_smiles_list: Up to 1,000,000 molecules.
        threshold: The lowest similarity to keep, from 0 to 1. With Morgan fingerprints, analogues often score 0.4.
        fingerprint_type: As for compute_fingerprints.
        radius: For Morgan fingerprints.
        n_bits: The fingerprints' length.

    Returns:
        matches, a list of index, smiles and similarity with the closest first; and invalid, the unreadable inputs.

    Requires: chemistry.fingerprints_computed
    Produces: chemistry.similarity_computed
    Affordances: analogues, nearest neighbours, look-alike compounds
    """
    _check_fraction("threshold", threshold)
    fingerprint = _fingerprinter(fingerprint_type, radius, n_bits)
    query = fingerprint(read(query_smiles))
    entries, invalid = read_all(candidate_smiles_list, limit=1_000_000)
    scores = DataStructs.BulkTanimotoSimilarity(query, [fingerprint(entry.molecule) for entry in entries])
    matches = [
        {"index": entry.position, "smiles": entry.smiles, "similarity": score}
        for entry, score in zip(entries, scores, strict=True)
        if score >= threshold
    ]
    return {"matches": sorted(matches, key=lambda match: -match["similarity"]), "invalid": invalid}


def cluster_molecules(
    smiles_list: list, cutoff: float = 0.5, fingerprint_type: str = "morgan", radius: int = 2, n_bits: int = 2048
) -> dict:
    """Group similar molecules with the Butina algorithm.

    Args:
        smiles_list: Up to 10,000 molecules.
        cutoff: The largest Tanimoto distance (1 - similarity) from a cluster's centroid. Higher gives fewer clusters.
        fingerprint_type: As for compute_fingerprints.
        radius: For Morgan fingerprints.
        n_bits: The fingerprints' length.

    Returns:
        clusters, a list of centroid, size, members and indices with the largest first; and invalid.

    Requires: chemistry.fingerprints_computed
    Produces: chemistry.molecules_clustered
    Affordances: chemical series, diversity, pick representatives
    """
    _check_fraction("cutoff", cutoff)
    fingerprint = _fingerprinter(fingerprint_type, radius, n_bits)
    entries, invalid = read_all(smiles_list, limit=10_000)
    bits = [fingerprint(entry.molecule) for entry in entries]
    distances = np.empty((len(bits), len(bits)))
    for row, one in enumerate(bits):
        distances[row] = DataStructs.BulkTanimotoSimilarity(one, bits, returnDistance=True)
    groups = Butina.ClusterData(distances, len(bits), cutoff, isDistData=True) if bits else []
    clusters = [
        {
            "centroid": entries[group[0]].smiles,
            "size": len(group),
            "members": [entries[member].smiles for member in group],
            "indices": [entries[member].position for member in group],
        }
        for group in sorted(groups, key=len, reverse=True)
    ]
    return {"clusters": clusters, "invalid": invalid}


def _fingerprinter(kind: str, radius: int, n_bits: int) -> Callable[[Chem.Mol], DataStructs.ExplicitBitVect]:
    if not (0 <= radius <= 20 and 1 <= n_bits <= _MAX_BITS):
        raise ValueError(f"radius must be from 0 to 20, and n_bits from 1 to {_MAX_BITS:,}.")
    size = int(n_bits)
    match str(kind).lower():
        case "morgan":
            return generators.GetMorganGenerator(radius=int(radius), fpSize=size).GetFingerprint
        case "rdkit":
            return generators.GetRDKitFPGenerator(fpSize=size).GetFingerprint
        case "atom_pair":
            return generators.GetAtomPairGenerator(fpSize=size).GetFingerprint
        case "torsion":
            return generators.GetTopologicalTorsionGenerator(fpSize=size).GetFingerprint
        case "maccs":
            return MACCSkeys.GenMACCSKeys
    raise ValueError(f"fingerprint_type is {kind!r}. Choose morgan, rdkit, atom_pair, torsion or maccs.")


def _check_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}.")
