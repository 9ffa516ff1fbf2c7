// The coloured 3-D surface. It is rasterised here, since hospital desktops often lack WebGL.

import { Bitmap, Tile, onDrag, rgba } from "cardiotrack/dom";
import { add, clamp, cross, dot, entry, pointAt, subtract, times } from "cardiotrack/geometry";

const PLAIN = [200, 205, 212];
const MISSING = [110, 110, 110];
const CHOSEN = [0, 158, 115];
const LEGEND_PIXELS = 40;

export class SurfaceTile extends Tile {
  bitmap = new Bitmap();

  constructor(viewer) {
    super(viewer, "3-D surface");
    this.reset();
    onDrag(this.canvas, () => ({
      move: (_, right, down) => {
        this.turn += right / 100;
        this.tilt = clamp(this.tilt + down / 100, -Math.PI / 2, Math.PI / 2);
        viewer.changed();
      },
    }));
  }

  reset() {
    [this.turn, this.tilt] = [0, 0.15];
  }

  /** A function from a point to its screen x and y and its depth behind the screen, in pixels. */
  projection() {
    const { centre, axes: [right, down, away], radius } = this.viewer.model.camera;
    const turned = (a, b, angle) => add(times(a, Math.cos(angle)), times(b, Math.sin(angle)));
    const behind = turned(away, right, this.turn);
    const room = this.height - LEGEND_PIXELS;
    const scale = (0.46 * Math.min(this.width, room)) / radius;
    const [x, y, z] = [
      turned(right, away, -this.turn),
      turned(down, behind, -this.tilt),
      turned(behind, down, this.tilt),
    ].map((axis) => times(axis, scale));
    const [middle, level] = [this.width / 2, room / 2 + 8];
    return (point) => {
      const offset = subtract(point, centre);
      return [middle + dot(offset, x), level + dot(offset, y), dot(offset, z)];
    };
  }

  paint() {
    if (!this.begin()) return;
    const outlines = this.viewer.outlines();
    const endo = outlines.find(({ name }) => name === "endo");
    if (!endo) return this.write("No contour at this phase", this.width / 2, this.height / 2, "#ccd");
    const pixels = this.bitmap.pixels(this.width, this.height).fill(0);
    if (this.depths?.length !== pixels.length) this.depths = new Float32Array(pixels.length);
    this.depths.fill(Infinity);
    this.rasterise(pixels, endo, this.vertexColours());
    for (const valve of outlines.filter(({ name }) => name === "valve")) {
      this.rasterise(pixels, valve, () => channels(valve.colour));
    }
    this.context.drawImage(this.bitmap.finish(), 0, 0, this.width, this.height);
    for (const { label, position } of this.viewer.model.camera.walls) {
      const [x, y, depth] = this.projection()(position);
      if (depth < 20) this.write(label, x, y);
    }
    this.paintLegend();
  }

  /** A function from a vertex to its red, green and blue. */
  vertexColours() {
    const { colouring, segment, vertex_segments } = this.viewer.model;
    if (!colouring.values) return () => PLAIN;
    const { low, high } = colouring;
    const values = entry(colouring.values, this.viewer.phase);
    const palette = colouring.palette.map(channels);
    return (vertex) => {
      if (segment && vertex_segments[vertex] === segment) return CHOSEN;
      const share = clamp((values[vertex] - low) / (high - low), 0, 1);
      return palette[Math.round(share * (palette.length - 1))] ?? MISSING;
    };
  }

  rasterise(pixels, { name, vertices, faces }, colourOf) {
    const project = this.projection();
    const points = Array.from({ length: vertices.length / 3 }, (_, n) => project(pointAt(vertices, n)));
    const visible = [];
    const normals = points.map(() => [0, 0, 0]);
    for (let face = 0; face < faces.length; face += 3) {
      const [a, b, c] = [faces[face], faces[face + 1], faces[face + 2]];
      const normal = cross(subtract(points[b], points[a]), subtract(points[c], points[a]));
      for (let k = 0; k < 3; k++) {
        normals[a][k] += normal[k];
        normals[b][k] += normal[k];
        normals[c][k] += normal[k];
      }
      // The closed wall hides its own far side.
      if (normal[2] < 0 || name !== "endo") visible.push([a, b, c]);
    }
    const colours = normals.map((normal, n) =>
      times(colourOf(n), 0.5 + (0.5 * Math.abs(normal[2])) / (Math.sqrt(dot(normal, normal)) || 1)),
    );
    for (const [a, b, c] of visible) {
      this.fill(pixels, points[a], points[b], points[c], colours[a], colours[b], colours[c]);
    }
  }

  /** One triangle with blended corner colours, where it is nearer than what is there. */
  fill(pixels, a, b, c, colourA, colourB, colourC) {
    const { width, height, depths } = this;
    const area = (b[0] - a[0]) * (c[1] - a[1]) - (c[0] - a[0]) * (b[1] - a[1]);
    const left = Math.max(Math.ceil(Math.min(a[0], b[0], c[0])), 0);
    const right = Math.min(Math.max(a[0], b[0], c[0]), width - 1);
    const bottom = Math.min(Math.max(a[1], b[1], c[1]), height - 1);
    for (let y = Math.max(Math.ceil(Math.min(a[1], b[1], c[1])), 0); y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const u = ((b[0] - x) * (c[1] - y) - (c[0] - x) * (b[1] - y)) / area;
        const v = ((c[0] - x) * (a[1] - y) - (a[0] - x) * (c[1] - y)) / area;
        const w = 1 - u - v;
        const depth = u * a[2] + v * b[2] + w * c[2];
        if (!(u >= 0 && v >= 0 && w >= -1e-9 && depth < depths[y * width + x])) continue;
        depths[y * width + x] = depth;
        pixels[y * width + x] = rgba(
          u * colourA[0] + v * colourB[0] + w * colourC[0],
          u * colourA[1] + v * colourB[1] + w * colourC[1],
          u * colourA[2] + v * colourB[2] + w * colourC[2],
        );
      }
    }
  }

  paintLegend() {
    const { values, low, high, palette, label } = this.viewer.model.colouring;
    if (!values) return;
    const length = Math.min(0.5 * this.width, 240);
    const [left, top] = [(this.width - length) / 2, this.height - 16];
    const ramp = this.context.createLinearGradient(left, 0, left + length, 0);
    palette.forEach((colour, n) => ramp.addColorStop(n / (palette.length - 1), colour));
    this.context.fillStyle = ramp;
    this.context.fillRect(left, top, length, 8);
    this.write(label, this.width / 2, top - 10);
    this.write(`${Number(low.toPrecision(2))}`, left - 18, top + 4);
    this.write(`${Number(high.toPrecision(2))}`, left + length + 18, top + 4);
  }
}

function channels(hex) {
  const value = parseInt(hex.slice(1), 16);
  return [value >> 16, (value >> 8) & 255, value & 255];
}
