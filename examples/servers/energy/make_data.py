# /// script
# dependencies = ["pypsa>=1.4", "pypower>=5.1.19"]
# ///
"""Write data/: a made-up grid, and the IEEE 14-bus case from PYPOWER. Run `uv run make_data.py [FOLDER]`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pypsa
from pypower.case14 import case14

# Longitude, latitude and peak demand in MW.
CITIES = {
    "Hamburg": (9.99, 53.55, 900),
    "Berlin": (13.40, 52.52, 1200),
    "Cologne": (6.96, 50.94, 1800),
    "Leipzig": (12.37, 51.34, 600),
    "Frankfurt": (8.68, 50.11, 1300),
    "Munich": (11.58, 48.14, 1700),
}
LINES = [
    ("Hamburg", "Berlin", 1700),
    ("Hamburg", "Cologne", 1700),
    ("Berlin", "Leipzig", 1700),
    ("Cologne", "Frankfurt", 1700),
    ("Leipzig", "Frankfurt", 1000),
    ("Leipzig", "Munich", 700),
    ("Frankfurt", "Munich", 700),
]
# Bus, carrier, MW, cost per MWh, and capital cost per MW for the one day that is modelled.
PLANTS = [
    ("Hamburg", "wind", 5000, 0, 350),
    ("Berlin", "gas", 1200, 80, 130),
    ("Cologne", "gas", 2500, 70, 130),
    ("Leipzig", "coal", 2000, 45, 400),
    ("Munich", "solar", 2000, 0, 150),
    ("Munich", "gas", 1500, 110, 130),
]
OHMS_PER_KM = {"r": 0.03, "x": 0.25}


def synthetic_grid() -> dict[str, pd.DataFrame]:
    buses = [{"name": name, "x": x, "y": y, "v_nom": 380} for name, (x, y, _) in CITIES.items()]
    loads = [{"name": f"{name} demand", "bus": name, "p_set": peak} for name, (_, _, peak) in CITIES.items()]
    lines = []
    for start, end, capacity in LINES:
        km = round(pypsa.geo.haversine(CITIES[start][:2], CITIES[end][:2]).item())
        impedance = {part: round(ohms * km, 2) for part, ohms in OHMS_PER_KM.items()}
        ends = {"name": f"{start}-{end}", "bus0": start, "bus1": end}
        lines.append({**ends, "length": km, **impedance, "s_nom": capacity})
    generators = pd.DataFrame(PLANTS, columns=["bus", "carrier", "p_nom", "marginal_cost", "capital_cost"])
    generators.insert(0, "name", generators["bus"] + " " + generators["carrier"])
    hour = np.arange(24)
    profiles = {
        "hour": hour,
        "demand": 0.8 - 0.2 * np.cos(2 * np.pi * (hour - 3) / 24),
        "wind": 0.6 + 0.25 * np.cos(2 * np.pi * hour / 24),
        "solar": 0.8 * np.sin(np.pi * (hour - 6) / 12).clip(min=0),
    }
    tables = {"buses": buses, "lines": lines, "generators": generators, "loads": loads, "profiles": profiles}
    return {name: pd.DataFrame(table).round(3) for name, table in tables.items()}


def ieee14() -> pypsa.Network:
    case = case14()
    # The case is in per unit, and leaves voltage levels and line ratings blank. Any values give the same flows.
    case["bus"][:, 9] = 135.0
    case["branch"][:, 5] = 9900.0
    network = pypsa.Network(name="IEEE 14-bus")
    network.import_from_pypower_ppc(case)
    network.transformers["model"] = "pi"
    return network


if __name__ == "__main__":
    pypsa.options.general.allow_network_requests = False
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "data"
    for name, table in synthetic_grid().items():
        table.to_csv(folder / f"{name}.csv", index=False)
    ieee14().export_to_netcdf(folder / "ieee14.nc")
