from cardiotrack.ui.explorer.state import ExplorerChoices
from cardiotrack.ui.widgets import Chooser


def test_files_of_one_name_in_different_folders_stay_apart():
    choices = ExplorerChoices()
    chooser = Chooser(choices.param.study, "Study")
    chooser.offer({name: {"cine.nii": f"data:{name}/cine.nii"} for name in ("ann", "bob")})
    assert choices.study == "sample:normal"
    for name in ("ann", "bob"):
        chooser.widget.value = f"cine.nii ({name})"
        assert choices.study == f"data:{name}/cine.nii"
