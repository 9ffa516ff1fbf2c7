// What the pointer does in an image view, under each tool.

import { onDrag } from "cardiotrack/dom";
import { add, clamp, fromPlane, pull, subtract } from "cardiotrack/geometry";

const GRIP_PIXELS = 14;

export function listen(tile) {
  const { canvas, viewer } = tile;
  onDrag(canvas, (event) => {
    if (event.button === 2 || viewer.tool === "contrast") return adjustContrast(viewer);
    if (viewer.tool === "clicks") return viewer.addClick(pointUnder(tile, event));
    const held = viewer.tool === "edit" && gripUnder(tile, event);
    if (held.mark) return moveMark(tile, held.mark, event);
    return held.outline ? moveOutline(tile, held.outline, event) : pan(tile);
  });
  canvas.addEventListener("pointermove", (event) => {
    const held = viewer.tool === "edit" && gripUnder(tile, event);
    canvas.classList.toggle("gripping", Boolean(held.mark ?? held.outline));
  });
  canvas.addEventListener("dblclick", (event) => {
    if (viewer.tool === "move") viewer.showPoint(pointUnder(tile, event));
  });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    viewer.look.zoom = clamp(viewer.look.zoom * Math.exp(-event.deltaY / 600), 0.5, 8);
    viewer.changed();
  }, { passive: false });
}

const pointUnder = (tile, event) =>
  fromPlane(tile.plane, ...tile.fromScreen(event.offsetX, event.offsetY));

/** The movable mark, or else the nearest editable outline, within reach of the pointer. */
function gripUnder(tile, event) {
  const [x, y] = tile.fromScreen(event.offsetX, event.offsetY);
  const pixelsTo = (point) => Math.hypot(point[0] - x, point[1] - y) * tile.scale;
  const mark = tile.marks.find(({ name, place }) => name && pixelsTo(place) < GRIP_PIXELS);
  if (mark) return { mark };
  let [outline, nearest] = [undefined, GRIP_PIXELS];
  for (const candidate of tile.outlines.filter(({ editable }) => editable)) {
    const distance = Math.min(...candidate.lines.flat().map(pixelsTo));
    if (distance < nearest) [outline, nearest] = [candidate, distance];
  }
  return { outline };
}

const pan = (tile) => ({
  move(_, right, down) {
    tile.pan = [tile.pan[0] + right / tile.scale, tile.pan[1] + down / tile.scale];
    tile.viewer.changed();
  },
});

const adjustContrast = (viewer) => ({
  move(_, right, down) {
    viewer.look.window = clamp(viewer.look.window + right / 300, 0.05, 3);
    viewer.look.level = clamp(viewer.look.level + down / 400, 0, 1);
    viewer.changed();
  },
});

const moveOutline = (tile, { name, vertices, reach }, down) =>
  drag(tile, name, down, (grip, shift) => pull(vertices, grip, shift, reach));

const moveMark = (tile, { name, position }, down) =>
  drag(tile, name, down, (_, shift) => add(position, shift), position);

/** Show `preview(grip, shift)` while the pointer moves, and then send the drag. */
function drag(tile, name, down, preview, grip) {
  const { viewer } = tile;
  const start = pointUnder(tile, down);
  viewer.pause();
  const { phase } = tile;
  let shift;
  grip ??= start;
  return {
    move(event) {
      shift = subtract(pointUnder(tile, event), start);
      viewer.preview(name, phase, preview(grip, shift));
    },
    end: () => viewer.send({ kind: "drag", name, phase, points: [...grip, ...shift] }),
  };
}
