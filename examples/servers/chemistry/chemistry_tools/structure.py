"""What a molecule is made of."""

from rdkit import Chem
from rdkit.Chem import Descriptors, rdMolDescriptors

from ._smiles import read

# RDKit calls the rings of caffeine and coumarin aromatic, so their carbonyl groups are matched by element.
_GROUPS = {
    name: Chem.MolFromSmarts(smarts)
    for name, smarts in {
        "alcohol": "[OX2H][CX4]",
        "phenol": "[OX2H]c",
        "ether": "[OX2;!a]([#6;!$(C=[O,S,N])])[#6;!$(C=[O,S,N])]",
        "aldehyde": "[$([CX3H1][#6]),$([CX3H2])]=O",
        "ketone": "[$([#6X3]([#6])[#6])]=O",
        "carboxylic_acid": "[CX3;$(C[#6]),H1](=O)[$([OX2H1]),$([OX1-])]",
        "ester": "[#6X3;$(*~[#6]),H1](=O)[#8X2;!$(O(C=O)C=O)][#6]",
        "thioester": "[CX3](=O)[SX2][#6]",
        "carbonate": "[OX2,OX1-][CX3](=O)[OX2,OX1-]",
        "acyl_halide": "[CX3](=O)[F,Cl,Br,I]",
        "anhydride": "O=[CX3][OX2][CX3]=O",
        "amide": "[#6X3;$(*~[#6]),H1](=O)[#7X3]",
        "carbamate": "[#7X3][#6X3](=O)[#8X2]",
        "urea": "[#7X3][#6X3](=O)[#7X3]",
        "primary_amine": "[NX3H2,NX4H3+;$(N[#6]);!$(NC=[O,S,N])]",
        "secondary_amine": "[NX3H1,NX4H2+;$(N([#6])[#6]);!$(NC=[O,S,N])]",
        "tertiary_amine": "[NX3H0+0,NX4H1+;$(N([#6])([#6])[#6]);!$(NC=[O,S,N])]",
        "quaternary_ammonium": "[NX4+;$(N([#6])([#6])([#6])[#6])]",
        "aromatic_nitrogen": "n",
        "nitrile": "[CX2]#[NX1]",
        "nitro": "[NX3+;$(N[#6])](=O)[O-]",
        "thiol": "[SX2H][#6]",
        "thioether": "[#6;!$(C=O)][SX2][#6;!$(C=O)]",
        "sulfoxide": "[SX3;$(S([#6])[#6])]~[OX1]",
        "sulfone": "[SX4;$(S([#6])[#6])](=O)=O",
        "sulfonamide": "[SX4](=O)(=O)[NX3]",
        "phosphate": "[PX4](~[OX1,OX2])(~[OX1,OX2])(~[OX1,OX2])~[OX1,OX2]",
        "halide": "[F,Cl,Br,I][#6;!$(C=O)]",
        "alkene": "[CX3]=[CX3]",
        "alkyne": "[CX2]#[CX2]",
        "benzene_ring": "c1ccccc1",
    }.items()
}


def parse_molecule(smiles: str) -> dict:
    """Check a SMILES string, and give its canonical form, formula and weight.

    Args:
        smiles: The molecule, such as "CC(=O)Oc1ccccc1C(=O)O".

    Returns:
        canonical_smiles, molecular_formula, molecular_weight (g/mol), exact_mass, inchi_key, formal_charge,
        num_heavy_atoms and num_rings. An invalid string raises ValueError.

    Produces: chemistry.molecule_parsed
    Affordances: validate a structure, molar mass, canonicalize, identify a compound
    """
    molecule = read(smiles)
    return {
        "canonical_smiles": Chem.MolToSmiles(molecule),
        "molecular_formula": rdMolDescriptors.CalcMolFormula(molecule, separateIsotopes=True),
        "molecular_weight": round(Descriptors.MolWt(molecule), 3),
        "exact_mass": round(Descriptors.ExactMolWt(molecule), 5),
        "inchi_key": Chem.MolToInchiKey(molecule),
        "formal_charge": Chem.GetFormalCharge(molecule),
        "num_heavy_atoms": molecule.GetNumHeavyAtoms(),
        "num_rings": rdMolDescriptors.CalcNumRings(molecule),
    }


def enumerate_functional_groups(smiles: str) -> dict:
    """Find the common functional groups in a molecule.

    Args:
        smiles: The molecule.

    Returns:
        For each group that is present, such as "ester": its count, and the atom indices of each match. Acids
        and amines count in their charged forms too. Rarer groups, such as azides and oximes, are not looked for.

    Requires: chemistry.molecule_parsed
    Produces: chemistry.groups_identified
    Affordances: substructures, moieties, reactive sites
    """
    molecule = read(smiles)
    found = {name: molecule.GetSubstructMatches(group, maxMatches=100_000) for name, group in _GROUPS.items()}
    return {name: {"count": len(hits), "atoms": [list(hit) for hit in hits]} for name, hits in found.items() if hits}
