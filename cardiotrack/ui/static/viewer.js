// The cine viewer. It holds every phase, so scrubbing and playing never wait for the server.

import { CutTile, greyTable } from "cardiotrack/cut_tile";
import { button, element, isKeyFor } from "cardiotrack/dom";
import { clamp, entry, pointAt } from "cardiotrack/geometry";
import { Player } from "cardiotrack/player";
import { SurfaceTile } from "cardiotrack/surface_tile";

const SETTLE_MS = 150;
const PLAIN_LOOK = { zoom: 1, window: 1, level: 0.5 };
const CLICKS = ["the apex", "one mitral hinge", "the opposite mitral hinge"];
const TOOLS = {
  move: ["Move", "Drag to pan, scroll to zoom, double-click to bring a point into every stack"],
  contrast: ["Contrast", "Drag sideways for the window, up and down for the level"],
  edit: ["Edit", "Drag a contour, a valve point or the septum's mark"],
};

const SHEET_COLUMNS = 6;

const inRows = (items, perRow) =>
  Array.from({ length: Math.ceil(items.length / perRow) }, (_, n) => items.slice(n * perRow, (n + 1) * perRow));

class Viewer {
  cuts = [];
  clicks = [];
  /** Outlines and marks as dragged, shown until the server answers. */
  previews = new Map();

  constructor(model) {
    this.model = model;
    this.phase = model.phase;
    this.awaitsPlay = model.autoplay;
    this.player = new Player(this);
    this.tiles = element("div", { className: "tiles" });
    this.legend = element("div", { className: "legend" });
    this.hint = element("div", { className: "hint" });
    this.tools = Object.entries(TOOLS).map(([name, [label, title]]) =>
      Object.assign(button(label, title, () => (model.tool = name)), { name }),
    );
    const reset = button("Reset view", "Restore zoom, position and contrast", () => {
      this.reset();
      this.changed();
    });
    this.sheetButton = button("All slices", "Every short-axis slice, at ED and ES", () => {
      this.showsSheet = !this.showsSheet;
      this.arrange();
    });
    this.toolbar = element("div", { className: "tools" }, this.sheetButton, ...this.tools, reset);
    const bars = [[this.legend, this.toolbar], this.player.elements].map((parts) =>
      element("div", { className: "bar" }, ...parts),
    );
    const stage = element("div", { className: "stage" }, this.tiles, this.hint);
    this.element = element("div", { className: "viewer" }, stage, ...bars);
    this.layOut();
  }

  get tool() {
    return this.model.tool;
  }

  layOut() {
    const { views, camera, look } = this.model;
    for (const tile of [...this.cuts, this.surface]) tile?.observer.disconnect();
    this.cuts = views.map((view, index) => new CutTile(this, view, index));
    this.surface = camera.axes ? new SurfaceTile(this) : undefined;
    this.restore(look);
    this.toolbar.hidden = !views.length;
    this.arrange();
  }

  /** Put the views on the stage, or else the sheet. */
  arrange() {
    const hasSheet = this.model.sheet.view < this.cuts.length;
    for (const tile of this.all ?? []) if (tile.still) tile.observer.disconnect();
    const views = [...this.cuts, this.surface].filter(Boolean);
    const rows = hasSheet && this.showsSheet ? this.sheetRows() : inRows(views, views.length > 4 ? 3 : 2);
    this.all = rows.flat();
    this.tiles.replaceChildren(...rows.map((row) => element("div", {}, ...row.map((tile) => tile.element))));
    Object.assign(this.sheetButton, { hidden: !hasSheet, ariaPressed: Boolean(this.showsSheet) });
    this.repaint();
  }

  /** Each slice at ED, with the same at ES below it. */
  sheetRows() {
    const { view: index, phases, numbers, switches } = this.model.sheet;
    const view = this.model.views[index];
    const slices = [...view.planes.keys()];
    const tileOf = (slice, n) => {
      const name = `${numbers[slice]} ${["ED", "ES"][n]}`;
      const tile = new CutTile(this, view, index, { slice, phase: phases[n], name });
      const counts = switches[n][slice];
      if (typeof counts === "boolean") {
        const title = `${counts ? "Exclude" : "Include"} slice ${name}`;
        const send = () => this.send({ kind: "slice", name: `${numbers[slice]}`, phase: phases[n], points: [] });
        tile.caption.append(Object.assign(button(counts ? "in" : "out", title, send), { ariaPressed: counts }));
      }
      return tile;
    };
    const perRow = Math.ceil(slices.length / Math.ceil(slices.length / SHEET_COLUMNS));
    return inRows(slices, perRow).flatMap((row) => phases.map((_, n) => row.map((slice) => tileOf(slice, n))));
  }

  /** Zoom, contrast and each tile's place as one list of numbers, which an address can hold. */
  describe() {
    const { zoom, window, level } = this.look;
    const places = this.cuts.flatMap((tile) => [tile.slice, ...tile.pan]);
    const angles = this.surface ? [this.surface.turn, this.surface.tilt] : [];
    return [zoom, window, level, ...places, ...angles].map((value) => Number(value.toFixed(2)));
  }

  restore([zoom, window, level, ...rest]) {
    this.look = level === undefined ? { ...PLAIN_LOOK } : { zoom: clamp(zoom, 0.5, 8), window, level };
    if (rest.length !== 3 * this.cuts.length + (this.surface ? 2 : 0)) return;
    for (const tile of this.cuts) {
      const [slice, ...pan] = rest.splice(0, 3);
      Object.assign(tile, { slice: clamp(Math.round(slice), 0, tile.view.planes.length - 1), pan });
    }
    if (this.surface) [this.surface.turn, this.surface.tilt] = rest;
  }

  reset() {
    this.look = { ...PLAIN_LOOK };
    for (const tile of this.cuts) Object.assign(tile, { pan: [0, 0], slice: tile.view.start });
    this.surface?.reset();
    this.repaint();
  }

  /** Repaint now, and tell the server once the user has stopped. */
  changed() {
    this.repaint();
    clearTimeout(this.settling);
    this.settling = setTimeout(() => this.report(), SETTLE_MS);
  }

  report() {
    this.model.phase = this.phase;
    this.model.look = this.describe();
  }

  repaint() {
    this.stale = true;
    this.frame ??= requestAnimationFrame((now) => this.onFrame(now));
  }

  onFrame(now) {
    const { player, model } = this;
    if (this.awaitsPlay) player.toggle();
    this.frame = undefined;
    if (!model.timing.times) return;
    const wanted = player.playing ? player.advance(now) : this.phase;
    const phase = clamp(wanted, 0, model.timing.times.length - 1);
    if (player.playing) this.frame = requestAnimationFrame((next) => this.onFrame(next));
    if (phase === this.phase && !this.stale) return;
    Object.assign(this, { phase, stale: false, greys: greyTable(this.look) });
    for (const tile of this.all) tile.paint();
    player.paint();
    this.paintTools();
    Object.assign(this.element.dataset, { phase, tool: this.tool });
  }

  paintTools() {
    for (const tool of this.tools) tool.ariaPressed = tool.name === this.tool;
    const next = `Click ${CLICKS[this.clicks.length]} (${this.clicks.length + 1} of 3)`;
    this.hint.textContent = { clicks: next, edit: TOOLS.edit[1] }[this.tool] ?? "";
  }

  paintLegend() {
    const labelled = this.cuts.length ? this.model.outlines.filter(({ label }) => label) : [];
    const keys = labelled.map(({ label, colour, dash }) => {
      const line = element("i");
      line.style.borderTop = `2px ${dash.length ? "dashed" : "solid"} ${colour}`;
      return element("span", {}, line, label);
    });
    if (this.model.shading.length) {
      keys.push(element("span", {}, element("i", { className: "tint" }), "weight, 0 to 1"));
    }
    this.legend.replaceChildren(...keys);
  }

  previewed(name, phase, points) {
    return this.previews.get(`${name} ${phase}`) ?? points;
  }

  preview(name, phase, points) {
    this.previews.set(`${name} ${phase}`, points);
    this.repaint();
  }

  /** The outlines that exist at a phase, with their vertices there. */
  outlines(phase = this.phase) {
    return this.model.outlines
      .map((outline) => ({
        ...outline,
        vertices: this.previewed(outline.name, phase, entry(outline.positions, phase)),
        editable: outline.editable_at.includes(phase),
      }))
      .filter(({ vertices }) => Number.isFinite(vertices[0]));
  }

  marks(phase) {
    const placed = this.model.marks.map(({ name, positions, editable_at, ...mark }) => ({
      ...mark,
      name: editable_at.includes(phase) ? name : undefined,
      position: this.previewed(name, phase, Array.from(entry(positions, phase))),
    }));
    const clicked = this.clicks.map((position, n) => ({ position, label: `${n + 1}`, colour: "#fff" }));
    return [...placed, ...clicked];
  }

  pause() {
    this.player.goTo(this.phase);
    return this.phase;
  }

  send(edit) {
    this.model.send_msg(edit);
  }

  addClick(point) {
    const phase = this.pause();
    if (this.clicks.push(point) < CLICKS.length) return;
    this.send({ kind: "clicks", name: "", phase, points: this.clicks.flat() });
    this.model.tool = "move";
  }

  showPoint(point) {
    for (const tile of this.cuts) tile.showPoint(point);
  }

  /** Bring the chosen segment into every stack. */
  showSegment() {
    const { segment, vertex_segments } = this.model;
    const endo = this.outlines().find(({ name }) => name === "endo");
    const members = Array.from(vertex_segments ?? []).flatMap((s, n) => (s === segment ? [n] : []));
    if (segment && endo && members.length) {
      this.showPoint(pointAt(endo.vertices, members[members.length >> 1]));
    }
    this.repaint();
  }
}

export function render({ model }) {
  const viewer = new Viewer(model);
  const onKey = (event) => {
    if (!isKeyFor(viewer.element, event)) return;
    viewer.player.onKey(event);
    if (event.defaultPrevented) event.stopPropagation();
  };
  // On the way down, since Jupyter takes the arrow keys for itself at the document.
  window.addEventListener("keydown", onKey, true);
  model.on("remove", () => {
    window.removeEventListener("keydown", onKey, true);
    viewer.player.playing = false;
  });
  model.on(["views", "camera"], () => viewer.layOut());
  model.on("sheet", () => viewer.arrange());
  model.on("autoplay", () => model.autoplay || viewer.player.goTo(model.phase));
  model.on("phase", () => {
    if (viewer.player.playing || viewer.phase === model.phase) return;
    viewer.phase = model.phase;
    viewer.repaint();
  });
  model.on("tool", () => {
    viewer.clicks = [];
    if (["edit", "clicks"].includes(model.tool)) viewer.pause();
    viewer.repaint();
  });
  model.on("segment", () => viewer.showSegment());
  model.on("outlines", () => viewer.previews.clear());
  model.on(["outlines", "shading"], () => viewer.paintLegend());
  model.on("look", () => model.look.length || viewer.reset());
  model.on(["timing", "outlines", "marks", "shading", "grids", "colouring"], () => viewer.repaint());
  viewer.paintLegend();
  return viewer.element;
}
