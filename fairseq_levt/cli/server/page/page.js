// The page of `fairseq-levt serve`. A user's text goes into it only as text, except for the report
// of the steps, which the server has escaped.

const STAGES = [
  ["deleting", "delete"],
  ["opening", "insert placeholders"],
  ["filling", "fill them"],
];
const PAUSE = 500; // milliseconds without typing before the text is sent

const $ = (id) => document.getElementById(id);
let models = [];
let latest = 0; // the number of the last request; answers to earlier ones are dropped
let timer;
let stage = -1; // -1 shows all steps whole

const chosen = () => models[$("model").selectedIndex];

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function say(message, isError = false) {
  $("status").textContent = message;
  $("status").classList.toggle("error", isError);
}

async function post(path, fields) {
  const body = JSON.stringify({ ...fields, api_key: $("key").value });
  const response = await fetch(path, { method: "POST", headers: { "Content-Type": "application/json" }, body });
  if (response.ok) return response.json();
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

// Results for another text would mislead, and their offsets would be wrong.
function clear() {
  clearTimeout(timer);
  latest += 1;
  for (const id of ["translation", "corrections", "steps"]) $(id).hidden = true;
  say("");
}

async function run() {
  clear();
  const [number, text, { source, target }] = [latest, $("text").value, chosen()];
  if (!text.trim()) return;
  say("Working…");
  try {
    const terms = $("terms").value.split("\n").filter((term) => term.trim());
    const extras = source ? { source, draft: $("draft").value, terms } : {};
    const checked = source ? null : await post("v2/check", { text, language: target });
    const isPartial = checked?.warnings.incompleteResults;
    const report = isPartial ? null : await post("page/steps", { q: text, target, ...extras });
    if (number !== latest) return;
    if (report) showSteps(report.html);
    source ? showTranslation(report) : showCorrections(checked.matches, isPartial);
  } catch (error) {
    if (number === latest) say(error.message, true);
  }
}

function showTranslation({ text, cut }) {
  $("output").textContent = text;
  $("translation").hidden = false;
  say(cut ? "Words may be missing; split the longest sentence." : "", cut);
}

function showCorrections(matches, isPartial) {
  const count = () => {
    const left = $("suggestions").children.length;
    $("corrections").hidden = !left;
    const summary = left === 1 ? "1 suggestion." : `${left || "No"} suggestions.`;
    say(summary + (isPartial ? " Some sentences were too long to check." : ""));
  };
  const items = matches.map((match) => {
    const { text, offset, length } = match.context;
    const replacement = match.replacements[0].value;
    const preview = element(
      "span",
      text.slice(0, offset),
      element("del", text.slice(offset, offset + length)),
      element("ins", replacement),
      text.slice(offset + length),
    );
    const [accept, dismiss] = [element("button", "Accept"), element("button", "Dismiss")];
    const item = element("li", preview, accept, dismiss);
    preview.title = match.message;
    accept.setAttribute("aria-label", `Accept: ${match.message}`);
    dismiss.onclick = () => {
      const following = item.nextElementSibling ?? item.previousElementSibling;
      (following?.querySelector("button") ?? $("text")).focus();
      item.remove();
      count();
    };
    accept.onclick = () => {
      // The offsets count UTF-16 units, as JavaScript's strings do.
      $("text").setRangeText(replacement, match.offset, match.offset + match.length);
      for (const other of matches) {
        if (other.offset > match.offset) other.offset += replacement.length - match.length;
      }
      dismiss.onclick();
    };
    return item;
  });
  $("suggestions").replaceChildren(...items);
  count();
}

function showSteps(html) {
  $("report").innerHTML = html;
  $("steps").hidden = false;
  showStage(-1);
}

function showStage(wanted) {
  const steps = [...$("report").querySelectorAll(".step")];
  const last = steps.length * STAGES.length - 1;
  stage = Math.max(-1, Math.min(wanted, last));
  const current = Math.floor(stage / STAGES.length);
  const [name, action] = STAGES[stage % STAGES.length] ?? [];
  steps.forEach((step, number) => {
    step.className = "step";
    if (stage >= 0 && number >= current) step.classList.add(number === current ? name : "later");
  });
  $("stepper").hidden = !steps.length;
  $("stage").textContent = stage < 0 ? "All steps" : `Step ${current + 1}: ${action}`;
  // A disabled button would lose the keyboard's focus.
  $("back").setAttribute("aria-disabled", stage < 0);
  $("next").setAttribute("aria-disabled", stage === last);
}

function showModel() {
  const { source } = chosen();
  $("extras").hidden = !source;
  $("run").textContent = source ? "Translate" : "Check";
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  run();
};
$("form").oninput = () => {
  clear();
  showModel();
  timer = setTimeout(run, PAUSE);
};
$("back").onclick = () => showStage(stage - 1);
$("next").onclick = () => showStage(stage + 1);

const about = await (await fetch("page/models")).json();
models = about.models;
$("model").append(...models.map(({ label }) => element("option", label)));
$("key-field").hidden = !about.needs_key;
showModel();
