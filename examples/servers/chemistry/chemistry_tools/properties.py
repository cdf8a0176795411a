"""Descriptors, and the drug-likeness rules that rest on them."""

import difflib
import math
import re

from rdkit import Chem
from rdkit.Chem import Descriptors

from ._smiles import read, read_all

_DESCRIPTORS = dict(Descriptors.descList)
_USUAL = [
    "MolWt",
    "MolLogP",
    "TPSA",
    "NumHDonors",
    "NumHAcceptors",
    "NumRotatableBonds",
    "NumAromaticRings",
    "HeavyAtomCount",
    "FractionCSP3",
    "qed",
]
_ALIASES = {
    "molecularweight": "MolWt",
    "mw": "MolWt",
    "logp": "MolLogP",
    "hbd": "NumHDonors",
    "hba": "NumHAcceptors",
    "rotatablebonds": "NumRotatableBonds",
}
_MEASURES = {**_DESCRIPTORS, "AtomCount": lambda molecule: molecule.GetNumAtoms(onlyExplicit=False)}
_NAMES = {name.lower().replace("_", ""): name for name in _DESCRIPTORS} | _ALIASES

# For each rule, the violations that it forgives and the range of each property. Lipinski counted OH and NH as donors
# and every N and O as an acceptor, which differs from NumHDonors and NumHAcceptors.
_RULES = {
    "lipinski": (1, {"MolWt": (0, 500), "MolLogP": (-math.inf, 5), "NHOHCount": (0, 5), "NOCount": (0, 10)}),
    "veber": (0, {"NumRotatableBonds": (0, 10), "TPSA": (0, 140)}),
    "ghose": (0, {"MolWt": (160, 480), "MolLogP": (-0.4, 5.6), "MolMR": (40, 130), "AtomCount": (20, 70)}),
}


def compute_descriptors(smiles: str, descriptors: list | None = None) -> dict:
    """Compute a molecule's physicochemical descriptors.

    Args:
        smiles: The molecule.
        descriptors: Any names from RDKit's Descriptors module. Default: MolWt, MolLogP, TPSA, NumHDonors,
            NumHAcceptors, NumRotatableBonds, NumAromaticRings, HeavyAtomCount, FractionCSP3 and qed.

    Returns:
        Each descriptor's value, under the name that was asked for.

    Requires: chemistry.molecule_parsed
    Produces: chemistry.descriptors_computed
    Affordances: lipophilicity, logP, polar surface area, hydrogen bond donors, QSAR features
    """
    molecule = read(smiles)
    names = [descriptors] if isinstance(descriptors, str) else _USUAL if descriptors is None else descriptors
    return {name: _DESCRIPTORS[_descriptor_name(name)](molecule) for name in names}


def filter_drug_candidates(smiles_list: list, rules: str = "lipinski") -> dict:
    """Screen molecules for drug-likeness.

    Args:
        smiles_list: Up to 1,000,000 molecules.
        rules: "lipinski" (one violation is allowed), "veber", "ghose", or several joined by commas.

    Returns:
        passed and failed, each a list of index, smiles, properties and violations; and invalid, the unreadable inputs.

    Requires: chemistry.descriptors_computed
    Produces: chemistry.candidates_filtered
    Affordances: rule of five, oral bioavailability, virtual screening
    """
    chosen = re.findall(r"\w+", str(rules).lower())
    if not chosen or not set(chosen) <= _RULES.keys():
        raise ValueError(f"rules is {rules!r}. Choose from {', '.join(_RULES)}, joined by commas.")
    entries, invalid = read_all(smiles_list, limit=1_000_000)
    result = {"passed": [], "failed": [], "invalid": invalid}
    for entry in entries:
        passes, findings = _judge(entry.molecule, chosen)
        result["passed" if passes else "failed"].append({"index": entry.position, "smiles": entry.smiles, **findings})
    return result


def _descriptor_name(name: str) -> str:
    if name in _DESCRIPTORS:
        return name
    key = str(name).lower().replace("_", "")
    if key not in _NAMES:
        nearest = [_NAMES[match] for match in difflib.get_close_matches(key, _NAMES)] or _USUAL
        raise ValueError(f"There is no descriptor {name!r}. Try {', '.join(dict.fromkeys(nearest))}.")
    return _NAMES[key]


def _judge(molecule: Chem.Mol, rules: list[str]) -> tuple[bool, dict]:
    passes, properties, violations = True, {}, []
    for rule in dict.fromkeys(rules):
        forgiven, ranges = _RULES[rule]
        broken = []
        for name, (low, high) in ranges.items():
            value = properties[name] = _MEASURES[name](molecule)
            if not low <= value <= high:
                broken.append(f"{rule}: {name} {value:g} " + (f"> {high}" if value > high else f"< {low}"))
        passes = passes and len(broken) <= forgiven
        violations += broken
    return passes, {"properties": properties, "violations": violations}
