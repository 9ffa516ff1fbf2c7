import numpy as np
import pytest

from cardiotrack.anatomy.contour import SURFACE
from cardiotrack.anatomy.vectors import length
from cardiotrack.image.sampling import sample
from cardiotrack.image.sequence import grid_of, times_of
from cardiotrack.io.stack import stack_slices
from cardiotrack.io.study import open_study
from cardiotrack.messages import InputError
from cardiotrack.mr.sorting import sort_study
from cardiotrack.simulate.mr import SERIES, simulate_mr, write_dicom


@pytest.fixture(scope="module")
def simulated():
    return simulate_mr(size="small", seed=1, series=SERIES)


def slices_named(simulated, name):
    pairs = zip(simulated.names, simulated.study.series, strict=True)
    return [piece for own, piece in pairs if own == name]


def test_dicom_reads_back_as_the_same_study(tmp_path):
    simulated = simulate_mr(size="small", series=("sa", "4ch"), phases=3)
    write_dicom(simulated, tmp_path)
    read = open_study(tmp_path).series
    assert len(read) == len(simulated.study.series)
    for piece in simulated.study.series:
        (twin,) = [other for other in read if grid_of(other).matches(grid_of(piece))]
        assert np.array_equal(twin.values, piece.values)
        assert times_of(twin) == pytest.approx(times_of(piece))
        assert twin.attrs["cycle_ms"] == piece.attrs["cycle_ms"]
        assert np.array_equal(simulated.shift_of(twin), simulated.shift_of(piece))
    with pytest.raises(FileExistsError):
        write_dicom(simulated, tmp_path)


def test_sorting_finds_the_views_that_were_planned(simulated):
    views = sort_study(simulated.study)
    assert {name: cine.attrs["description"] for name, cine in views.long_axis.items()} == {
        name: name for name in ("2ch", "3ch", "4ch")
    }
    assert sorted(len(stack.waves) for stack in views.tagged) == [1, 1, 1, 2]
    assert grid_of(views.reference).matches(simulated.contour.labels.grid)


def test_timing_is_unequal_and_tagging_stops_early(simulated):
    cines = slices_named(simulated, "sa")
    assert len({piece.attrs["cycle_ms"] for piece in cines}) > 3
    assert len(slices_named(simulated, "2ch")[0]) > len(cines[0])
    tagged = slices_named(simulated, "tags3d")[0]
    assert times_of(tagged)[-1] < 0.85 * tagged.attrs["cycle_ms"]


def test_the_true_shift_puts_a_slice_back_on_the_heart(simulated):
    piece = max(slices_named(simulated, "sa")[3:7], key=lambda s: length(simulated.shift_of(s)))
    shift, heart = simulated.shift_of(piece), simulated.heart
    centres = grid_of(piece).centres().reshape(-1, 3)

    def likeness(offset):
        unit = heart.lps_to_unit(centres + offset)
        depth = length(unit.T) / length(heart.shape.onto_wall(unit).T)
        return np.corrcoef(depth[depth < 1.2] < 1, piece[0].values.ravel()[depth < 1.2])[0, 1]

    assert likeness(shift) > likeness(0 * shift) > likeness(-shift)
    assert not simulated.shifts[np.array(simulated.names) == "tags3d"].any()


def test_the_mask_lies_on_blood_and_muscle_as_acquired(simulated):
    frames = stack_slices(slices_named(simulated, "sa"))[0].values
    labels = simulated.contour.labels.values
    assert np.percentile(frames[labels == 1], 20) > np.percentile(frames[labels == 2], 90)


def test_tags_move_with_the_wall_and_fade(simulated):
    stack = next(s for s in sort_study(simulated.study).tagged if len(s.waves) == 1)
    heart, grid = simulated.heart, grid_of(stack.sequence)
    wall = ((heart.endo + heart.epi) / 2)[SURFACE.is_wall]
    times = times_of(stack.sequence) / heart.cycle_ms

    def modulation(phase, points):
        values = sample(stack.sequence[phase].values, grid, points)
        carrier = np.exp(2j * np.pi * (wall - wall.mean(axis=0)) @ stack.waves[0])
        return abs(np.mean((values - values.mean()) * carrier))

    followed = [modulation(p, heart.move(wall, times[p])) for p in (0, 4, 8)]
    assert followed[0] > followed[1] > followed[2] > 0.3 * followed[0]
    assert followed[1] > 1.5 * modulation(4, wall)


def test_valve_points_lie_in_their_view_and_descend(simulated):
    for view in ("2ch", "3ch", "4ch"):
        ed, es = points = simulated.valve_points(view, [0, simulated.heart.end_systole])
        grid = grid_of(slices_named(simulated, view)[0])
        assert grid.to_index(points)[..., 2] == pytest.approx(0, abs=1e-3)
        assert 20 < length(ed[0] - ed[1]) < 48
        assert ((ed - es) @ simulated.heart.towards_base > 8).all()


def test_a_series_does_not_depend_on_the_others(simulated):
    (alone,) = simulate_mr(size="small", seed=1, series=["3ch"]).study.series
    assert np.array_equal(alone.values, slices_named(simulated, "3ch")[0].values)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"size": "plane"}, "size"), ({"series": ["5ch"]}, "5ch"), ({"shift_mm": -1}, "shift")],
)
def test_impossible_settings_are_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        simulate_mr(**keywords)
