"""Reading SMILES strictly, with reasons that an agent can act on."""

from collections.abc import Iterable
from typing import NamedTuple

from rdkit import Chem, rdBase

MAX_SMILES_LENGTH = 10_000


class Entry(NamedTuple):
    position: int
    smiles: str
    molecule: Chem.Mol


def read(smiles: str) -> Chem.Mol:
    if not isinstance(smiles, str) or not smiles.strip():
        raise ValueError(f"Expected a SMILES string such as 'CCO', not {smiles!r:.80}.")
    if len(smiles) > MAX_SMILES_LENGTH:
        raise ValueError(f"A SMILES string can have {MAX_SMILES_LENGTH:,} characters; this has {len(smiles):,}.")
    options = Chem.SmilesParserParams()
    options.parseName = False  # Otherwise "C C" is methane, named "C".
    with rdBase.BlockLogs():
        # RDKit drops characters that are not ASCII from either end, and would read another molecule.
        if smiles.isascii() and (molecule := Chem.MolFromSmiles(smiles.strip(), options)) is not None:
            return molecule
        options.sanitize = False
        unchecked = Chem.MolFromSmiles(smiles.strip(), options)
        problems = [] if unchecked is None else Chem.DetectChemistryProblems(unchecked)
    reason = problems[0].Message() if problems else "Check its brackets, ring numbers and spaces; names are not read"
    raise ValueError(f"{smiles!r:.200} is not valid SMILES. {reason.strip()}.")


def read_all(smiles_list: Iterable[str], limit: int) -> tuple[list[Entry], list[dict]]:
    """The molecules that can be read, and a record of each that cannot."""
    if isinstance(smiles_list, str | dict) or hasattr(smiles_list, "columns"):
        raise TypeError("Pass a list or a column of SMILES strings, such as ['CCO'] or table['smiles'].")
    items = list(smiles_list)
    if len(items) > limit:
        raise ValueError(f"This tool takes {limit:,} molecules at a time, not {len(items):,}. Filter or split them.")
    entries, invalid = [], []
    for position, smiles in enumerate(items):
        try:
            entries.append(Entry(position, smiles, read(smiles)))
        except ValueError as error:
            invalid.append({"index": position, "smiles": smiles, "error": str(error)})
    return entries, invalid
