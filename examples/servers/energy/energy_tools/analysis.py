"""Reading a network: its costs, its shape, and a table to map."""

import networkx as nx
import pandas as pd
import pypsa

from ._components import CAPACITIES, capacity, check_network, has_results, mean_prices, peak_flows, plain


def analyze_costs(network: pypsa.Network) -> dict:
    """Break down the cost of the latest solution over the modelled period.

    Args:
        network: A solved network.

    Returns:
        total_cost, operating_cost, capital_cost (of all capacity, existing and new), demand_mwh, cost_per_mwh, and
        the operating and capital cost by_carrier.

    Requires: energy.network_solved
    Produces: energy.costs_analyzed
    Affordances: system cost, capex and opex, average cost of electricity
    """
    check_network(network)
    if not has_results(network):
        raise ValueError("The network has no solution, or changed since. Call run_optimal_power_flow first.")
    opex = network.statistics.opex(groupby="carrier", round=9, nice_names=False)
    operating = opex.groupby(level="carrier").sum() if len(opex) else pd.Series(dtype=float)
    capital = pd.Series(dtype=float)
    for table in CAPACITIES:
        component = network.components[table]
        if not component.static.empty:
            costs = capacity(network, table) * component.capital_cost * component.static["active"]
            capital = capital.add(costs.groupby(component.static.get("carrier", lambda _: "AC")).sum(), fill_value=0)
    costs = pd.DataFrame({"operating_cost": operating, "capital_cost": capital}).fillna(0.0)
    costs = costs.groupby(lambda carrier: carrier.strip("-") or "unspecified").sum()
    loads = network.loads_t.p.filter(network.loads.index[network.loads["active"]])
    demand = network.snapshot_weightings.generators @ loads.sum(axis=1)
    total = costs.to_numpy().sum()
    summary = {"total_cost": total, **costs.sum(), "demand_mwh": demand, "cost_per_mwh": total / (demand or pd.NA)}
    return {**plain(pd.Series(summary)), "by_carrier": {name: plain(row) for name, row in costs.iterrows()}}


def analyze_topology(network: pypsa.Network) -> dict:
    """Describe how the buses are connected, and where a single failure would split the grid.

    Args:
        network: Lines, transformers and links all count as branches.

    Returns:
        num_buses, num_branches, is_connected, islands, num_loops, degree of each bus, critical_branches and
        critical_buses.

    Requires: energy.components_added
    Produces: energy.topology_analyzed
    Affordances: connectivity, single points of failure, radial or meshed, N-1
    """
    check_network(network)
    grid = nx.MultiGraph()
    grid.add_nodes_from(network.buses.index)
    for branches in (network.lines, network.transformers, network.links):
        for name, branch in branches[branches["active"]].iterrows():
            grid.add_edge(branch["bus0"], branch["bus1"], name=name)
    islands = sorted((sorted(island) for island in nx.connected_components(grid)), key=len, reverse=True)
    return {
        "num_buses": len(grid),
        "num_branches": grid.number_of_edges(),
        "is_connected": len(islands) == 1,
        "islands": islands,
        "num_loops": grid.number_of_edges() - len(grid) + len(islands),
        "degree": dict(grid.degree),
        "critical_branches": sorted(grid[start][end][0]["name"] for start, end in nx.bridges(grid)),
        "critical_buses": sorted(nx.articulation_points(nx.Graph(grid))),
    }


def export_grid(network: pypsa.Network) -> pd.DataFrame:
    """Put the buses and lines in one table with their geometry, to map or to send to another server.

    Args:
        network: Its buses need x and y, as longitude and latitude.

    Returns:
        A row for each line and bus: name, kind, geometry (WKT), capacity_mw, and once solved, the lines' peak_flow_mw
        and loading and the buses' mean_price.

    Requires: energy.network_solved
    Produces: energy.grid_exported
    Affordances: map the grid, GIS export
    """
    check_network(network)
    buses, lines = network.buses, network.lines
    place = {name: f"{x} {y}" for name, x, y in zip(buses.index, buses["x"], buses["y"], strict=True)}
    if not buses[["x", "y"]].to_numpy().any():
        raise ValueError("The buses have no positions. Set network.buses['x'] and ['y'] to longitude and latitude.")
    routes = [f"LINESTRING ({place[a]}, {place[b]})" for a, b in zip(lines["bus0"], lines["bus1"], strict=True)]
    line_rows = pd.DataFrame({"kind": "line", "geometry": routes, "capacity_mw": capacity(network, "lines")})
    bus_rows = pd.DataFrame({"kind": "bus", "geometry": [f"POINT ({each})" for each in place.values()]}, buses.index)
    plants = capacity(network, "generators").groupby(network.generators["bus"]).sum()
    bus_rows["capacity_mw"] = plants.reindex(buses.index, fill_value=0.0)
    if has_results(network):
        line_rows = line_rows.join(peak_flows(network))
        bus_rows["mean_price"] = mean_prices(network)
    return pd.concat([line_rows, bus_rows]).rename_axis("name").reset_index()
