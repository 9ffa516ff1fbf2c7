// Vectors in patient millimetres, and where a plane cuts a surface.

export const add = (a, b) => [a[0] + b[0], a[1] + b[1], a[2] + b[2]];
export const subtract = (a, b) => [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
export const times = (a, factor) => [a[0] * factor, a[1] * factor, a[2] * factor];
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const cross = (a, b) => [
  a[1] * b[2] - a[2] * b[1],
  a[2] * b[0] - a[0] * b[2],
  a[0] * b[1] - a[1] * b[0],
];
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const pointAt = (points, n) => [points[3 * n], points[3 * n + 1], points[3 * n + 2]];

/** One entry along the first axis of an array from Python. A single entry serves every index. */
export function entry(array, index) {
  const size = array.length / array.shape[0];
  const start = Math.min(index, array.shape[0] - 1) * size;
  return new (Object.getPrototypeOf(array.constructor))(
    array.buffer,
    array.byteOffset + start * array.BYTES_PER_ELEMENT,
    size,
  );
}

/** Millimetres to the right of a plane's centre, below it, and off the plane. */
export function toPlane(plane, point) {
  const offset = subtract(point, plane.centre);
  return [dot(offset, plane.right), dot(offset, plane.down), dot(offset, plane.normal)];
}

export const fromPlane = (plane, x, y) =>
  add(plane.centre, add(times(plane.right, x), times(plane.down, y)));

/** The lines along which a plane cuts a mesh, as lists of [x, y, nearest vertex]. */
export function cutMesh(vertices, faces, plane) {
  const count = vertices.length / 3;
  const level = dot(plane.centre, plane.normal);
  const height = new Float64Array(count);
  for (let n = 0; n < count; n++) height[n] = dot(pointAt(vertices, n), plane.normal) - level;

  // Neighbouring faces wind alike, so each is entered by the edge through which the last was left.
  const exits = new Map();
  for (let face = 0; face < faces.length; face += 3) {
    let entrance, exit;
    for (let corner = 0; corner < 3; corner++) {
      const a = faces[face + corner];
      const b = faces[face + ((corner + 1) % 3)];
      if (height[a] < 0 && height[b] >= 0) entrance = a * count + b;
      if (height[a] >= 0 && height[b] < 0) exit = b * count + a;
    }
    if (entrance !== undefined) exits.set(entrance, exit);
  }

  const crossing = (edge) => {
    const [a, b] = [Math.floor(edge / count), edge % count];
    const share = height[a] / (height[a] - height[b]);
    const point = add(times(pointAt(vertices, a), 1 - share), times(pointAt(vertices, b), share));
    const [x, y] = toPlane(plane, point);
    return [x, y, share < 0.5 ? a : b];
  };
  const lines = [];
  for (let edge of exits.keys()) {
    const line = [crossing(edge)];
    while (exits.has(edge)) {
      const next = exits.get(edge);
      exits.delete(edge);
      line.push(crossing((edge = next)));
    }
    lines.push(line);
  }
  return lines;
}

/** A curve that lies in the plane, in the form that `cutMesh` gives. */
export function flattenCurve(vertices, order, plane) {
  const OFF_PLANE_MM = 5;
  const line = Array.from(order, (n) => toPlane(plane, pointAt(vertices, n)));
  if (line.some((point) => Math.abs(point[2]) > OFF_PLANE_MM)) return [];
  return [line.map(([x, y], n) => [x, y, order[n]])];
}

/** The vertices after the one nearest to `grip` is pulled by `shift`, as the server will have them. */
export function pull(vertices, grip, shift, { least, growth, most }) {
  const reach = Math.min(least + growth * Math.hypot(...shift), most);
  const points = Array.from({ length: vertices.length / 3 }, (_, n) => pointAt(vertices, n));
  const apart = (a, b) => Math.hypot(...subtract(a, b));
  const held = points.reduce((best, point) => (apart(point, grip) < apart(best, grip) ? point : best));
  return points.flatMap((point) => add(point, times(shift, Math.exp(-0.5 * (apart(point, held) / reach) ** 2))));
}
