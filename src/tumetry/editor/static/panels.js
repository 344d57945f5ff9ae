// The queue and the side panel, from data. Users' text only ever goes in as text.
export const $ = id => document.getElementById(id);
const SHOWN_IN_QUEUE = 300;

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const badge = (word, text = word) => make("span", { className: `badge ${word}` }, text);

export function number(value) {
  if (value == null) return "–";
  return Number.isInteger(value) ? `${value}` : value.toFixed(Math.abs(value) >= 99.95 ? 0 : Math.abs(value) >= 9.995 ? 1 : 2);
}

export function options(select, entries, value) {
  select.replaceChildren(...entries.map(([key, text]) => make("option", { value: key }, text)));
  Object.assign(select, { value, hidden: entries.length < 2 });
}

export function drawQueue(studies, folder) {
  const wanted = $("filter").value.toLowerCase();
  const rows = studies.filter(study => study.patient_id.toLowerCase().includes(wanted)).slice(0, SHOWN_IN_QUEUE);
  $("progress").textContent = `${studies.filter(study => study.state === "signed").length} of ${studies.length} signed`;
  $("queue").replaceChildren(...rows.map(study => make("li", {},
    make("a", { href: `#${study.folder}`, title: study.why, ariaCurrent: study.folder === folder }, study.patient_id,
      make("small", {}, study.timepoint, badge(study.state || (study.doubt >= 1 ? "check" : "")))))));
}

export function drawStudy(study, response, selected, on) {
  document.body.dataset.modality = study.modality;
  $("patient").textContent = study.patient_id;
  $("timepoint").textContent = `${study.modality} · ${study.timepoint}`;
  $("totals").replaceChildren(...Object.entries(study.totals).map(([title, value]) =>
    make("div", {}, make("span", {}, title), make("b", {}, number(value)))));
  const warnings = [...study.findings, ...(response?.findings ?? [])].filter(finding => finding.severity === "warning");
  $("findings").replaceChildren(...warnings.map(finding => make("li", { title: finding.remedy }, finding.message)));
  $("outdated").hidden = !study.outdated;
  $("undo").disabled = !study.can_undo;
  $("state").textContent = { "": "Automatic result", edited: "Edited, not signed", signed: `Signed by ${study.signed_by}` }[study.state]
    ?? "Changed: sign to update the tables";
  const matchOf = id => response?.matches.find(match => match.after.includes(id));
  $("foci").replaceChildren(...study.foci.map(focus => {
    const id = focus.lesion_id, unsure = focus.confidence >= 0.25 && focus.confidence < 0.8, fate = matchOf(id)?.fate;
    const box = make("input", { type: "checkbox", checked: !focus.reason, ariaLabel: `Count focus ${id}`, onchange: () => on.toggle(id) });
    return make("tr", { className: focus.status + (unsure ? " unsure" : ""), ariaSelected: id === selected, onclick: event => void (event.target !== box && on.select(id)) },
      make("td", {}, box), make("td", {}, id),
      make("td", { className: "text" }, focus.reason || focus.name || focus.organ, " ", fate && fate !== "persisting" ? badge(fate) : ""),
      make("td", {}, number(focus.suv_max)), make("td", {}, number(focus.mtv_ml)));
  }));
  $("foci").querySelector('[aria-selected="true"]')?.scrollIntoView({ block: "nearest" });
  const focus = study.foci.find(other => other.lesion_id === selected);
  $("chosen").hidden = !focus;
  if (focus) {
    $("chosen-name").textContent = `${focus.reason ? "Focus" : "Lesion"} ${selected}`;
    $("confirm").hidden = !!focus.reason || focus.confidence == null;
    $("toggle").textContent = focus.reason ? "Count" : "Exclude";
    if (document.activeElement !== $("threshold")) $("threshold").value = focus.threshold_suv?.toFixed(2) ?? "";
    $("match-label").hidden = !response || !!focus.reason;
    const known = [...new Set(response?.matches.flatMap(match => match.before))].filter(Boolean).sort((a, b) => a - b);
    const now = (matchOf(selected)?.before ?? []).join(), choices = new Map([["", "not there"], ...known.map(n => [`${n}`, `lesion ${n}`])]);
    if (!choices.has(now)) choices.set(now, now === "0" ? "faint" : `lesions ${now}`);
    options($("match"), [...choices], now);
  }
  drawResponse(response);
}

function drawResponse(response) {
  $("response").hidden = !response;
  if (!response) return;
  const count = fate => response.matches.filter(match => match.fate === fate).length;
  const signed = value => (value == null ? "–" : `${value > 0 ? "+" : ""}${value.toFixed(0)}%`.replace("-", "−"));
  $("response").replaceChildren(
    make("p", {}, ...Object.entries(response.verdicts).map(([name, { category, rule }]) => make("span", { title: rule }, `${name} `, badge(category ?? "none")))),
    make("p", { className: "soft" }, ...Object.entries(response.changes).map(([name, value]) => make("span", {}, `${name} ${signed(value)}`)),
      make("span", {}, `${count("new")} new, ${count("vanished")} gone`)));
}
