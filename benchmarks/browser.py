"""How the app feels in Chromium, at the paper's image size: ``python -m benchmarks.browser``.

A delay runs from a key's event to the end of the last canvas painting that it causes. For a
phase, that leaves out the cursor on the curves, which moves once scrubbing stops.
Name parts to run only those: ``feel``, ``classroom``, ``loop``, ``review``. The last needs
``CARDIOTRACK_DATA``.
"""

import os
import shutil
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.app_driver import AppTab, running, wait_until
from benchmarks.running import CARDIOTRACK, run
from benchmarks.simulated import cached_echo
from benchmarks.tables import print_table
from cardiotrack.image.sequence import grid_of, make_sequence
from cardiotrack.io.nifti import write_sequence
from cardiotrack.pipeline.samples import SAMPLES
from cardiotrack.plots.style import LINE_COLOURS
from cardiotrack.ui.layers import VALVE_COLOUR

STILL = "explorer?phase=0"
"""The opening sample, which without a phase would play."""
FULL_SIZE = "explorer?study=sample:full-size"
QUIET_MS = 600
TABS = 20
REVIEWED = {
    "camus-1": "camus/patient0001/patient0001_4CH_half_sequence.nii.gz",
    "camus-5": "camus/patient0005/patient0005_2CH_half_sequence.nii.gz",
    "acdc": "acdc/patient090/patient090_4d.nii.gz",
    "sunnybrook": "sunnybrook/SCD0000101.zip",
    "bivme": "bivme/study.zip",
    "tee": "tee-4d/img4d_11f.nii.gz",
}
LOOK_MS = 3000
"""How long a quick reviewer looks at a case, while the next one is read."""
OFFLINE = [
    f"--disable-{name}"
    for name in ("gpu", "quic", "background-networking", "component-update", "sync")
]

WATCH = """
window.seen = {key: 0, paint: 0, views: 0, picture: 0};
addEventListener("keydown", (event) => (seen.key = event.timeStamp), true);
const pending = new Set();
function stamp(clock) {
  if (pending.has(clock)) return;
  pending.add(clock);
  setTimeout(() => pending.delete(clock) && (seen[clock] = performance.now()));
}
for (const name of ["drawImage", "stroke"]) {
  const original = CanvasRenderingContext2D.prototype[name];
  CanvasRenderingContext2D.prototype[name] = function (...values) {
    if (this.canvas.ariaLabel === "4-chamber") seen.picture ||= performance.now();
    if (this.canvas.role === "img") stamp("views");
    stamp("paint");
    return original.apply(this, values);
  };
}"""
BEAT_STARTS = """(viewer) => new Promise((resolve) => {
  const changes = [];
  new MutationObserver(() => changes.push([performance.now(), +viewer.dataset.phase]))
    .observe(viewer, {attributeFilter: ["data-phase"]});
  setTimeout(() => resolve(changes), 6000);
})"""


def delay_ms(tab, control, *keys, clock="paint"):
    for key in keys:
        control.press(key)
    tab.page.wait_for_function(
        f"seen.paint > seen.key && performance.now() - seen.paint > {QUIET_MS}", polling=100
    )
    return tab.page.evaluate(f"seen.{clock} - seen.key")


def median_delay_ms(tab, control, count=11, **options):
    return median(delay_ms(tab, control, "ArrowRight", **options) for _ in range(count))


def playback(tab):
    """The length of a beat in ms, and the phases shown in each."""
    tab.press("Play")
    times, phases = np.array(tab.page.locator(".viewer").evaluate(BEAT_STARTS)).T
    tab.press("Pause")
    starts = np.flatnonzero(np.diff(phases) < 0) + 1
    return np.diff(times[starts]).mean(), np.diff(starts).mean()


def feel(browser, address, _):
    AppTab(browser, address, FULL_SIZE).tracked().close()
    tab = AppTab(browser, address, FULL_SIZE, script=WATCH).tracked()
    yield "First picture, warm server", f"{tab.page.evaluate('seen.picture') / 1000:.1f} s"
    scrubbing = median_delay_ms(tab, tab.page.get_by_label("Phase", exact=True), clock="views")
    yield "Next phase, in the four cuts and the surface", f"{scrubbing:.0f} ms"
    beat_ms, shown = playback(tab)
    true_ms = cached_echo(size="paper", seed=6).heart.cycle_ms
    yield (
        "Playback",
        f"{beat_ms:.0f} ms for a beat of {true_ms:.0f} ms, {shown:.1f} of 20 phases shown",
    )
    balance = tab.slider("Balance")
    yield (
        "Re-weighting: contours, numbers, curves, bull's-eye",
        f"{median_delay_ms(tab, balance):.0f} ms",
    )
    yield (
        "The same, after the last of 30 quick steps",
        f"{delay_ms(tab, balance, *['ArrowLeft'] * 30):.0f} ms",
    )
    for overlay in ("Local", "Global", "Weights"):
        tab.page.get_by_label(overlay, exact=True).check()
    yield (
        "The same, with the weight map and two overlays",
        f"{median_delay_ms(tab, balance):.0f} ms",
    )
    tab.close()

    with running(
        "panel", "serve", Path(__file__).with_name("plain_page.py"), "--address", "localhost"
    ) as (plain, _):
        tab = AppTab(browser, plain, "plain_page", script=WATCH)
        tab.page.wait_for_function("seen.paint")
        peer = median_delay_ms(tab, tab.slider("Phase"))
        tab.close()
    yield (
        "Next phase in a plain `DynamicMap`",
        f"{peer:.0f} ms, {peer / scrubbing:.0f} times as long",
    )


def classroom(browser, address, server):
    def megabytes():
        return psutil.Process(server.pid).memory_info().rss / 1e6

    teacher = AppTab(browser, address, STILL, script=WATCH).tracked()
    alone = megabytes()
    pupils = [AppTab(browser, address, STILL).tracked() for _ in range(TABS - 1)]
    yield f"Server memory for each of {TABS} tabs", f"{(megabytes() - alone) / len(pupils):.0f} MB"
    balance = teacher.slider("Balance")
    yield f"Re-weighting with {TABS} tabs open", f"{median_delay_ms(teacher, balance):.0f} ms"
    pupils[0].page.get_by_label("1. Study").select_option(label=SAMPLES["mr"])
    yield (
        "The same, while another tab simulates and tracks MR",
        f"{median_delay_ms(teacher, balance, 5):.0f} ms",
    )
    for tab in (teacher, *pupils):
        tab.close()


def loop(browser, address, _):
    sequence = cached_echo(size="paper", seed=6).sequence
    beats = da.concatenate([sequence.data] * 6)
    times = np.arange(len(beats)) * float(sequence["time_ms"][1])
    recording = make_sequence(beats, grid_of(sequence).affine, time_ms=times, modality="echo")
    tab = AppTab(browser, address).tracked()
    with TemporaryDirectory() as folder:
        for name, images in (
            ("warm-up", sequence),
            ("one beat", sequence),
            ("six beats", recording),
        ):
            path = Path(folder, f"{name}.nii")
            write_sequence(path, images)
            began = time.perf_counter()
            tab.upload("Upload files", path)
            tab.tracked(path.name).download("Report", Path(folder))
            if name != "warm-up":
                what = f"Upload ({path.stat().st_size / 1e6:.0f} MB, {name}) to saved report"
                yield what, f"{time.perf_counter() - began:.1f} s"
    tab.close()


def seconds_to_follow(tab, view, colour, pixels):
    """From the end of a drag of a line or point until the page has settled on the new numbers."""
    listed = tab.page.locator("summary", has_text="Edits")
    before = listed.all_inner_texts()
    tab.drag(min(tab.pixels_in(view, colour)), pixels, pixels)
    began = time.perf_counter()
    wait_until(lambda: listed.all_inner_texts() != before)
    tab.tracked()
    return time.perf_counter() - began


def review(browser, *_):
    with TemporaryDirectory() as folder:
        for name, path in REVIEWED.items():
            source = Path(os.environ["CARDIOTRACK_DATA"], path)
            shutil.copytree(source.parent, Path(folder, name))
        lines = [f"{name},{name}/{Path(path).name}" for name, path in REVIEWED.items()]
        Path(folder, "cases.csv").write_text("\n".join(["case,input", *lines]))
        run(*CARDIOTRACK, "batch", Path(folder, "cases.csv"), "--out", Path(folder, "out"))
        with running("cardiotrack", "serve", "--data", folder) as (address, _):
            tab = AppTab(browser, address, "cohort")
            tab.page.get_by_text("0 reviewed").wait_for()
            steps, edits = [], {}
            for place in range(1, len(REVIEWED) + 1):
                began = time.perf_counter()
                tab.page.keyboard.press("a" if steps else "n")
                tab.page.get_by_text(f"Case {place} of").wait_for()
                name = tab.tracked().page.locator(".caption").first.inner_text()
                steps.append(time.perf_counter() - began)
                tab.page.wait_for_timeout(LOOK_MS)
                tab.press("Edit")
                view = tab.page.get_by_role("img").first.get_attribute("aria-label")
                edits[name] = seconds_to_follow(tab, view, LINE_COLOURS["endocardium"], 4)
                if "bivme" in name:
                    edits["valve"] = seconds_to_follow(tab, "2-chamber", VALVE_COLOUR, 9)
                tab.page.keyboard.press("Escape")
            tab.close()
    yield "The first case of a real cohort, on a new server", f"{steps[0]:.1f} s"
    yield "Accept, and the next case", f"{median(steps[1:]):.2f} s, at most {max(steps[1:]):.2f}"
    yield "Tracking `bivme` again from a moved valve point", f"{edits.pop('valve'):.1f} s"
    yield "A dragged contour", f"{median(edits.values()):.2f} s, at most {max(edits.values()):.2f}"


def main(names):
    known = (feel, classroom, loop, review)
    parts = [part for part in known if part.__name__ in names or not names]
    with sync_playwright() as playwright, running("cardiotrack", "serve") as (address, server):
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-first-run", *OFFLINE]
        )
        rows = [row for part in parts for row in part(browser, address, server)]
    print_table(("What", "Measured"), rows)


if __name__ == "__main__":
    main(sys.argv[1:])
