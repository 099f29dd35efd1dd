"""The Hungarian algorithm, so that evaluation does not need SciPy."""

import numpy as np


def solve_assignment(costs: np.ndarray) -> list[tuple[int, int]]:
    """The row and column pairs with the least total cost, as many as the shorter side of `costs`."""
    row_count, column_count = costs.shape
    if row_count > column_count:
        return [(row, column) for column, row in solve_assignment(costs.T)]
    # Each row's search for an augmenting path starts at an extra last column.
    start, owners = column_count, np.full(column_count + 1, -1)
    row_potentials, column_potentials = np.zeros(row_count), np.zeros(column_count + 1)
    for row in range(row_count):
        owners[start], column = row, start
        slack, previous = np.full(column_count, np.inf), np.full(column_count, start)
        is_visited = np.zeros(column_count + 1, bool)
        while (owner := owners[column]) >= 0:
            is_visited[column] = True
            reduced = costs[owner] - row_potentials[owner] - column_potentials[:-1]
            is_shorter = (reduced < slack) & ~is_visited[:-1]
            slack[is_shorter], previous[is_shorter] = reduced[is_shorter], column
            column = int(slack.argmin())
            step, slack[column] = slack[column], np.inf
            row_potentials[owners[is_visited]] += step
            column_potentials[is_visited] -= step
            slack -= step
        while column != start:
            owners[column], column = owners[previous[column]], previous[column]
    return [(row, column) for column, row in enumerate(owners[:-1].tolist()) if row >= 0]
