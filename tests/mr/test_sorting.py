import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.study import Study, open_study
from cardiotrack.messages import InputError
from cardiotrack.mr.sorting import sort_study, views_of_sequence
from cardiotrack.simulate.mr import simulate_mr

LONG_AXIS = ["2ch", "3ch", "4ch"]


@pytest.fixture(scope="module")
def simulated():
    return simulate_mr(size="small", series=("sa", *LONG_AXIS, "tags3d", "tags2d"), phases=6)


def slices(simulated, *names):
    return [s for s, n in zip(simulated.study.series, simulated.names, strict=True) if n in names]


def altered(piece, *, turn=None, shift=0.0, **attrs):
    affine = grid_of(piece).affine.copy()
    affine[:3] = (np.eye(3) if turn is None else turn) @ affine[:3]
    affine[:3, 3] += shift
    times = piece.coords["time_ms"].values
    return make_sequence(piece.data, affine, time_ms=times, **{**piece.attrs, **attrs})


def number(piece):
    return piece.attrs["series_number"]


def numbers(simulated):
    return {name: number(slices(simulated, name)[0]) for name in LONG_AXIS}


def uses(views):
    return {row["series"]: row["view"] for row in views.table()}


@pytest.mark.parametrize("degrees", [(0, 0, 0), (170, 40, -100)], ids=["usual", "turned"])
def test_views_follow_content_and_not_order_description_or_patient_axes(simulated, degrees):
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    series = [altered(piece, turn=turn, description="4CH") for piece in simulated.study.series]
    views = sort_study(Study(tuple(series[::-1])))
    assert {name: number(piece) for name, piece in views.long_axis.items()} == numbers(simulated)
    assert len(views.short_axis) == views.reference.sizes["z"] == len(slices(simulated, "sa"))
    heights = [
        grid_of(s).affine[:3, 3] @ turn @ simulated.heart.towards_base for s in views.short_axis
    ]
    assert np.all(np.diff(heights) < 0)
    assert sorted(len(stack.waves) for stack in views.tagged) == [1, 1, 1, 2]
    assert not views.unused


def test_a_view_that_misses_the_left_ventricle_is_left_out(simulated):
    [two] = slices(simulated, "2ch")
    beside = altered(two, shift=40 * simulated.heart.septum, series_number=99)
    views = sort_study(Study((*slices(simulated, "sa"), beside)))
    assert not views.long_axis
    assert "mm from the left ventricle" in views.unused[0].reason


def test_a_missing_slice_is_named_and_a_repeated_one_replaced(simulated):
    stack = slices(simulated, "sa")
    repeat = altered(stack[2], series_number=99)
    views = sort_study(Study((*stack[:5], *stack[6:], repeat)))
    assert views.reference.sizes["z"] == len(stack) == len(views.short_axis) + 1
    assert any("missing" in note for note in views.reference.attrs["notes"])
    assert 99 in map(number, views.short_axis)
    assert views.unused[0].sequence.attrs["series_number"] == number(stack[2])


def test_mapping_series_on_the_cines_planes_replace_nothing(simulated):
    cines = slices(simulated, "sa", "4ch")
    maps = [altered(piece[:2], series_number=99) for piece in (cines[4], cines[-1])]
    found = uses(sort_study(Study((*cines, *maps))))
    assert (found["99"], found[str(numbers(simulated)["4ch"])]) == ("unused", "4ch")


def test_overrides_win_and_the_rest_is_still_sorted(simulated):
    own = numbers(simulated)
    overrides = {own["3ch"]: "2ch", own["2ch"]: "unused"}
    found = uses(sort_study(Study(tuple(slices(simulated, "sa", *LONG_AXIS))), overrides=overrides))
    assert [found[str(own[name])] for name in LONG_AXIS] == ["unused", "2ch", "4ch"]


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"77": "sa"}, "no series 77"),
        ({"2": "5ch"}, "cannot be '5ch'"),
        ({"2": "4ch", "3": "4ch"}, "Only one series can be 4ch"),
        ({"2": "sa", "3": "sa"}, "not parallel"),
        ({"2": "tagged"}, "shows no tags"),
    ],
)
def test_a_bad_override_names_its_cause(simulated, overrides, cause):
    with pytest.raises(InputError, match=cause):
        sort_study(Study(tuple(slices(simulated, *LONG_AXIS))), overrides=overrides)


def test_long_axis_views_alone_follow_the_four_chamber_view(simulated):
    views = sort_study(Study(tuple(slices(simulated, *LONG_AXIS))))
    assert {name: number(piece) for name, piece in views.long_axis.items()} == numbers(simulated)
    assert views.reference is views.long_axis["4ch"]
    assert "usually lies" in views.notes[0]


def test_tagging_alone_follows_the_stack_across_the_ventricle(simulated):
    views = sort_study(Study(tuple(slices(simulated, "tags3d"))))
    assert views.reference is views.tagged[0].sequence
    assert abs(grid_of(views.reference).normal @ simulated.heart.towards_base) > 0.95


def test_single_images_are_no_study(simulated):
    with pytest.raises(InputError, match="no time series"):
        sort_study(Study(tuple(piece[:1] for piece in slices(simulated, "sa"))))


def test_one_sequence_is_taken_as_what_it_says(simulated):
    [cine], tags = slices(simulated, "4ch"), slices(simulated, "tags2d")[2]
    assert list(views_of_sequence(cine.assign_attrs(view="4ch")).long_axis) == ["4ch"]
    assert len(views_of_sequence(slices(simulated, "sa")[4]).short_axis) == 1
    assert len(views_of_sequence(tags, "tagged").tagged[0].waves) == 2


def test_bivme_is_sorted_despite_its_descriptions(real_data):
    views = sort_study(open_study(real_data / "bivme" / "study.zip"))
    assert [number(piece) for piece in views.short_axis] == list(range(7001, 12002, 1000))
    assert {n: number(s) for n, s in views.long_axis.items()} == {
        "4ch": 14001,
        "3ch": 16001,
        "2ch": 17001,
    }
    assert {number(left.sequence) for left in views.unused} == {19001, 22001}


def test_mvnet_has_no_series_numbers_or_descriptions(real_data):
    views = sort_study(open_study(real_data / "mvnet" / "long-axis.zip"))
    assert {n: s.attrs["source"][:3] for n, s in views.long_axis.items()} == {
        "2ch": "2ch",
        "4ch": "4ch",
    }


def test_amrg_is_a_stack_and_single_slices_of_grid_tags(real_data):
    views = sort_study(open_study(real_data / "amrg-tagged" / "study.zip"))
    assert [len(stack.slices) for stack in views.tagged] == [15] + [1] * 11
    assert {len(stack.waves) for stack in views.tagged} == {2}
    assert views.reference is views.tagged[0].sequence
