// One view of the images: a stack of planes, with contours and marks drawn over it.

import { Bitmap, Tile, button, element, rgba } from "cardiotrack/dom";
import { listen } from "cardiotrack/gestures";
import { clamp, cutMesh, dot, entry, flattenCurve, pointAt, toPlane } from "cardiotrack/geometry";

const GUIDE_COLOUR = "rgba(255, 255, 255, 0.35)";
const MARK_DEPTH_MM = 6;
/** A tint that grows with the weight. */
const SHADES = Uint32Array.from({ length: 256 }, (_, value) => rgba(60, 70, 255, value * 0.55));

export class CutTile extends Tile {
  image = new Bitmap();
  shade = new Bitmap();
  pan = [0, 0];
  /** What the last paint showed, for the pointer to take hold of. */
  outlines = [];
  marks = [];

  /** A `still` is a tile of the sheet, which keeps to one `slice` and `phase` under its own `name`. */
  constructor(viewer, view, index, still) {
    super(viewer, still?.name ?? view.name);
    const isStack = !still && view.planes.length > 1;
    Object.assign(this, { view, index, still, isStack, slice: still?.slice ?? view.start });
    if (this.isStack) {
      this.sliceLabel = element("span");
      this.caption.append(
        button("‹", `Previous slice of ${view.name}`, () => this.showSlice(this.slice - 1)),
        this.sliceLabel,
        button("›", `Next slice of ${view.name}`, () => this.showSlice(this.slice + 1)),
      );
    }
    listen(this);
  }

  get phase() {
    return this.still?.phase ?? this.viewer.phase;
  }

  get plane() {
    return this.view.planes[this.slice];
  }

  showSlice(slice) {
    this.slice = clamp(slice, 0, this.view.planes.length - 1);
    this.viewer.changed();
  }

  /** Show the plane that passes closest to a point. */
  showPoint(point) {
    const distances = this.view.planes.map((plane) => Math.abs(toPlane(plane, point)[2]));
    this.showSlice(distances.indexOf(Math.min(...distances)));
  }

  get scale() {
    const [width, height] = this.plane.field;
    return this.viewer.look.zoom * Math.min(this.width / width, this.height / height);
  }

  toScreen([x, y]) {
    const { scale, pan } = this;
    return [this.width / 2 + (x + pan[0]) * scale, this.height / 2 + (y + pan[1]) * scale];
  }

  fromScreen(x, y) {
    const { scale, pan } = this;
    return [(x - this.width / 2) / scale - pan[0], (y - this.height / 2) / scale - pan[1]];
  }

  paint() {
    if (!this.begin()) return;
    const { plane, viewer } = this;
    const { shading, grids } = viewer.model;
    if (this.isStack) this.sliceLabel.textContent = `${this.slice + 1}/${this.view.planes.length}`;
    const frame = plane.frame_of_phase[this.phase];
    if (frame < 0) this.write("No image at this phase", this.width / 2, this.height - 30);
    else this.paintPixels(this.image, plane.frames, frame, viewer.greys);
    const shade = shading[this.index]?.[this.slice];
    if (shade) this.paintPixels(this.shade, shade, this.phase, SHADES);
    const grid = grids[this.index]?.[this.slice];
    if (grid) this.paintGrid(grid);
    if (!this.still) this.paintGuides();
    this.paintOutlines();
    if (this.still) return;
    this.paintMarks();
    this.view.sides.forEach((side, n) => this.write(side, n * this.width, this.height - 10, "#ccd"));
  }

  paintPixels(bitmap, frames, frame, colours) {
    const values = entry(frames, frame);
    const pixels = bitmap.pixels(frames.shape[2], frames.shape[1]);
    for (let n = 0; n < values.length; n++) pixels[n] = colours[values[n]];
    const [width, height] = this.plane.size;
    const corner = this.toScreen([-width / 2, -height / 2]);
    this.context.drawImage(bitmap.finish(), ...corner, width * this.scale, height * this.scale);
  }

  stroke(lines, colour, width, dash = []) {
    const { context } = this;
    context.beginPath();
    for (const line of lines) {
      line.forEach((point, n) => context[n ? "lineTo" : "moveTo"](...this.toScreen(point)));
    }
    Object.assign(context, { strokeStyle: colour, lineWidth: width });
    context.setLineDash(dash);
    context.stroke();
  }

  paintGrid(grid) {
    const points = entry(grid, this.phase);
    const lines = [[]];
    for (let n = 0; n < points.length / 3; n++) {
      if (Number.isNaN(points[3 * n])) lines.push([]);
      else lines.at(-1).push(toPlane(this.plane, pointAt(points, n)));
    }
    this.stroke(lines, "#7fffe0", 1);
  }

  /** Where the other views' planes cross this one. */
  paintGuides() {
    const { plane } = this;
    const reach = Math.max(...plane.size);
    for (const { plane: other, isStack, view } of this.viewer.cuts) {
      const [a, b] = [dot(other.normal, plane.right), dot(other.normal, plane.down)];
      const steepness = a * a + b * b;
      const offset = -toPlane(other, plane.centre)[2] / steepness;
      // Long-axis planes all meet in the axis, where a line would only hide the apex.
      if (steepness < 0.1 || !(isStack || this.isStack) || view.tagged) continue;
      const ends = [-reach, reach].map((along) => [a * offset - b * along, b * offset + a * along]);
      this.stroke([ends], GUIDE_COLOUR, 1, [2, 5]);
    }
  }

  paintOutlines() {
    const { viewer, plane } = this;
    this.outlines = viewer.outlines(this.phase).map((outline) => {
      const { vertices, faces, order } = outline;
      const lines = faces ? cutMesh(vertices, faces, plane) : flattenCurve(vertices, order, plane);
      return { ...outline, lines };
    });
    for (const { lines, colour, dash, name } of this.outlines.toReversed()) {
      if (name === "endo") this.paintSegment(lines);
      this.stroke(lines, "rgba(0, 0, 0, 0.45)", 3.5, dash);
      this.stroke(lines, colour, name === "endo" ? 2 : 1.7, dash);
    }
  }

  paintSegment(lines) {
    const { segment, vertex_segments } = this.viewer.model;
    if (!segment || !vertex_segments) return;
    const isChosen = (point) => vertex_segments[point[2]] === segment;
    const pieces = lines.flatMap((line) =>
      line.slice(1).map((point, n) => [line[n], point]).filter((ends) => ends.every(isChosen)),
    );
    this.stroke(pieces, "#fff", 8);
  }

  paintMarks() {
    const { context } = this;
    this.marks = this.viewer
      .marks(this.phase)
      .map((mark) => ({ ...mark, place: toPlane(this.plane, mark.position) }))
      .filter(({ place, view }) => (view ? view === this.view.name : Math.abs(place[2]) < MARK_DEPTH_MM));
    for (const { place, colour, label } of this.marks) {
      const [x, y] = this.toScreen(place);
      context.beginPath();
      context.arc(x, y, 5, 0, 2 * Math.PI);
      Object.assign(context, { fillStyle: colour, strokeStyle: "#000", lineWidth: 1.5 });
      context.setLineDash([]);
      context.fill();
      context.stroke();
      this.write(label, x, y - 14);
    }
  }
}

/** The grey of each stored value under a window and level, both as shares of the full range. */
export function greyTable({ window, level }) {
  return Uint32Array.from({ length: 256 }, (_, value) => {
    const grey = Math.round(255 * clamp((value / 255 - level) / window + 0.5, 0, 1));
    return rgba(grey, grey, grey);
  });
}
