// The phase slider, the play button and the keys.

import { button, element, isTyping } from "cardiotrack/dom";

export class Player {
  playing = false;

  constructor(viewer) {
    this.viewer = viewer;
    this.button = button("Play", "Play or pause (space)", () => this.toggle());
    this.button.className = "play";
    this.slider = element("input", { type: "range", min: 0, step: 1, ariaLabel: "Phase" });
    this.slider.oninput = () => this.goTo(this.slider.valueAsNumber);
    this.readout = element("output", { ariaLive: "off" });
    this.elements = [this.button, this.slider, this.readout];
  }

  get timing() {
    return this.viewer.model.timing;
  }

  goTo(phase) {
    const count = this.timing.times?.length;
    if (!count) return;
    this.playing = this.viewer.awaitsPlay = false;
    this.viewer.phase = (phase + count) % count;
    this.viewer.changed();
  }

  toggle() {
    if (!this.timing.times) return;
    this.viewer.awaitsPlay = false;
    this.playing = !this.playing;
    this.started = performance.now() - this.timing.times[this.viewer.phase];
    this.viewer.changed();
  }

  /** The clock picks the phase, so a slow machine drops frames and keeps the heart rate. */
  advance(now) {
    const { times, period } = this.timing;
    const time = Math.max(now - this.started, 0) % period;
    return Math.max(times.findLastIndex((start) => start <= time), 0);
  }

  onKey(event) {
    const [focus] = event.composedPath();
    const modified = event.ctrlKey || event.metaKey || event.altKey;
    const { viewer } = this;
    if (event.key === "Escape") viewer.model.tool = "move";
    const slides = event.key !== " " && focus.matches("[type=range], [role=slider]");
    if (modified || slides || isTyping(event)) return;
    const stack = viewer.cuts.find((tile) => tile.isStack);
    const action = {
      ArrowLeft: () => this.goTo(viewer.phase - 1),
      ArrowRight: () => this.goTo(viewer.phase + 1),
      ArrowUp: () => stack?.showSlice(stack.slice - 1),
      ArrowDown: () => stack?.showSlice(stack.slice + 1),
      " ": focus.matches("button, summary, [type=checkbox]") ? undefined : () => this.toggle(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  paint() {
    const { times, timed, events } = this.timing;
    const { phase } = this.viewer;
    Object.assign(this.slider, { max: times.length - 1, value: phase });
    this.button.textContent = this.playing ? "Pause" : "Play";
    const time = timed ? `${Math.round(times[phase])} ms` : "";
    this.readout.textContent = [`Phase ${phase}`, time, events[phase]].filter(Boolean).join(" · ");
  }
}
