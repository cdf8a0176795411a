# /// script
# dependencies = ["rdkit>=2024.9"]
# ///
"""Write data/ from the compound lists that ship with RDKit: `uv run make_data.py [FOLDER]`."""

import csv
import sys
from pathlib import Path

from rdkit import RDConfig


def read(*path: str) -> list[list[str]]:
    return [line.split() for line in Path(*path).read_text(encoding="utf-8").splitlines() if line.strip()]


def write(path: Path, rows: list) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "data"
    nci = read(RDConfig.RDDataDir, "NCI", "first_5K.smi")[:1000]
    write(folder / "nci_compounds.csv", [("nsc", "smiles"), *((number, smiles) for smiles, number in nci)])
    cdk2 = read(RDConfig.RDContribDir, "Fastcluster", "cdk2.smi")
    write(folder / "cdk2_inhibitors.csv", [("zinc_id", "smiles"), *cdk2])
