// The coloured 3-D surface. It is rasterised here, since hospital desktops often lack WebGL.

import { Bitmap, Tile, onDrag, rgba } from "cardiotrack/dom";
import { clamp, cross, dot, entry, pointAt, subtract } from "cardiotrack/geometry";

const PLAIN = [200, 205, 212];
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

  /** Screen x and y of a point, and its depth behind the screen, in CSS pixels. */
  project(point) {
    const { centre, axes, radius } = this.viewer.model.camera;
    const offset = subtract(point, centre);
    const [x, y, z] = axes.map((axis) => dot(offset, axis));
    const across = x * Math.cos(this.turn) - z * Math.sin(this.turn);
    const behind = x * Math.sin(this.turn) + z * Math.cos(this.turn);
    const room = this.height - LEGEND_PIXELS;
    const scale = (0.46 * Math.min(this.width, room)) / radius;
    return [
      this.width / 2 + scale * across,
      room / 2 + 8 + scale * (y * Math.cos(this.tilt) - behind * Math.sin(this.tilt)),
      scale * (y * Math.sin(this.tilt) + behind * Math.cos(this.tilt)),
    ];
  }

  paint() {
    if (!this.begin()) return;
    const outlines = this.viewer.outlines();
    const endo = outlines.find(({ name }) => name === "endo");
    if (!endo) return this.write("No contour at this phase", this.width / 2, this.height / 2, "#ccd");
    const pixels = this.bitmap.pixels(this.width, this.height).fill(0);
    if (this.depths?.length !== pixels.length) this.depths = new Float32Array(pixels.length);
    this.depths.fill(Infinity);
    this.rasterise(pixels, endo, (vertex) => this.colourOf(vertex));
    for (const valve of outlines.filter(({ name }) => name === "valve")) {
      this.rasterise(pixels, valve, () => channels(valve.colour));
    }
    this.context.drawImage(this.bitmap.finish(), 0, 0, this.width, this.height);
    for (const { label, position } of this.viewer.model.camera.walls) {
      const [x, y, depth] = this.project(position);
      if (depth < 20) this.write(label, x, y);
    }
    this.paintLegend();
  }

  colourOf(vertex) {
    const { colouring, segment, vertex_segments } = this.viewer.model;
    if (segment && vertex_segments?.[vertex] === segment) return [255, 255, 255];
    if (!colouring.values) return PLAIN;
    const { values, low, high, palette } = colouring;
    const value = values[Math.min(this.viewer.phase, values.shape[0] - 1) * values.shape[1] + vertex];
    if (!Number.isFinite(value)) return [110, 110, 110];
    const share = clamp((value - low) / (high - low), 0, 1);
    return channels(palette[Math.round(share * (palette.length - 1))]);
  }

  rasterise(pixels, { vertices, faces }, colourOf) {
    const points = Array.from({ length: vertices.length / 3 }, (_, n) =>
      this.project(pointAt(vertices, n)),
    );
    const normals = points.map(() => [0, 0, 0]);
    for (let face = 0; face < faces.length; face += 3) {
      const [a, b, c] = [faces[face], faces[face + 1], faces[face + 2]];
      const normal = cross(subtract(points[b], points[a]), subtract(points[c], points[a]));
      for (const n of [a, b, c]) for (let k = 0; k < 3; k++) normals[n][k] += normal[k];
    }
    const colours = normals.map((normal, n) => {
      const light = 0.5 + (0.5 * Math.abs(normal[2])) / (Math.hypot(...normal) || 1);
      return colourOf(n).map((channel) => channel * light);
    });
    for (let face = 0; face < faces.length; face += 3) {
      const [a, b, c] = [faces[face], faces[face + 1], faces[face + 2]];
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
