// The page: what is open, and what each click and key does.
import { $, drawQueue, drawStudy, number, options } from "./panels.js";
import { Viewer } from "./viewer.js";
import { Volume } from "./volume.js";

const BLENDS = {
  PET: { fused: "PET/CT", inverse: "PET", anatomy: "CT", lung: "CT, lung", bone: "CT, bone" },
  MRI: { plain: "Subtraction", anatomy: "Early phase", fused: "Fused" },
};
const CT_WINDOWS = { lung: [-1350, 150], bone: [-450, 1050] };
const NAVIGATION = "Wheel: slices · Ctrl+wheel: zoom · Shift+drag: pan · Right-drag: window · ↑↓: foci";
const look = { window: [0, 6], style: "fused", underWindow: null, outlines: true };
export const page = { studies: [], folder: null, plane: 1, study: null, response: null, current: null, earlier: null };
let tool = "look", firstPart = null, work = Promise.resolve(), messageTimer;

async function call(name, values = {}) {
  const reply = await fetch(`api/${name}`, { method: "POST", body: JSON.stringify(values) }).catch(() => {
    throw new Error("The server does not answer, so nothing more is saved. Start tumetry review again.");
  });
  if (!reply.ok) throw Object.assign(new Error((await reply.json().catch(() => ({}))).error ?? `the server failed (${reply.status}).`), { status: reply.status });
  return name === "volume" ? reply.arrayBuffer() : reply.json();
}

function tell(text) {
  clearTimeout(messageTimer);
  Object.assign($("message"), { textContent: text, hidden: !text });
  messageTimer = setTimeout(() => ($("message").hidden = true), 8000);
}

// Edits and openings happen one after another, each on what the last one left.
const inTurn = job => (work = work.then(job).catch(error => tell(error.message)));

// Runs one at a time, and afterwards once more if it was asked for meanwhile.
function latest(job) {
  let running = false, waiting = null;
  return async (...values) => {
    waiting = values;
    if (running) return;
    for (running = true; waiting; ) await job(...[waiting, (waiting = null)][0]).catch(error => tell(error.message));
    running = false;
  };
}

const viewers = () => [page.current, page.earlier].filter(Boolean);
const compared = () => page.study?.earlier.find(visit => visit.folder === $("beside").value) ?? page.study?.earlier[0];

function redraw() {
  viewers().forEach(viewer => viewer.draw());
  [$("low").value, $("high").value] = look.window.map(value => +value.toPrecision(3));
}

function refresh() {
  drawStudy(page.study, page.response, page.current.selected, { toggle, select });
  if (page.earlier) page.earlier.selected = page.response?.matches.find(match => match.after.includes(page.current.selected))?.before[0];
  redraw();
}

async function load(folder, plane = 1) {
  const [study, main] = await Promise.all([call("study", { folder, plane }), call("volume", { folder, plane, layer: "main" })]);
  return [study, new Volume(study.scene, main, study.scene.under && await call("volume", { folder, plane, layer: "under" }))];
}

async function open(folder, plane = 1) {
  document.body.ariaBusy = true;
  try {
    const loading = load(folder, plane);
    page.current ??= await Viewer.create($("current"), look, events).catch(() => {
      throw new Error("This page needs a browser with WebGL 2. The reports work without it.");
    });
    const [study, volume] = await loading;
    Object.assign(page, { folder, plane, study, response: null });
    const blends = Object.entries(volume.under ? BLENDS[study.modality] : { [study.modality === "PET" ? "inverse" : "plain"]: "" });
    Object.assign(look, { window: [...volume.window], style: blends[0][0], underWindow: null });
    options($("blend"), blends, look.style);
    options($("plane"), Array.from({ length: study.planes }, (_, n) => [n + 1, `Plane ${n + 1}`]), plane);
    options($("beside"), [...study.earlier.map(visit => [visit.folder, `Beside ${visit.timepoint}`]), ["", "Alone"]], study.earlier[0]?.folder ?? "");
    $("spin").hidden = volume.flat >= 0;
    $("earlier").hidden = true;
    page.current.show(study, volume);
    setTool("look");
    drawQueue(page.studies, folder);
    refresh();
    await new Promise(requestAnimationFrame);
    showEarlier().then(prepareNext);
  } finally {
    document.body.ariaBusy = false;
  }
}

const showEarlier = latest(async () => {
  const folder = $("beside").value;
  if (folder) {
    const shown = await load(folder);
    if (folder !== $("beside").value) return;
    $("earlier").hidden = false;
    (page.earlier ??= await Viewer.create($("earlier"), look, events)).show(...shown);
    link(page.current);
  } else $("earlier").hidden = true;
  await compare();
});

const compare = latest(async () => {
  const { folder, study } = page, earlier = compared()?.folder;
  if (!earlier || study.modality !== "PET") return;
  $("response").classList.add("stale");
  const response = await call("response", { folder, earlier });
  if (study !== page.study) return;
  page.response = response;
  $("response").classList.remove("stale");
  refresh();
});

const link = latest(async moved => {
  const other = viewers().find(viewer => viewer !== moved), { folder } = page;
  if (!other || $("earlier").hidden || page.study.modality !== "PET") return;
  const point = await call("locate", { folder, earlier: compared().folder, point_mm: moved.volume.toPatient(moved.cursor), forward: moved === page.earlier });
  if (folder === page.folder) Object.assign(other, { field: moved.field }).moveTo(other.volume.fromPatient(point), true);
});

function following() {
  const at = page.studies.findIndex(study => study.folder === page.folder);
  return [...page.studies.slice(at + 1), ...page.studies.slice(0, at)].find(study => study.state !== "signed");
}

function prepareNext() {
  if (following()) call("study", { folder: following().folder }).catch(() => {});
}

// `change` is the edit, or a function that gives it once the edits before it are done.
function edit(change) {
  const { folder, plane } = page;
  return inTurn(async () => {
    if (folder !== page.folder) return;
    const known = new Set(page.study.foci.map(focus => focus.lesion_id)), { run, revision } = page.study;
    try {
      const made = typeof change === "function" ? change() : change;
      page.study = await call("edit", { folder, plane, edit: made, seen: revision, reader: $("reader").value });
      tell(page.study.trouble);
    } catch (error) {
      tell(error.message);
      if (error.status === 409) page.study = await call("study", { folder, plane });
    }
    page.studies.find(study => study.folder === folder).state = page.study.state === "signed" ? "signed" : page.study.state && "edited";
    if (page.study.run !== run) return open(folder, plane);
    page.current.show(page.study, page.current.volume);
    page.current.selected = page.study.foci.find(focus => !known.has(focus.lesion_id))?.lesion_id ?? page.current.selected;
    drawQueue(page.studies, folder);
    refresh();
    requestAnimationFrame(() => compare());
  });
}

const focusOf = id => page.study.foci.find(focus => focus.lesion_id === id);
const toggle = id => focusOf(id) && edit(() => ({ action: focusOf(id)?.reason ? "count" : "exclude", lesion_id: id }));

function select(id) {
  const place = page.current.volume.hottest(id);
  page.current.selected = id;
  if (place) page.current.drag(place, true);
  refresh();
}

function setTool(name) {
  [tool, firstPart, document.body.dataset.tool] = [name, null, name];
  for (const button of $("tools").children) button.ariaPressed = button.dataset.tool === name;
  $("hint").textContent = name === "look" ? NAVIGATION : $("tools").querySelector('[aria-pressed="true"]').title;
  if (page.current) page.current.brush = ["paint", "erase"].includes(name) ? { radius: +$("radius").value } : null;
}

const events = {
  move: link,
  press(viewer, place) {
    if (viewer !== page.current || page.study.modality !== "PET") return;
    const id = viewer.volume.idAt(place), point = viewer.volume.toPatient(place);
    if (tool === "add") id ? focusOf(id).reason && toggle(id) : edit({ action: "add", points_mm: [point] });
    if (tool === "liver") edit({ action: "liver", points_mm: [point] }), setTool("look");
    if (tool === "split" && firstPart) edit({ action: "split", lesion_id: firstPart.id, points_mm: [firstPart.point, point] }), setTool("look");
    else if (tool === "split" && id) (firstPart = { id, point }), ($("hint").textContent = "Now click on the other part.");
    viewer.selected = id;
    refresh();
  },
  again: viewer => viewer === page.current && tool === "look" && toggle(viewer.selected),
  stroke(places, axis) {
    const { volume } = page.current, action = tool, points_mm = places.map(place => volume.toPatient(place));
    const stroke = { action, points_mm, radius_mm: +$("radius").value, axis: $("ball").checked ? null : 2 - axis };
    edit(() => ({ ...stroke, lesion_id: page.study.modality === "PET" ? focusOf(page.current.selected)?.lesion_id ?? volume.idAt(places[0]) : page.plane }));
  },
  hover({ volume }, place) {
    const value = volume.values[volume.voxelAt(place)];
    const where = volume.flat < 0 ? `    LPS ${volume.toPatient(place).map(mm => mm.toFixed(0)).join(", ")} mm` : "";
    $("readout").textContent = value === undefined ? "" : `${volume.unit} ${value.toFixed(2)}${where}`;
  },
  turn(angle) {
    for (const viewer of viewers()) (viewer.projection.angle = angle), viewer.volume?.flat < 0 && !viewer.section.hidden && viewer.projection.draw();
  },
  stretch(dx, dy) {
    const width = look.window[1] - look.window[0], low = Math.max(0, look.window[0] + (width * dx) / 600);
    look.window = [low, low + width * Math.exp(dy / 200)];
    redraw();
  },
};

const flip = button => (button.ariaPressed = button.ariaPressed !== "true");

function spin() {
  if ($("spin").ariaPressed !== "true") return;
  events.turn(page.current.projection.angle + 0.06);
  setTimeout(spin, 50);
}

function goOn() {
  if (following()) location.hash = following().folder;
}

for (const button of $("tools").children) button.onclick = () => setTool(button.dataset.tool);
for (const action of ["undo", "restart", "remeasure"]) $(action).onclick = () => edit({ action });
$("clear").onclick = () => edit({ action: "exclude", lesion_id: page.plane });
$("confirm").onclick = () => edit({ action: "count", lesion_id: page.current.selected });
$("toggle").onclick = () => toggle(page.current.selected);
$("sign").onclick = () => edit({ action: "sign" }).then(() => (page.study.state === "signed" ? goOn() : $("reader").focus()));
$("next").onclick = goOn;
$("radius").oninput = () => setTool(tool);
$("threshold").onchange = () => (edit({ action: "threshold", lesion_id: page.current.selected, threshold_suv: +$("threshold").value }), $("threshold").blur());
$("match").onchange = () => edit({ action: "match", lesion_id: page.current.selected, earlier: compared().timepoint, earlier_ids: $("match").value.split(",").filter(Boolean).map(Number) });
$("low").onchange = $("high").onchange = () => {
  if (+$("high").value > +$("low").value) look.window = [+$("low").value, +$("high").value];
  redraw();
};
$("blend").onchange = () => {
  const chosen = $("blend").value;
  Object.assign(look, { style: CT_WINDOWS[chosen] ? "anatomy" : chosen, underWindow: CT_WINDOWS[chosen] ?? null });
  redraw();
};
$("plane").onchange = () => inTurn(() => open(page.folder, +$("plane").value));
$("beside").onchange = () => showEarlier();
$("outlines").onclick = () => ((look.outlines = flip($("outlines"))), redraw());
$("spin").onclick = () => (flip($("spin")), spin());
$("filter").oninput = () => drawQueue(page.studies, page.folder);
addEventListener("change", ({ target }) => target.matches("select") && target.blur());
addEventListener("hashchange", () => inTurn(() => open(location.hash.slice(1))));
addEventListener("keydown", event => {
  if (!page.study || event.target.matches("select, input:not([type=checkbox])") || event.altKey) return;
  const key = event.key.toLowerCase(), { foci } = page.study, move = { arrowdown: 1, arrowup: -1 }[key];
  const button = [...document.querySelectorAll("[data-key]")].find(other => other.dataset.key === key && other.offsetParent);
  if ((event.ctrlKey || event.metaKey) && key !== "z") return;
  if (button) button.click();
  else if (move && foci.length) select(foci.at((Math.max(foci.indexOf(focusOf(page.current.selected)), -(move > 0)) + move) % foci.length).lesion_id);
  else if (key === "escape") setTool("look"), (page.current.selected = null), refresh();
  else return;
  event.preventDefault();
});

inTurn(async () => {
  const { studies, second } = await call("queue");
  page.studies = studies;
  $("role").textContent = second ? "second reader" : "review";
  drawQueue(studies);
  if (!studies.length) throw new Error("There is no finished study in this folder.");
  await open(studies.find(study => study.folder === location.hash.slice(1))?.folder ?? studies[0].folder);
});
