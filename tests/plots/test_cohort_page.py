import re

import numpy as np
import pandas as pd

from cardiotrack.plots.cohort_page import render_cohort_page


def test_failures_come_first_and_then_the_least_confident():
    table = pd.DataFrame(
        {
            "case": ["good", "poor", "broken"],
            "status": ["ok", "ok", "failed"],
            "confidence": [0.9, 0.2, np.nan],
            "reliable": [True, False, None],
            "ef_percent": [61.26, 30, np.nan],
            "reason": [None, None, "The file is empty."],
        }
    )
    page = render_cohort_page(table, {"good": "good", "poor": "poor"})
    broken, poor, good = page.split("<tr class=")[1:]
    assert "The file is empty." in broken
    assert "href" not in broken
    assert "unreliable" in poor
    assert "unreliable" not in good
    assert ">61.3<" in good
    assert "Failed: 1" in page


def test_names_stay_text_and_links_stay_in_the_folder():
    name = '<script>"#?'
    table = pd.DataFrame({"case": [name], "status": ["ok"], "confidence": [0.9]})
    page = render_cohort_page(table, {name: "javascript:a#b"})
    assert "<script>" not in page
    assert set(re.findall(r'<a href="([^"]*)"', page)) == {"./javascript%3Aa%23b/report.html"}


def test_a_cohort_in_which_everything_failed_still_has_a_page():
    table = pd.DataFrame({"case": ["a"], "status": ["failed"], "reason": ["No such file."]})
    assert "No such file." in render_cohort_page(table, {})
