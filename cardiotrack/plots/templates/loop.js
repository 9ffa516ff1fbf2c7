const loop = document.getElementById("loop");
const frames = [...loop.querySelectorAll(".frame")];
const [button, slider, caption] = loop.querySelector(".controls").children;
const starts = [0];
for (const frame of frames) starts.push(starts.at(-1) + Number(frame.dataset.ms));
let request = null;

function show(index) {
  frames.forEach((frame, other) => frame.classList.toggle("shown", other === index));
  slider.value = index;
  caption.value = frames[index].dataset.caption;
}

function pause() {
  cancelAnimationFrame(request);
  request = null;
  button.textContent = "Play";
}

// The clock picks each frame, so a slow machine drops frames and keeps the heart rate.
function play() {
  const origin = performance.now() - starts[slider.valueAsNumber];
  const step = () => {
    const elapsed = (performance.now() - origin) % starts.at(-1);
    show(starts.findIndex((start) => start > elapsed) - 1);
    request = requestAnimationFrame(step);
  };
  button.textContent = "Pause";
  step();
}

button.addEventListener("click", () => (request === null ? play() : pause()));
slider.addEventListener("input", () => {
  pause();
  show(slider.valueAsNumber);
});
show(0);
if (!matchMedia("(prefers-reduced-motion: reduce)").matches) play();
