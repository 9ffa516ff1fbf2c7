"""Withhold what a sequence cannot give, by the checks that need only its tracked ventricle."""

import xarray as xr

from cardiotrack.anatomy.geometry import cavity_size, ventricle_size
from cardiotrack.image.cycle import covers_cycle, missing_ends
from cardiotrack.image.sequence import times_of
from cardiotrack.io.units import with_credible_units
from cardiotrack.result.dataset import withheld_of, withhold
from cardiotrack.result.intensities import with_image_evidence

_SMALL_ADULT_MM = {"surface": 28.0, "apical": 26.0, "ring": 18.0}
_NO_ES = "The sequence stops before end-systole: the cavity is still emptying."
_NO_ED = "The sequence does not show end-diastole: it starts in systole, or stops in filling."


def with_checks(result: xr.Dataset, sequence: xr.DataArray) -> xr.Dataset:
    """The result, less what impossible units, images without a wall or part of a cycle spoil."""
    result = with_image_evidence(with_credible_units(result, sequence), sequence)
    return _with_ends_judged(result, sequence)


def _with_ends_judged(result: xr.Dataset, sequence: xr.DataArray) -> xr.Dataset:
    """The result, less the measures that need an ED or ES which its sizes do not reach."""
    attrs = result.attrs
    if covers_cycle(sequence) or "first_phase" in sequence.attrs or "motion" in withheld_of(result):
        return result
    positions, ed_phase, times = result["positions"].values, attrs["ed_phase"], times_of(result)
    size = float(ventricle_size(positions[ed_phase])) / _SMALL_ADULT_MM[attrs["geometry"]]
    no_ed, no_es = missing_ends(
        cavity_size(positions),
        ed_phase,
        times,
        cycle_ms=None if times is None else sequence.attrs.get("cycle_ms"),
        scale=size if attrs["spacing_known"] else 1.0,
        is_gated=attrs["modality"] != "echo",
    )
    if no_ed:
        # Its ends may look alike, at the same size in systole and in diastole.
        result = result.assign_attrs(full_cycle=0)
        for need in ("end-diastole", "end-systole", "strain"):
            result = withhold(result, need, _NO_ED)
    return withhold(result, "end-systole", _NO_ES) if no_es else result
