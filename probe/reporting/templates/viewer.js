"use strict";
const LEVELS = 15;

async function unpack(source) {
  const [layers, heads, queries, patches] = source.dataset.shape.split(",").map(Number);
  const bytes = Uint8Array.from(atob(source.dataset.weights), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  const rows = layers * heads * queries;
  await source.decode();
  return { heads, queries, patches, peaks: new DataView(buffer, 0, 2 * rows), levels: new Uint8Array(buffer, 2 * rows) };
}

for (const viewer of document.querySelectorAll(".viewer")) {
  const [stimulus, layer, head] = viewer.querySelectorAll("select");
  const canvas = viewer.querySelector("canvas");
  const sources = viewer.querySelectorAll("img");
  const across = Math.sqrt(sources[0].dataset.shape.split(",")[3]);
  const unpacked = [];
  let patch = null; // null is the first token: the class token, if there is one

  async function draw() {
    const chosen = stimulus.selectedIndex;
    const { heads, queries, patches, peaks, levels } = await (unpacked[chosen] ??= unpack(sources[chosen]));
    if (chosen !== stimulus.selectedIndex) return;
    if (queries === patches) patch ??= 0;
    const query = patch === null ? 0 : queries - patches + patch;
    const row = (layer.selectedIndex * heads + head.selectedIndex) * queries + query;
    const side = canvas.width / across;
    const cell = (index) => [(index % across) * side, Math.floor(index / across) * side, side, side];
    const context = canvas.getContext("2d");
    context.drawImage(sources[chosen], 0, 0, canvas.width, canvas.height);
    levels.subarray(row * patches, (row + 1) * patches).forEach((level, key) => {
      context.fillStyle = `rgb(230 97 0 / ${0.8 * (level / LEVELS) ** 2})`;
      context.fillRect(...cell(key));
    });
    Object.assign(context, { strokeStyle: "#0072b2", lineWidth: 3 });
    if (patch !== null) context.strokeRect(...cell(patch));
    const from = patch === null ? "the first prefix token" : `row ${Math.floor(patch / across)}, column ${patch % across}`;
    const peak = (100 * peaks.getUint16(2 * row, true)) / 0xffff;
    viewer.querySelector("output").textContent = `From ${from}. The darkest patch gets ${peak.toFixed(1)}%.`;
  }

  function choose(row, column) {
    const inside = (index) => Math.min(across - 1, Math.max(0, Math.floor(index)));
    patch = inside(row) * across + inside(column);
    draw();
  }

  const point = (event) => choose((event.offsetY / canvas.clientHeight) * across, (event.offsetX / canvas.clientWidth) * across);
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerdown", point);
  canvas.addEventListener("keydown", (event) => {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(Math.floor(patch / across) + step[0], (patch % across) + step[1]);
  });
  viewer.querySelector("button").addEventListener("click", () => { patch = null; draw(); });
  viewer.addEventListener("change", draw);
  viewer.hidden = false;
  draw();
}
