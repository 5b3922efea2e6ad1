// The Pens tab: a polygon editor for a camera's pens and ignored areas.
import { $, callApi, catchErrors, createElement, getPointerPosition, showError, startDrag, toPercent } from "./common.js";

// The Okabe-Ito palette, which is color-blind safe.
const PEN_COLORS = ["#f0e442", "#56b4e9", "#e69f00", "#00c891", "#e08dbb"], IGNORED_AREA_COLOR = "#b5b5b5";
const SNAP_DISTANCE = 0.015; // A click within this distance of an edge snaps to it.
const EDITING_HINT = "Drag a corner to move it, or a midpoint to add one. Double-click a corner to remove it.";
const DRAWING_HINT = "Click each corner in turn. To finish, click the first one again or press Enter.";

let cameras, camera, areas = [], draftArea = null, isDirty = false;

export async function openPensTab() {
  if (cameras) return;
  cameras = await callApi("outlines");
  $("camera").replaceChildren(...cameras.map(({ camera: name }) => new Option(name, name)));
  selectCamera(cameras[0]);
  $("pens-tab").inert = false; // The controls need a selected camera.
}

function selectCamera(selectedCamera) {
  const { pens, ignore } = structuredClone((camera = selectedCamera).outlines);
  areas = [
    ...Object.entries(pens).map(([key, pen]) => ({ isPen: true, key, ...pen })),
    ...ignore.map((outline) => ({ outline })),
  ];
  [draftArea, isDirty] = [null, false];
  $("snapshot-message").textContent = "Reading the recording…";
  $("snapshot").hidden = true;
  $("snapshot").src = `snapshot.jpg?${new URLSearchParams({ camera: camera.camera, version: camera.version })}`;
  renderAreaList();
}

const getAreaColor = (area) => (area.isPen ? PEN_COLORS[areas.indexOf(area) % PEN_COLORS.length] : IGNORED_AREA_COLOR);

function renderAreaList() {
  $("areas").replaceChildren(...areas.map((area) => {
    const createInput = (name, label) => createElement("input", {
      value: area[name] ?? "", placeholder: label, ariaLabel: label, maxLength: 64,
      oninput: (event) => applyEdit(() => (area[name] = event.target.value.trim())),
    });
    const fields = area.isPen
      ? [createInput("key", "Key"), createInput("name", "Display name")]
      : [createElement("span", {}, "Ignored area")];
    const deleteButton = createElement("button", { onclick: () => removeArea(area) }, "Delete");
    const row = createElement("li", {}, ...fields, deleteButton);
    row.style.setProperty("--area-color", getAreaColor(area));
    return row;
  }));
  renderOutlines();
}

function applyEdit(edit) {
  edit();
  isDirty = true;
  $("status").textContent = "Not saved yet";
  renderOutlines();
}

function removeArea(area) {
  if (draftArea === area) draftArea = null;
  applyEdit(() => areas.splice(areas.indexOf(area), 1));
  renderAreaList();
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function createEdge([[x1, y1], [x2, y2]]) {
  return createSvgElement("line", { x1: toPercent(x1), y1: toPercent(y1), x2: toPercent(x2), y2: toPercent(y2) });
}

function createAreaGroup(area) {
  const { outline } = area, isDraft = area === draftArea;
  const edges = outline.map((corner, index) => [corner, outline[(index + 1) % outline.length]]);
  if (isDraft) edges.pop();
  const midpoints = draftArea ? [] : edges.map(([[x1, y1], [x2, y2]]) => [(x1 + x2) / 2, (y1 + y2) / 2]);
  const corners = draftArea && !isDraft ? [] : outline;
  const createHandle = ([x, y], index, kind) => Object.assign(
    createSvgElement("circle", { cx: toPercent(x), cy: toPercent(y), r: kind === "corner" ? 8 : 5, class: kind }),
    { handle: { area, index, kind } },
  );
  const polygon = createSvgElement("polygon", { points: outline.join(" ") });
  const group = createSvgElement("g", {},
    createSvgElement("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, polygon),
    ...edges.map(createEdge),
    ...midpoints.map((point, index) => createHandle(point, index + 1, "midpoint")),
    ...corners.map((point, index) => createHandle(point, index, "corner")),
  );
  group.style.setProperty("--area-color", getAreaColor(area));
  return group;
}

function renderOutlines() {
  $("hint").textContent = draftArea ? DRAWING_HINT : EDITING_HINT;
  $("outlines").replaceChildren(...areas.map(createAreaGroup));
}

function startDrawing(area) {
  finishDrawing();
  document.activeElement.blur();
  applyEdit(() => areas.push((draftArea = area)));
  renderAreaList();
}

function finishDrawing() {
  if (draftArea?.outline.length < 3) return removeArea(draftArea);
  draftArea = null;
  renderOutlines();
}

function snapToEdge(coordinate) {
  if (coordinate < SNAP_DISTANCE) return 0;
  return coordinate > 1 - SNAP_DISTANCE ? 1 : coordinate;
}

let activeHandle = null;

$("outline-editor").onpointerdown = (event) => {
  const point = getPointerPosition($("outline-editor"), event).map(snapToEdge);
  activeHandle = event.target.handle;
  if (draftArea) return activeHandle ? finishDrawing() : applyEdit(() => draftArea.outline.push(point));
  if (!activeHandle) return;
  const { area, index, kind } = activeHandle;
  if (kind === "midpoint") applyEdit(() => area.outline.splice(index, 0, point));
  startDrag($("outline-editor"), event, (position) => applyEdit(() => (area.outline[index] = position)));
};

$("outline-editor").ondblclick = () => {
  if (activeHandle?.area.outline.length > 3) applyEdit(() => activeHandle.area.outline.splice(activeHandle.index, 1));
};

$("new-pen").onclick = () => {
  const isUnused = (key) => !areas.some((area) => area.key === key);
  const key = [...areas, null].map((_, index) => `${camera.camera.slice(0, 56)}-pen-${index + 1}`).find(isUnused);
  startDrawing({ isPen: true, key, outline: [] });
};
$("new-ignore").onclick = () => startDrawing({ outline: [] });

$("save").onclick = catchErrors(async () => {
  finishDrawing();
  const pens = areas.filter((area) => area.isPen), keys = new Set(pens.map((pen) => pen.key));
  if (!pens.length) throw new Error("Not saved: a camera needs a pen.");
  if (keys.has("") || keys.size < pens.length) throw new Error("Not saved: each pen needs a key of its own.");
  const outlines = {
    pens: Object.fromEntries(pens.map(({ key, name, outline }) => [key, { name, outline }])),
    ignore: areas.filter((area) => !area.isPen).map((area) => area.outline),
  };
  const response = await callApi("outlines", { ...camera, outlines }, "PUT");
  showError("");
  $("unsaved").hidden = !response.unsaved;
  if (response.unsaved) {
    const href = URL.createObjectURL(new Blob([response.unsaved], { type: "application/yaml" }));
    return Object.assign($("unsaved").querySelector("a"), { href, download: response.file });
  }
  selectCamera(Object.assign(camera, response));
  $("status").textContent = "Saved. The next run uses these outlines.";
});

$("camera").onchange = () => {
  if (isDirty && !confirm("Leave this camera's outlines unsaved?")) $("camera").value = camera.camera;
  else selectCamera(cameras[$("camera").selectedIndex]);
};
$("snapshot").onload = ({ target }) => {
  $("outline-editor").style.setProperty("--aspect", target.naturalWidth / target.naturalHeight);
  $("snapshot-message").textContent = "";
  target.hidden = false;
};
$("snapshot").onerror = () => {
  $("snapshot-message").textContent = "No recording of this camera can be read. penwatch check says why.";
};
addEventListener("keydown", ({ key }) => {
  if (draftArea && key === "Enter") finishDrawing();
  if (draftArea && key === "Escape") removeArea(draftArea);
});
addEventListener("beforeunload", (event) => isDirty && event.preventDefault());
