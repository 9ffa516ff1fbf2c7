"""The simulated stand-in for a clinical cohort."""

from typing import Any

from cardiotrack.simulate.heart import KINDS


def cohort(count: int, *, first_seed: int = 0) -> list[dict[str, Any]]:
    """Keywords of ``simulate_echo`` for patients of every kind in turn, a third with poor windows.

    >>> cohort(2, first_seed=1)[1]
    {'kind': 'hypertrophic', 'seed': 2, 'window': 'poor'}
    """
    return [
        {
            "kind": KINDS[seed % len(KINDS)],
            "seed": seed,
            "window": "poor" if seed % 3 == 2 else "good",
        }
        for seed in range(first_seed, first_seed + count)
    ]
