"""What the tools need to know about PyPSA's tables."""

import difflib
from collections.abc import Iterable

import pandas as pd
import pypsa

# Each table whose rows can be built or enlarged, and its capacity column.
CAPACITIES = {
    "generators": "p_nom",
    "storage_units": "p_nom",
    "links": "p_nom",
    "stores": "e_nom",
    "lines": "s_nom",
    "transformers": "s_nom",
}


def check_network(network: object) -> None:
    if not isinstance(network, pypsa.Network):
        raise TypeError(f"Pass the network from define_network or load_network, not a {type(network).__name__}.")


def check_choice(value: object, choices: Iterable[str], what: str) -> None:
    choices = list(choices)
    if value not in choices:
        nearest = difflib.get_close_matches(str(value), choices) or choices[:10]
        raise ValueError(f"There is no {what} {value!r}." + (f" Try {', '.join(nearest)}." if nearest else ""))


def inputs(network: pypsa.Network, table: str) -> pd.DataFrame:
    """The attributes that a user may set, with their defaults and whether they can vary in time."""
    defaults = network.components[table].defaults
    return defaults[defaults["status"].str.startswith("Input")]


def has_results(network: pypsa.Network) -> bool:
    return not network.buses_t.p.columns.empty


def forget_results(network: pypsa.Network) -> None:
    """Drop results that no longer describe the network, so that nothing reports them."""
    for component in network.components:
        for name in component.dynamic.keys() - set(inputs(network, component.list_name).index):
            component.dynamic[name] = component.dynamic[name].iloc[:, :0]


def capacity(network: pypsa.Network, table: str) -> pd.Series:
    """Each asset's capacity: what an expansion chose for it, or else its nominal one."""
    rows, column = network.components[table].static, CAPACITIES[table]
    built = pd.Series(network.meta.get("built", {}).get(table, {}), dtype=float).reindex(rows.index)
    return built.where(rows[f"{column}_extendable"]).fillna(rows[column])


def peak_flows(network: pypsa.Network) -> pd.DataFrame:
    """Each line's highest active power over the snapshots, in MW and as a fraction of its capacity."""
    ends = [flow.reindex(columns=network.lines.index).abs().max() for flow in (network.lines_t.p0, network.lines_t.p1)]
    peak, rating = ends[0].combine(ends[1], max), capacity(network, "lines")
    return pd.DataFrame({"peak_flow_mw": peak, "loading": peak / rating.where(rating > 0)})


def mean_prices(network: pypsa.Network) -> pd.Series:
    """Each bus's price, averaged over time. A power flow has none, nor has a problem with on/off decisions."""
    if network.generators["committable"].any() or network.links["committable"].any():
        return pd.Series(dtype=float)
    hours = network.snapshot_weightings.objective
    return hours @ network.buses_t.marginal_price / hours.sum()


def plain(values: pd.Series) -> dict:
    """A series as JSON-ready data, without the solver's noise or negative zeros."""
    return {str(name): round(float(value), 6) + 0.0 for name, value in values.dropna().items()}
