// Elements and pointer gestures. Text always enters the page as text.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (label, title, onclick) =>
  element("button", { type: "button", title, onclick }, label);

/** Whether a key is for `node`. Inside another's page, such as a notebook, it must be pointed at. */
export function isKeyFor(node, event) {
  if (!node.isConnected || event.composedPath()[0].isContentEditable) return false;
  while (node && !node.matches?.(".cardiotrack-inline")) node = node.parentNode ?? node.host;
  return !node || node.matches(":hover");
}

/** Whether a key is meant for the field or menu that has the focus. */
export const isTyping = (event) =>
  event.composedPath()[0].matches("input:not([type=range], [type=checkbox]), select, textarea");

/** Follow drags on `target`. `begin(event)` returns `{move, end}`, or nothing to ignore one. */
export function onDrag(target, begin) {
  target.addEventListener("pointerdown", (down) => {
    const gesture = begin(down);
    if (!gesture) return;
    target.setPointerCapture(down.pointerId);
    let last = down;
    target.onpointermove = (event) => {
      gesture.move(event, event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    target.onlostpointercapture = () => {
      target.onpointermove = target.onlostpointercapture = null;
      if (last !== down) gesture.end?.();
    };
  });
}

/** A titled canvas that fills its cell, or the whole viewer when enlarged. */
export class Tile {
  constructor(viewer, name) {
    this.viewer = viewer;
    this.canvas = element("canvas", { role: "img", ariaLabel: name });
    this.context = this.canvas.getContext("2d");
    const enlarge = button("⤢", `Enlarge or restore ${name}`, () => {
      this.element.classList.toggle("enlarged");
    });
    this.caption = element("figcaption", {}, element("span", {}, name));
    this.element = element("figure", {}, this.canvas, this.caption, enlarge);
    this.observer = new ResizeObserver(() => viewer.repaint());
    this.observer.observe(this.canvas);
  }

  /** Clear the canvas for drawing in CSS pixels. False while it has no room. */
  begin() {
    const { canvas, context } = this;
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    const width = Math.round(this.width * devicePixelRatio);
    const height = Math.round(this.height * devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.width, this.height);
    context.font = "12px system-ui, sans-serif";
    context.lineJoin = context.lineCap = "round";
    return width > 0 && height > 0;
  }

  /** Text with a dark edge, readable on any image, and kept inside the tile. */
  write(text, x, y, colour = "#fff") {
    const { context } = this;
    const half = context.measureText(text).width / 2 + 6;
    const inside = Math.min(Math.max(x, half), this.width - half);
    Object.assign(context, { textAlign: "center", textBaseline: "middle", lineWidth: 3 });
    Object.assign(context, { strokeStyle: "#000", fillStyle: colour });
    context.setLineDash([]);
    context.strokeText(text, inside, y);
    context.fillText(text, inside, y);
  }
}

/** Pixels that can be drawn onto a canvas at any size. */
export class Bitmap {
  canvas = element("canvas");

  /** The RGBA words of an image of this size, to be filled before `finish`. */
  pixels(width, height) {
    if (this.image?.width !== width || this.image.height !== height) {
      Object.assign(this.canvas, { width, height });
      this.image = new ImageData(width, height);
    }
    return new Uint32Array(this.image.data.buffer);
  }

  finish() {
    this.canvas.getContext("2d").putImageData(this.image, 0, 0);
    return this.canvas;
  }
}

export const rgba = (red, green, blue, alpha = 255) =>
  (alpha << 24) | (blue << 16) | (green << 8) | red;
