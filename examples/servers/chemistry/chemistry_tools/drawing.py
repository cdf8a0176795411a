"""Pictures of molecules."""

import io

from PIL import Image
from rdkit import Chem
from rdkit.Chem.Draw import rdMolDraw2D

from ._smiles import read_all

_PANEL_PIXELS = (300, 240)


def draw_molecules(
    smiles_list: list, legends: list | None = None, highlight: str | None = None, columns: int = 4
) -> Image.Image:
    """Draw 2D structures in a grid.

    Args:
        smiles_list: One molecule, or up to 100.
        legends: A caption for each.
        highlight: A SMARTS pattern whose atoms are coloured.
        columns: Molecules in a row.

    Returns:
        An image. It is shown if it is the cell's last expression; image.save(agora_output("name.png")) keeps it.

    Requires: chemistry.molecule_parsed
    Produces: chemistry.molecules_drawn
    Affordances: picture, depict, visualize, skeletal formula
    """
    entries, invalid = read_all([smiles_list] if isinstance(smiles_list, str) else smiles_list, limit=100)
    if invalid:
        raise ValueError(invalid[0]["error"])
    if not entries or columns < 1:
        raise ValueError("Give at least one molecule and one column.")
    molecules = [entry.molecule for entry in entries]
    legends = [legends] if isinstance(legends, str) else legends
    captions = [""] * len(molecules) if legends is None else [str(legend) for legend in legends]
    if len(captions) != len(molecules):
        raise ValueError(f"Give one legend for each molecule: {len(molecules)}, not {len(captions)}.")
    marked = None
    if highlight:
        if (pattern := Chem.MolFromSmarts(highlight)) is None:
            raise ValueError(f"highlight {highlight!r} is not a valid SMARTS pattern.")
        marked = [sorted({atom for hit in each.GetSubstructMatches(pattern) for atom in hit}) for each in molecules]
    columns = min(columns, len(molecules))
    rows, (width, height) = -(-len(molecules) // columns), _PANEL_PIXELS
    canvas = rdMolDraw2D.MolDraw2DCairo(columns * width, rows * height, width, height)
    canvas.DrawMolecules(molecules, legends=captions, highlightAtoms=marked)
    canvas.FinishDrawing()
    return Image.open(io.BytesIO(canvas.GetDrawingText())).convert("RGB")
