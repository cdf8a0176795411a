import base64
import io

import pytest
from PIL import Image
from pytest import approx

from tests.examples.support import error, follow_skill, value
from tests.support.servers import connect

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow, pytest.mark.timeout(900)]

ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"
CAFFEINE = "Cn1cnc2c1c(=O)n(C)c(=O)n2C"
SUCROSE = "OCC1OC(OC2(CO)OC(CO)C(O)C2O)C(O)C(O)C1O"


@pytest.fixture
async def agent(science):
    async with connect(science["chemistry"], name="chemistry", session="tests") as agent:
        yield agent


@pytest.mark.parametrize(
    ("smiles", "formula", "weight"),
    [
        (ASPIRIN, "C9H8O4", 180.16),
        (CAFFEINE, "C8H10N4O2", 194.19),
        ("CC(C)Cc1ccc(cc1)C(C)C(=O)O", "C13H18O2", 206.28),
        ("CC(=O)Nc1ccc(O)cc1", "C8H9NO2", 151.16),
        (SUCROSE, "C12H22O11", 342.30),
        (" O\n", "H2O", 18.015),
        ("[Na+].[Cl-]", "ClNa", 58.44),
        ("[2H]O[2H]", "D2O", 20.028),
    ],
)
async def test_formulas_and_weights_are_the_published_ones(agent, smiles, formula, weight):
    parsed = await value(agent, f"parse_molecule({smiles!r})")
    assert (parsed["molecular_formula"], parsed["molecular_weight"]) == (formula, approx(weight, abs=0.011))


async def test_spellings_of_one_molecule_have_one_canonical_form(agent):
    first, second = await value(agent, f"[parse_molecule(s) for s in ({ASPIRIN!r}, 'OC(=O)C1=CC=CC=C1OC(C)=O')]")
    assert first["canonical_smiles"] == second["canonical_smiles"] == ASPIRIN
    assert first["inchi_key"] == "BSYNRYMUTXBXSQ-UHFFFAOYSA-N"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("parse_molecule('C1CC')", "ring numbers"),
        ("parse_molecule('aspirin')", "names are not read"),
        ("parse_molecule('C C')", "not valid SMILES"),
        ("parse_molecule('CCО')", "not valid SMILES"),
        ("parse_molecule('C(C)(C)(C)(C)C')", "valence"),
        ("parse_molecule('')", "Expected a SMILES"),
        ("compute_descriptors('CCO', ['MolWeight'])", "MolWt"),
        ("filter_drug_candidates('CCO')", "Pass a list"),
        ("filter_drug_candidates(['CCO'], 'lipinsky')", "lipinski, veber"),
        ("compute_fingerprints(['CCO'], 'ecfp')", "Choose morgan"),
        ("find_similar_molecules('CCO', ['CCO'], 70)", "from 0 to 1"),
        ("cluster_molecules(['C'] * 10_001)", "10,000 molecules"),
        ("draw_molecules(['CCO', 'x'])", "not valid SMILES"),
        ("draw_molecules(['C', 'O'], legends='ab')", "2, not 1"),
    ],
)
async def test_bad_input_is_explained(agent, call, message):
    assert message in await error(agent, call)


@pytest.mark.parametrize(
    ("smiles", "groups"),
    [
        (ASPIRIN, {"ester": 1, "carboxylic_acid": 1, "benzene_ring": 1}),
        ("CC(=O)Nc1ccc(O)cc1", {"amide": 1, "phenol": 1, "benzene_ring": 1}),
        ("COc1cc(C=O)ccc1O", {"ether": 1, "aldehyde": 1, "phenol": 1, "benzene_ring": 1}),
        ("OCC(O)CO", {"alcohol": 3}),
        ("CCN(CC)CC(=O)C", {"tertiary_amine": 1, "ketone": 1}),
        ("CC(=O)OC(C)=O", {"anhydride": 1}),
        ("NC(N)=O", {"urea": 1}),
        ("[NH3+]CC(=O)[O-]", {"primary_amine": 1, "carboxylic_acid": 1}),
        ("CC(=O)OCC[N+](C)(C)C.[Cl-]", {"ester": 1, "quaternary_ammonium": 1}),
        (CAFFEINE, {"amide": 1, "urea": 1, "aromatic_nitrogen": 4}),
        ("O=c1ccc2ccccc2o1", {"ester": 1, "benzene_ring": 1}),
        ("CSC(=O)CC(=O)Cl", {"thioester": 1, "acyl_halide": 1}),
        ("OC(=O)O.CS(C)=O.COP(=O)(O)[O-]", {"carbonate": 1, "sulfoxide": 1, "phosphate": 1}),
    ],
)
async def test_functional_groups(agent, smiles, groups):
    found = await value(agent, f"enumerate_functional_groups({smiles!r})")
    assert {name: group["count"] for name, group in found.items()} == groups


async def test_descriptors(agent):
    usual, chosen = await value(agent, f"[compute_descriptors({ASPIRIN!r}, d) for d in (None, ['tpsa', 'RingCount'])]")
    assert (usual["HeavyAtomCount"], usual["NumHDonors"], usual["FractionCSP3"]) == (13, 1, approx(1 / 9))
    # Ertl's contributions: two carbonyl oxygens, a hydroxyl and an ether oxygen.
    assert chosen == {"tpsa": approx(2 * 17.07 + 20.23 + 9.23), "RingCount": 1}


async def test_the_rule_of_five_forgives_one_violation_and_nothing_is_dropped(agent):
    molecules = [ASPIRIN, SUCROSE, "C" * 18, "not smiles", None]
    code = f"[filter_drug_candidates({molecules}, rules) for rules in ('lipinski', 'lipinski, veber', 'ghose')]"
    lipinski, both, ghose = await value(agent, code)
    assert {kind: [each["index"] for each in found] for kind, found in lipinski.items()} == {
        "passed": [0, 2],
        "failed": [1],
        "invalid": [3, 4],
    }
    assert lipinski["failed"][0]["violations"] == ["lipinski: NHOHCount 8 > 5", "lipinski: NOCount 11 > 10"]
    assert [each["index"] for each in both["passed"]] == [0]
    assert ghose["passed"][0]["properties"]["AtomCount"] == 9 + 8 + 4


@pytest.mark.parametrize("kind", ["morgan", "rdkit", "atom_pair", "torsion", "maccs"])
async def test_similarity_is_the_tanimoto_of_the_fingerprints(agent, kind):
    molecules = [CAFFEINE, "OC(=O)c1ccccc1O", ASPIRIN]
    prints = (await value(agent, f"compute_fingerprints({molecules}, {kind!r}, n_bits=1024)"))["fingerprints"]
    found = await value(agent, f"find_similar_molecules({ASPIRIN!r}, {molecules}, 0, {kind!r}, n_bits=1024)")
    bits = [set(each["on_bits"]) for each in prints]
    assert prints[0]["n_bits"] == (167 if kind == "maccs" else 1024)
    assert [(match["index"], match["similarity"]) for match in found["matches"]] == [
        (index, approx(len(bits[index] & bits[2]) / len(bits[index] | bits[2]))) for index in (2, 1, 0)
    ]


async def test_clusters_are_chemical_series(agent):
    molecules = ["CCCCCCO", "?", CAFFEINE, "CCCCCCCO", "CCCCCCCCO", "Cn1cnc2c1c(=O)[nH]c(=O)n2C", "[Na+].[Cl-]"]
    found, none = await value(agent, f"[cluster_molecules({molecules}, cutoff=0.6), cluster_molecules([])]")
    assert [sorted(cluster["indices"]) for cluster in found["clusters"]] == [[0, 3, 4], [2, 5], [6]]
    assert none == {"clusters": [], "invalid": []}


async def test_the_skill_screens_the_catalogs_library_and_draws_it(agent):
    printed, [figure] = await follow_skill(agent, "chemistry-rdkit")
    assert "0 unreadable" in printed
    assert await value(agent, "len(screen['passed']) + len(screen['failed'])") == 47
    image = Image.open(io.BytesIO(base64.b64decode(figure.data)))
    assert image.size == (1200, 240)
    assert image.convert("L").getextrema() == (0, 255)
