// Pans, searches and selects. An element with data-to="1-7" stands for layer 7 of plan 1, and #layer-1-7 describes it.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const search = document.querySelector("#search");
const shownTab = () => document.querySelector("main:not([hidden])");
const cameras = new Map();
let found = [];

class Camera {
  constructor(svg) {
    this.svg = svg;
    this.scene = svg.querySelector(".scene");
    const first = this.scene.getBBox();
    this.place((svg.clientWidth - first.width) / 2 - first.x, 16, 1);
    if (first.width > svg.clientWidth) this.place(Math.min(svg.clientWidth / 3, 16 - first.x), 16, 1);

    svg.addEventListener("pointerdown", () => (this.dragged = 0));
    svg.addEventListener("pointermove", (event) => {
      if (event.buttons !== 1) return;
      this.dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      if (this.dragged > 4) svg.setPointerCapture(event.pointerId); // Which also keeps it from being a click.
      this.place(this.x + event.movementX, this.y + event.movementY, this.scale);
    });
    svg.addEventListener("wheel", (event) => {
      event.preventDefault();
      const frame = svg.getBoundingClientRect();
      if (!event.ctrlKey) return this.place(this.x - event.deltaX, this.y - event.deltaY, this.scale);
      this.zoom(Math.exp(-event.deltaY / 300), event.clientX - frame.x, event.clientY - frame.y);
    });
  }

  place(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  zoom(factor, x = this.svg.clientWidth / 2, y = this.svg.clientHeight / 2) {
    const ratio = Math.min(Math.max(this.scale * factor, 0.01), 3) / this.scale;
    this.place(x - (x - this.x) * ratio, y - (y - this.y) * ratio, this.scale * ratio);
  }

  fit() {
    const box = this.scene.getBBox();
    const [width, height] = [this.svg.clientWidth, this.svg.clientHeight];
    const scale = Math.min((width - 32) / box.width, (height - 32) / box.height, 1);
    this.place(width / 2 - (box.x + box.width / 2) * scale, height / 2 - (box.y + box.height / 2) * scale, scale);
  }

  centre(node) {
    if (this.scale < 0.6) this.zoom(1 / this.scale);
    const [frame, box] = [this.svg.getBoundingClientRect(), node.getBoundingClientRect()];
    const across = box.left < frame.left || box.right > frame.right;
    const dx = across ? frame.x + frame.width / 2 - box.x - box.width / 2 : 0;
    this.place(this.x + dx, this.y + frame.y + frame.height / 2 - box.y - box.height / 2, this.scale);
  }
}

function showTab(id) {
  for (const tab of all("main")) tab.hidden = tab.id !== id;
  for (const button of all("[data-tab]")) button.setAttribute("aria-pressed", button.dataset.tab === id);
  const svg = shownTab().querySelector(".graph");
  if (svg && !cameras.has(id)) cameras.set(id, new Camera(svg));
  filter();
}

function choose(key, centre) {
  const section = document.getElementById(`layer-${key}`);
  const tab = section.closest("main");
  if (tab.hidden) showTab(tab.id);
  for (const each of all(".details section", tab)) each.hidden = each !== section;
  for (const each of all(".chosen", tab)) each.classList.remove("chosen");
  for (const each of all(`[data-to="${key}"], [data-ends~="${key}"]`, tab)) each.classList.add("chosen");
  tab.querySelector(".details").scrollTop = 0;
  tab.querySelector("tr.chosen").scrollIntoView({ block: "nearest" });
  if (centre) cameras.get(tab.id).centre(tab.querySelector(".graph g.chosen"));
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const tab = shownTab();
  const matches = new Set();
  for (const section of all(".details section[id]")) {
    const text = all(".sought", section).map((part) => part.textContent.toLowerCase()).join("\n");
    if (words.every((word) => text.includes(word))) matches.add(section.id.slice("layer-".length));
  }
  const keysOf = (element) => [element, ...all("[data-to]", element)].map((each) => each.dataset.to);
  for (const each of all("svg [data-to], .list tbody tr", tab)) {
    const hit = !words.length || keysOf(each).some((key) => matches.has(key));
    each.classList.toggle("missed", !hit);
    each.classList.toggle("found", hit && words.length > 0);
  }
  const rows = all(".list tr.found", tab);
  found = rows.map((row) => row.dataset.to).filter(Boolean);
  document.querySelector("#count").textContent = words.length ? `${rows.length} found` : "";
}

function sortBy(title) {
  const body = title.closest("table").tBodies[0];
  const sign = title.getAttribute("aria-sort") === "descending" ? 1 : -1;
  const text = (row) => row.cells[title.cellIndex].textContent;
  const order = title.classList.contains("number")
    ? (a, b) => (parseFloat(text(a)) || 0) - (parseFloat(text(b)) || 0)
    : (a, b) => text(a).localeCompare(text(b));
  for (const row of [...body.rows].sort((a, b) => sign * order(a, b))) body.append(row);
  for (const each of title.parentElement.cells) each.removeAttribute("aria-sort");
  title.setAttribute("aria-sort", sign < 0 ? "descending" : "ascending");
}

document.addEventListener("click", ({ target }) => {
  const layer = target.closest("[data-to]");
  const camera = cameras.get(shownTab().id);
  if (layer) choose(layer.dataset.to, !layer.closest(".graph"));
  else if (target.dataset.tab) showTab(target.dataset.tab);
  else if (target.dataset.zoom === "fit") camera.fit();
  else if (target.dataset.zoom) camera.zoom(Number(target.dataset.zoom));
  else if (target.matches("th")) sortBy(target);
});

search.addEventListener("input", () => {
  filter();
  if (found.length) choose(found[0], true);
});

search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !found.length) return;
  const at = found.indexOf(shownTab().querySelector("tr.chosen")?.dataset.to);
  choose(found.at((at + (event.shiftKey ? -1 : 1)) % found.length), true);
});

showTab(document.querySelector("main").id);
