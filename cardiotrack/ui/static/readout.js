// Markup that changes often. Unlike Panel's HTML pane, it does not make Bokeh lay the page out again.

export function render({ model, el }) {
  const show = () => (el.innerHTML = model.html);
  model.on("html", show);
  show();
  el.onchange = ({ target: { name, value } }) => model.send_msg({ name, value });
}
