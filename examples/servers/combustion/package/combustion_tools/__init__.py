"""The functions behind the server's tool definitions. They run in the kernel, which has Cantera."""

import cantera as ct

AIR = "O2:1, N2:3.76"
_STANDARD_K = 298.15


def make_mixture(fuel: str, equivalence_ratio: float, temperature_k: float, pressure_pa: float) -> dict:
    """A plain description rather than a Cantera object, so that it can be printed, sent and saved."""
    if not (equivalence_ratio > 0 and 200 <= temperature_k <= 3500 and pressure_pa > 0):
        raise ValueError("equivalence_ratio and pressure_pa must be positive, and temperature_k from 200 to 3500.")
    gas = _mechanism()
    _check_fuel(gas, fuel)
    gas.set_equivalence_ratio(equivalence_ratio, fuel, AIR)
    return {"temperature_k": temperature_k, "pressure_pa": pressure_pa, "mole_fractions": _fractions(gas)}


def burn(mixture: dict, constant: str) -> dict:
    if constant not in ("pressure", "volume"):
        raise ValueError(f"constant is {constant!r}. Choose 'pressure' or 'volume'.")
    gas = _mechanism()
    gas.TPX = mixture["temperature_k"], mixture["pressure_pa"], mixture["mole_fractions"]
    gas.equilibrate("HP" if constant == "pressure" else "UV")
    return {"temperature_k": gas.T, "pressure_pa": gas.P, "mole_fractions": _fractions(gas)}


def heating_value(fuel: str) -> float:
    gas = _mechanism()
    _check_fuel(gas, fuel)
    gas.TP = _STANDARD_K, ct.one_atm
    gas.set_equivalence_ratio(1.0, fuel, "O2:1")
    before, fuel_share = gas.enthalpy_mass, gas[fuel].Y[0]
    carbon, hydrogen, nitrogen = (gas.elemental_mole_fraction(element) for element in "CHN")
    gas.TPX = _STANDARD_K, ct.one_atm, {"CO2": carbon, "H2O": hydrogen / 2, "N2": nitrogen / 2}
    return float((before - gas.enthalpy_mass) / fuel_share / 1e6)


def _mechanism() -> ct.Solution:
    return ct.Solution("gri30.yaml", transport_model=None)


def _check_fuel(gas: ct.Solution, fuel: str) -> None:
    def oxygen_needed(species: str) -> float:
        return 2 * gas.n_atoms(species, "C") + gas.n_atoms(species, "H") / 2 - gas.n_atoms(species, "O")

    if fuel not in gas.species_names or oxygen_needed(fuel) <= 0:
        raise ValueError(f"{fuel!r} is not a fuel in GRI-Mech 3.0. Try H2, CH4, C2H6, C3H8, CO, CH3OH or NH3.")


def _fractions(gas: ct.Solution) -> dict:
    return {species: float(share) for species, share in gas.mole_fraction_dict(1e-9).items()}
