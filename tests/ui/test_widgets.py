from cardiotrack.ui.explorer.settings import Settings
from cardiotrack.ui.widgets import Chooser


def test_files_of_one_name_in_different_folders_stay_apart():
    settings = Settings()
    chooser = Chooser(settings.param.study, "Study")
    chooser.offer({name: {"cine.nii": f"data:{name}/cine.nii"} for name in ("ann", "bob")})
    assert settings.study == "sample:normal"
    for name in ("ann", "bob"):
        chooser.widget.value = f"cine.nii ({name})"
        assert settings.study == f"data:{name}/cine.nii"
