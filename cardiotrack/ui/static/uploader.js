// Send files a chunk at a time, each after the server has stored the last.

import { button, element } from "cardiotrack/dom";

export function render({ model }) {
  const progress = element("progress", { hidden: true, ariaLabel: "Upload progress" });
  const cancel = Object.assign(button("Cancel", "Stop the upload", () => (stopped = true)), {
    hidden: true,
  });
  let stopped = false;
  let onAnswer;
  model.on("msg:custom", (accepted) => onAnswer(accepted));
  const ask = (message) =>
    new Promise((resolve) => {
      onAnswer = resolve;
      model.send_msg(message);
    });

  async function sendAll(files) {
    Object.assign(progress, { max: files.reduce((sum, file) => sum + file.size, 1), value: 0 });
    if (!(await ask({ kind: "begin", size: progress.max }))) return;
    for (const file of files) {
      const name = file.webkitRelativePath || file.name;
      let start = 0;
      do {
        const data = await file.slice(start, (start += model.chunk_bytes)).arrayBuffer();
        if (stopped) return ask({ kind: "cancel" });
        if (!(await ask({ kind: "chunk", name, data }))) return;
        progress.value += data.byteLength;
      } while (start < file.size);
    }
    await ask({ kind: "end" });
  }

  async function upload(files) {
    if (!files.length || !progress.hidden) return;
    const show = (busy) => {
      for (const part of row.children) part.hidden = busy !== (part === progress || part === cancel);
    };
    stopped = false;
    show(true);
    await sendAll(files).finally(() => show(false));
  }

  function chooser(label, options) {
    const input = element("input", { type: "file", ariaLabel: label, ...options });
    input.onchange = () => upload([...input.files]).finally(() => (input.value = ""));
    return element("label", {}, label, input);
  }

  const row = element("div", { className: "row" }, chooser(model.label, { multiple: true }));
  if (model.folders) row.append(chooser("Upload folder", { webkitdirectory: true }));
  row.append(progress, cancel);
  row.ondragover = (event) => event.preventDefault();
  row.ondrop = (event) => {
    event.preventDefault();
    upload([...event.dataTransfer.files]);
  };
  return row;
}
