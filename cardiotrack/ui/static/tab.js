// What only the browser can do: rewrite the address, keep edits, hear keys, and save a file.

import { element, isKeyFor, isTyping } from "cardiotrack/dom";

const KEPT = "cardiotrack:edits:";
const LAST_ADDRESS = "cardiotrack:address:";

const ACTIONS = {
  download({ name, data }) {
    const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  },
  keep({ key, value }) {
    if (value) localStorage.setItem(KEPT + key, JSON.stringify(value));
    else localStorage.removeItem(KEPT + key);
  },
  go: ({ address }) => location.assign(address),
};

export function render({ model, el }) {
  const showAddress = () => {
    if (!model.query || model.inline) return;
    history.replaceState(null, "", `?${model.query}`);
    // Uploads end with their page, so there is no way back to them.
    const way = model.query.includes("upload:") ? "" : location.search;
    sessionStorage.setItem(LAST_ADDRESS + location.pathname, way);
  };
  model.on("query", showAddress);
  showAddress();
  for (const link of document.querySelectorAll("header a:not([aria-current])")) {
    if (!model.inline) link.search ||= sessionStorage.getItem(LAST_ADDRESS + link.pathname) ?? "";
  }
  model.on("msg:custom", (message) => ACTIONS[message.kind](message));
  const kept = Object.entries(localStorage).filter(([key]) => key.startsWith(KEPT));
  model.kept = Object.fromEntries(kept.map(([key, text]) => [key.slice(KEPT.length), JSON.parse(text)]));

  document.addEventListener("keydown", (event) => {
    if (!/^[a-z]$/i.test(event.key) || event.altKey || event.repeat || isTyping(event)) return;
    if (!isKeyFor(el, event)) return;
    const held = event.ctrlKey || event.metaKey ? `ctrl+${event.shiftKey ? "shift+" : ""}` : "";
    const key = held + event.key.toLowerCase();
    // Without waiting for the server, lest the first letters of a reason act as keys.
    const reason = key === "r" && fieldsIn(document).find((field) => field.getRootNode().host?.matches(".reason"));
    if (!reason) return model.send_msg(key);
    event.preventDefault();
    reason.focus();
  });
  Bokeh.documents.at(-1)?.on_event("connection_lost", warnOfLostServer);
  if (model.inline) model.on("after_render", () => model.send_msg("drawn"));
  else giveKeysBack();
}

const fieldsIn = (root) =>
  [...root.querySelectorAll("*")].flatMap((node) =>
    node.shadowRoot ? fieldsIn(node.shadowRoot) : node.matches("input") ? [node] : [],
  );

/** A control that was worked with the pointer gives up the focus, so that keys reach the images. */
function giveKeysBack() {
  let keyedAt = 0;
  document.addEventListener("keydown", () => (keyedAt = performance.now()), true);
  const release = (controls) => (event) => {
    const control = event.composedPath().find((node) => node.matches?.(controls));
    const wasKeyed = event.type === "click" ? !event.detail : performance.now() - keyedAt < 50;
    if (!wasKeyed) setTimeout(() => control?.blur());
  };
  document.addEventListener("keyup", (event) => {
    if (["Enter", "Escape"].includes(event.key) && isTyping(event)) event.composedPath()[0].blur();
  });
  document.addEventListener("click", release("button, summary"));
  document.addEventListener("input", release("select, [type=checkbox], [type=file]"));
}

function warnOfLostServer() {
  if (document.querySelector("dialog")) return;
  const text = "The connection to the server is lost, so this page's numbers no longer follow it. ";
  const reload = element("button", { onclick: () => location.reload() }, "Reload");
  const notice = element("p", { role: "alert" }, text, "Your edits are kept in this browser.");
  document.body.appendChild(element("dialog", {}, notice, reload)).showModal();
}
