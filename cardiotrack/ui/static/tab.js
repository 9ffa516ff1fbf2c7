// What only the browser can do: rewrite the address without adding history, and save a file.

import { element } from "cardiotrack/dom";

export function render({ model }) {
  const showAddress = () => {
    if (model.query) history.replaceState(null, "", `?${model.query}`);
  };
  model.on("query", showAddress);
  showAddress();
  model.on("msg:custom", ({ name, data }) => {
    const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}
