import re

import numpy as np

from cardiotrack.ui.motion_model import MotionModelPage


def test_every_corner_of_the_sliders_is_a_heart_that_contracts(settle):
    page, rng = MotionModelPage(), np.random.default_rng(0)
    ends = np.array([(slider.start, slider.end) for slider in page.sliders]).T
    assert np.abs(ends).min() >= 1
    for corner in [
        *ends,
        *(np.choose(rng.integers(2, size=ends.shape[1]), ends) for _ in range(6)),
    ]:
        for slider, value in zip(page.sliders, corner, strict=True):
            slider.value = value
        settle()
        ef = re.search(r'data-measure="this beat".*?>\s*(-?\d+\.\d)', page._numbers.html, re.DOTALL)
        assert 10 <= float(ef[1]) <= 85
    page.close()
