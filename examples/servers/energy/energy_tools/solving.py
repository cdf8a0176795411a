"""Power flow, dispatch and capacity expansion."""

from collections.abc import Iterator
from contextlib import contextmanager

import networkx as nx
import pandas as pd
import pypsa

from ._components import (
    CAPACITIES,
    capacity,
    check_network,
    forget_results,
    has_results,
    mean_prices,
    peak_flows,
    plain,
)


def run_power_flow(network: pypsa.Network, method: str = "ac") -> dict:
    """Compute the flows and voltages that follow from set points. A slack generator makes up the balance.

    Args:
        network: Its generators and storage run at p_set; without one, at their last optimal dispatch, or else 0.
        method: "ac" (Newton-Raphson, with losses and voltages) or "dc" (linear).

    Returns:
        converged, losses_mwh, generation_mwh, peak_flow_mw, line_loading, overloaded_lines, overloaded_generators
        (above their p_nom), and min_voltage_pu and max_voltage_pu for each bus. Time series are in network.lines_t
        and network.buses_t.

    Requires: energy.components_added
    Produces: energy.network_solved
    Affordances: load flow, voltage drop, transmission losses, overloads
    """
    check_network(network)
    if (method := str(method).lower()) not in ("ac", "dc"):
        raise ValueError(f"method is {method!r}. Choose 'ac' or 'dc'.")
    _check_supply(network)
    _check_islands(network, ("lines", "transformers"), ("generators", "storage_units"), every_bus=method == "ac")
    _check_reactances(network)
    with _last_dispatch_as_set_points(network):
        forget_results(network)
        if method == "dc":
            network.lpf()
        elif not network.pf()["converged"].to_numpy().all():
            forget_results(network)
            raise RuntimeError(
                "The AC power flow did not converge. Check that each bus has its v_nom in kV, that lines' x and r are "
                "in ohms, and that the lines can carry the load; method='dc' shows the approximate flows."
            )
    losses = sum((each.p0 + each.p1).sum(axis=1) for each in (network.lines_t, network.transformers_t))
    voltages = network.get_switchable_as_dense("Bus", "v_mag_pu_set") if method == "dc" else network.buses_t.v_mag_pu
    flows, ratings = _flows(network), capacity(network, "generators")
    excess = network.generators_t.p.max() - ratings.where(ratings > 0)
    return {
        "converged": True,
        "method": method,
        "losses_mwh": round(float(losses @ network.snapshot_weightings.generators), 6) + 0.0,
        **flows,
        "overloaded_lines": [line for line, loading in flows["line_loading"].items() if loading > 1],
        "overloaded_generators": list(excess.index[excess > 1e-6]),
        "min_voltage_pu": plain(voltages.min()),
        "max_voltage_pu": plain(voltages.max()),
    }


def run_optimal_power_flow(network: pypsa.Network) -> dict:
    """Find the cheapest dispatch of the existing plants within the lines' limits (linear, without losses).

    Args:
        network: Nothing is built: an extendable asset keeps its p_nom, or what an expansion chose.

    Returns:
        status, objective (the operating cost), generation_mwh, peak_flow_mw, line_loading, congested_lines and
        mean_price at each bus. Time series are in network.generators_t.p and network.buses_t.marginal_price.

    Requires: energy.components_added
    Produces: energy.network_solved
    Affordances: economic dispatch, merit order, nodal prices, congestion
    """
    check_network(network)
    with _capacities_held(network):
        objective = _optimize(network)
    return _optimum(network, objective)


def run_capacity_expansion(network: pypsa.Network) -> dict:
    """Find the cheapest capacities and dispatch together.

    Args:
        network: Some assets need p_nom_extendable (lines: s_nom_extendable) and a capital_cost for the modelled period.

    Returns:
        What run_optimal_power_flow does, and capacity_mw of the extendable assets by table. The objective is the
        operating cost plus those assets' capital cost.

    Requires: energy.components_added
    Produces: energy.network_solved, energy.capacity_planned
    Affordances: investment planning, what to build, optimal generation mix, grid reinforcement
    """
    check_network(network)
    tables = {table: (network.components[table].static, column) for table, column in CAPACITIES.items()}
    if not any(rows[f"{column}_extendable"].any() for rows, column in tables.values()):
        raise ValueError("Nothing can be built. Set p_nom_extendable=True and a capital_cost on some generators.")
    objective = _optimize(network)
    chosen = {
        table: rows.loc[rows[f"{column}_extendable"], f"{column}_opt"].clip(lower=0)
        for table, (rows, column) in tables.items()
    }
    network.meta["built"] = {table: sizes.to_dict() for table, sizes in chosen.items() if len(sizes)}
    built = {table: plain(chosen[table]) for table in network.meta["built"]}
    return {**_optimum(network, objective), "capacity_mw": built}


def _optimize(network: pypsa.Network) -> float:
    _check_supply(network)
    _check_islands(network, ("lines", "transformers", "links"), ("generators", "storage_units", "stores"))
    grid = nx.MultiGraph(list(zip(network.lines["bus0"], network.lines["bus1"], strict=True)))
    if grid and not nx.is_forest(grid):
        _check_reactances(network)
    forget_results(network)
    try:
        _, condition = network.optimize(solver_name="highs", log_to_console=False, include_objective_constant=False)
    finally:
        # The solver's handles cannot be saved, and would cost the session its network when it hibernates.
        del network.model
    if condition != "optimal":
        raise RuntimeError(
            f"The problem is {condition}. Check that each load can be supplied in every snapshot: p_nom and s_nom "
            "default to 0. To see where supply falls short, add a costly generator at each bus."
        )
    return float(network.objective)


def _optimum(network: pypsa.Network, objective: float) -> dict:
    flows = _flows(network)
    return {
        "status": "optimal",
        "objective": round(objective, 6),
        **flows,
        "congested_lines": [line for line, loading in flows["line_loading"].items() if loading > 0.999],
        "mean_price": plain(mean_prices(network)),
    }


def _flows(network: pypsa.Network) -> dict:
    peaks = peak_flows(network)
    return {
        "generation_mwh": plain(network.snapshot_weightings.generators @ network.generators_t.p),
        "peak_flow_mw": plain(peaks["peak_flow_mw"]),
        "line_loading": plain(peaks["loading"]),
    }


def _check_supply(network: pypsa.Network) -> None:
    if network.generators.empty and network.storage_units.empty:
        raise ValueError("The network has no generators. Add some with add_components.")


def _check_islands(
    network: pypsa.Network, branches: tuple[str, ...], sources: tuple[str, ...], every_bus: bool = False
) -> None:
    """PyPSA's linear flow leaves a cut-off load out without a word, and its other solvers fail obscurely."""

    def active(table: str) -> pd.DataFrame:
        return network.components[table].static.query("active")

    grid = nx.Graph()
    grid.add_nodes_from(network.buses.index)
    for rows in map(active, branches):
        for end in rows.filter(regex=r"^bus[1-9]\d*$"):  # A link can have several outputs.
            grid.add_edges_from(rows.loc[rows[end] != "", ["bus0", end]].itertuples(index=False))
    supplied = {bus for table in sources for bus in active(table)["bus"]}
    dark = {bus for island in nx.connected_components(grid) if supplied.isdisjoint(island) for bus in island}
    if dark := sorted(dark if every_bus else dark & set(active("loads")["bus"])):
        raise ValueError(
            f"These buses are cut off from every generator: {dark[:10]}. Connect them, give them a generator, or "
            "remove them. analyze_topology lists the islands."
        )


def _check_reactances(network: pypsa.Network) -> None:
    lines = network.lines
    if blank := list(lines.index[(lines["x"] == 0) & (lines["type"] == "")]):
        raise ValueError(f"These lines need a reactance x, in ohms, which decides how power divides: {blank[:10]}.")


@contextmanager
def _capacities_held(network: pypsa.Network) -> Iterator[None]:
    before = {}
    for table, column in CAPACITIES.items():
        rows = network.components[table].static
        before[table] = rows[[column, f"{column}_extendable"]].copy()
        rows[column], rows[f"{column}_extendable"] = capacity(network, table), False
    try:
        yield
    finally:
        for table, columns in before.items():
            network.components[table].static[columns.columns] = columns


@contextmanager
def _last_dispatch_as_set_points(network: pypsa.Network) -> Iterator[None]:
    """Set points also bind an optimisation, so they are taken away again afterwards."""
    before: dict[str, pd.DataFrame] = {}
    for table in ("generators", "storage_units", "stores", "links"):
        component = network.components[table]
        before[table] = component.dynamic["p_set"]
        points = network.get_switchable_as_dense(component.name, "p_set")
        if has_results(network):
            points = points.fillna(component.dynamic["p0" if table == "links" else "p"])
        component.dynamic["p_set"] = points.fillna(0.0)
    try:
        yield
    finally:
        for table, points in before.items():
            network.components[table].dynamic["p_set"] = points
