"""Making a network."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pypsa

from ._components import check_choice, check_network, forget_results, inputs

_MAX_SNAPSHOTS = 1_000_000
_FRACTIONS = {"p_max_pu", "p_min_pu", "s_max_pu", "efficiency_store", "efficiency_dispatch", "standing_loss"}
_MAX_FRACTION = 2  # Ratings can be exceeded a little.


def define_network(name: str, snapshots: int = 24, start: str = "2025-01-01", freq: str = "h") -> pypsa.Network:
    """Create an empty network with a time axis.

    Args:
        name: A label.
        snapshots: The number of time steps, up to 1,000,000.
        start: The first step's date and time.
        freq: The length of a step, such as "h", "15min" or "3h". Energy and costs are weighted by it.

    Returns:
        The pypsa.Network, to pass to the other tools.

    Produces: energy.network_defined
    Affordances: new grid, start a power system model
    """
    if not 1 <= snapshots <= _MAX_SNAPSHOTS or snapshots != int(snapshots):
        raise ValueError(f"snapshots must be a whole number from 1 to {_MAX_SNAPSHOTS:,}, not {snapshots}.")
    edges = pd.date_range(start, periods=int(snapshots) + 1, freq=freq)
    if edges[1] <= edges[0]:
        raise ValueError(f"freq must be a length of time, such as 'h' or '15min', not {freq!r}.")
    network = pypsa.Network(name=name)
    network.set_snapshots(edges[:-1])
    hours = ((edges[1:] - edges[:-1]) / pd.Timedelta(hours=1)).to_numpy()
    for weighting in network.snapshot_weightings.columns:
        network.snapshot_weightings[weighting] = hours
    return network


def load_network(path: str | Path) -> pypsa.Network:
    """Open a network that was saved as NetCDF, or as a folder of CSV files.

    Args:
        path: Such as a catalog hit's storage_uri, or an uploaded file's name.

    Produces: energy.components_added
    Affordances: read a grid file, IEEE test case
    """
    if not Path(path).exists():
        raise FileNotFoundError(f"There is no file {str(path)!r}. Find networks with search_data, or upload one.")
    return pypsa.Network(Path(path))


def add_components(
    network: pypsa.Network,
    buses: list | None = None,
    generators: list | None = None,
    loads: list | None = None,
    lines: list | None = None,
    storage_units: list | None = None,
) -> pypsa.Network:
    """Add equipment to a network. Each list holds dicts of PyPSA attributes, or is a data frame of them.

    Args:
        network: The network to change. After an error it is as it was.
        buses: name, v_nom (kV), x and y (longitude and latitude).
        generators: name, bus, carrier, p_nom (MW), marginal_cost (per MWh); to let it be built, p_nom_extendable
            and capital_cost (per MW, for the modelled period); for power flow, p_set and control.
        loads: name, bus, p_set (MW), q_set (MVAr).
        lines: name, bus0, bus1, x and r (ohms), s_nom (MVA).
        storage_units: name, bus, p_nom (MW), max_hours, efficiency_store, efficiency_dispatch.

    Returns:
        The same network.

    Requires: energy.network_defined
    Produces: energy.components_added
    Affordances: build a grid, power plants, transmission, batteries, demand
    """
    check_network(network)
    given = {"buses": buses, "generators": generators, "loads": loads, "lines": lines, "storage_units": storage_units}
    tables = {table: _records(network, table, rows) for table, rows in given.items() if rows is not None}
    bus_names = {*network.buses.index, *(row["name"] for row in tables.get("buses", []))}
    for table, rows in tables.items():
        for row in rows:
            for end in () if table == "buses" else ("bus0", "bus1") if table == "lines" else ("bus",):
                if end not in row:
                    raise ValueError(f"{row['name']!r} in {table} needs {end!r}, the name of a bus.")
                if row[end] not in bus_names:
                    check_choice(row[end], sorted(bus_names), "bus")
    forget_results(network)
    for table, rows in tables.items():
        _add(network, table, rows)
    return network


def add_time_series(network: pypsa.Network, profiles: list) -> pypsa.Network:
    """Make attributes vary in time, such as a load's demand or a wind farm's availability.

    Args:
        network: The network to change. After an error it is as it was.
        profiles: Dicts of name, attribute, and values with one number for each snapshot. Usual attributes are a
            load's "p_set" (MW) and a generator's "p_max_pu" (0 to 1). Add component ("loads", "generators", ...)
            if two kinds share the name. A series whose index has every snapshot is matched by time; other values
            are taken in order.

    Returns:
        The same network.

    Requires: energy.components_added
    Produces: energy.time_series_added
    Affordances: demand curve, solar and wind profiles, capacity factors
    """
    check_network(network)
    checked = []
    for profile in [profiles] if isinstance(profiles, Mapping) else profiles:
        if not isinstance(profile, Mapping) or not {"name", "attribute", "values"} <= profile.keys():
            raise ValueError("Each profile is a dict such as {'name': 'city', 'attribute': 'p_set', 'values': [...]}.")
        name, attribute = str(profile["name"]), profile["attribute"]
        table = _table_of(network, name, attribute, profile.get("component"))
        checked.append((table, attribute, name, _series(network, attribute, profile["values"], name)))
    forget_results(network)
    for table, attribute, name, values in checked:
        network.components[table].dynamic[attribute][name] = values
    return network


def _records(network: pypsa.Network, table: str, rows: list | pd.DataFrame) -> list[dict]:
    if isinstance(rows, pd.DataFrame):
        rows = (rows if "name" in rows else rows.rename_axis("name").reset_index()).to_dict("records")
    attributes, taken, records = inputs(network, table), set(network.components[table].static.index), []
    for row in [rows] if isinstance(rows, Mapping) else rows:
        if not isinstance(row, Mapping) or "name" not in row:
            raise ValueError(f"Each of {table} is a dict with a 'name', not {row!r:.80}.")
        record = {}
        for key, value in row.items():
            check_choice(key, attributes.index, f"attribute of {table} named")
            if np.ndim(value) or not pd.isna(value):  # A blank cell keeps the default.
                record[key] = _value(network, attributes.loc[key], value, row["name"])
        if "name" not in record or record["name"] in taken:
            raise ValueError(f"The name {row['name']!r} is blank or already in {table}. Choose another.")
        taken.add(record["name"])
        records.append(record)
    return records


def _value(network: pypsa.Network, attribute: pd.Series, value: object, owner: str) -> object:
    label = f"{attribute.name} of {owner!r}"
    if np.ndim(value):
        if not attribute["varying"]:
            raise ValueError(f"{label} takes one value.")
        return _series(network, attribute.name, value, owner)
    if attribute["typ"] is bool and value not in (True, False):
        raise ValueError(f"{label} must be True or False, not {value!r}.")
    try:
        value = attribute["typ"](value)
    except (TypeError, ValueError):
        raise ValueError(f"{label} must be a number, not {value!r}.") from None
    _check_fraction(attribute.name, value, label)
    return value


def _series(network: pypsa.Network, attribute: str, values: object, owner: str) -> np.ndarray:
    label = f"{attribute} of {owner!r}"
    if isinstance(values, pd.Series) and values.index.is_unique and network.snapshots.isin(values.index).all():
        values = values[network.snapshots]
    try:
        series = np.array(values, dtype=float)
    except (TypeError, ValueError):
        series = np.array([math.nan])
    if series.shape != (len(network.snapshots),) or not np.isfinite(series).all():
        raise ValueError(f"{label} needs {len(network.snapshots)} numbers, one for each snapshot, with no gaps.")
    _check_fraction(attribute, series, label)
    return series


def _check_fraction(attribute: str, values: object, label: str) -> None:
    """A percentage or a figure in MW would be solved without complaint, as a far larger plant."""
    if attribute in _FRACTIONS and (highest := np.max(values)) > _MAX_FRACTION:
        raise ValueError(f"{label} is a fraction, where 1 is 100%, but it reaches {highest:g}.")


def _add(network: pypsa.Network, table: str, rows: list[dict]) -> None:
    """Add rows in one call for each set of attributes, since a call costs far more than a row."""
    component, groups = network.components[table], {}
    for row in rows:
        fixed = {key: value for key, value in row.items() if not np.ndim(value)}
        groups.setdefault(frozenset(fixed), []).append(fixed)
    for group in groups.values():
        frame = pd.DataFrame(group).set_index("name")
        network.add(component.name, frame.index, **frame)
    for row in rows:
        for key in (key for key, value in row.items() if np.ndim(value)):
            component.dynamic[key][row["name"]] = row[key]
    if "carrier" in component.static:
        carriers = set(component.static["carrier"]) - {"", *network.carriers.index}
        network.add("Carrier", sorted(carriers))


def _table_of(network: pypsa.Network, name: str, attribute: str, kind: str | None) -> str:
    holders = [each for each in network.components if name in each.static.index and each.dynamic]
    if kind is not None:
        holders = [each for each in holders if kind.lower() in (each.list_name, each.name.lower())]
    if not holders:
        raise ValueError(f"The network has no {kind or 'component'} named {name!r}. Add it with add_components first.")
    varying = {each.list_name: inputs(network, each.list_name).query("varying").index for each in holders}
    tables = [table for table, attributes in varying.items() if attribute in attributes]
    if not tables:
        check_choice(attribute, [each for names in varying.values() for each in names], "time-varying attribute")
    if len(tables) > 1:
        raise ValueError(f"{name!r} is in both {' and '.join(tables)}. Say which with 'component'.")
    return tables[0]
