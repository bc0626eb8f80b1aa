// The page of `fairseq-levt serve`: it sends the form as the user types, and shows the results.

import { call } from "./api.js";
import { showCorrections } from "./corrections.js";
import { $, element, say } from "./dom.js";
import { showSteps } from "./steps.js";

const PAUSE = 500; // milliseconds without typing before the text is sent
const RETRY_PAUSES = [1000, 2000, 4000, 8000]; // after failures in a row; the last one repeats
const TEXT_FIELDS = ["text", "draft", "terms"];

let models = [];
let lastModel; // the label that was chosen before a reload
let request = new AbortController();
let failures = 0; // in a row
let timer;

const chosen = () => models[$("model").selectedIndex];

// Results for another text would mislead, and their offsets would be wrong.
function clear() {
  clearTimeout(timer);
  request.abort();
  for (const id of ["translation", "corrections", "steps"]) $(id).hidden = true;
}

async function run() {
  clear();
  const { signal } = (request = new AbortController());
  if ($("retry").hidden) say($("text").value.trim() ? "Working…" : "");
  try {
    // After a failure, the server may be another, with other models or a key.
    if (failures || !models.length) showModels(await call("page/models", null, signal));
    $("text").value.trim() ? await process(signal) : say("");
    failures = 0;
    if (document.activeElement === $("retry")) $("run").focus();
    $("retry").hidden = true;
  } catch (error) {
    if (!signal.aborted) fail(error);
  }
}

async function process(signal) {
  const post = (path, fields) => call(path, { ...fields, api_key: $("key").value.trim() }, signal);
  const [text, { source, target }] = [$("text").value, chosen()];
  const terms = $("terms").value.split("\n").filter((term) => term.trim());
  const extras = source ? { source, draft: $("draft").value, terms } : {};
  const checked = source ? null : await post("v2/check", { text, language: target });
  const report = await post("page/steps", { q: text, target, ...extras });
  signal.throwIfAborted();
  showSteps(report.html);
  source ? showTranslation(report) : showCorrections(checked.matches, report.refused);
}

function fail({ message, mayPass, status }) {
  const isAboutKey = status === 403 && message.includes("API key");
  if (isAboutKey) $("key-field").hidden = false;
  if (isAboutKey && !$("key").value) message = "This server needs an API key; enter it above.";
  say(mayPass ? `${message} Your text is kept, and the page will try again.` : message, true);
  $("retry").hidden = !mayPass;
  if (mayPass) timer = setTimeout(run, RETRY_PAUSES[failures] ?? RETRY_PAUSES.at(-1));
  failures += 1;
}

function showTranslation({ text, cut, refused }) {
  $("output").textContent = text;
  $("output").lang = chosen().target;
  $("copied").textContent = "";
  $("translation").hidden = false;
  const warnings = refused.length ? [...refused, "What is refused stays as it was."] : [];
  if (cut) warnings.push("Words may be missing; split the longest sentence.");
  say(warnings.join(" "), warnings.length > 0);
}

function showModels(about) {
  const wanted = $("model").value || lastModel;
  models = about.models;
  $("model").replaceChildren(...models.map(({ label }) => element("option", label)));
  $("model").selectedIndex = Math.max(0, models.findIndex(({ label }) => label === wanted));
  $("key-field").hidden = !about.needs_key;
  showChosenModel();
}

function showChosenModel() {
  const translates = !chosen() || chosen().source;
  $("extras").hidden = !translates;
  $("run").textContent = translates ? "Translate" : "Check";
}

const selectOutput = () => getSelection().selectAllChildren($("output"));

async function copy() {
  try {
    await navigator.clipboard.writeText($("output").textContent);
    $("copied").textContent = "Copied.";
  } catch {
    // Browsers keep that interface from a page on plain HTTP, unless it is on this machine.
    selectOutput();
    $("copied").textContent = document.execCommand("copy") ? "Copied." : "Press Ctrl+C to copy.";
  }
}

// The form outlives a reload, in this tab alone. The API key is not stored.
function restoreForm() {
  try {
    for (const id of TEXT_FIELDS) $(id).value ||= sessionStorage.getItem(id) ?? "";
    lastModel = sessionStorage.getItem("model");
  } catch {
    return; // The user has turned storage off.
  }
  const save = ({ target }) => target !== $("key") && sessionStorage.setItem(target.id, target.value);
  $("form").addEventListener("input", save, true);
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  run();
};
$("form").oninput = () => {
  clear();
  if ($("retry").hidden) say("");
  showChosenModel();
  timer = setTimeout(run, PAUSE);
};
$("retry").onclick = run;
$("copy").onclick = copy;
// With the focus on the translation, Ctrl+A selects just that, and Ctrl+C needs no selection.
$("output").onkeydown = (event) => {
  const key = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
  const hasSelection = $("output").contains(getSelection().anchorNode) && !getSelection().isCollapsed;
  if (key === "a" || (key === "c" && !hasSelection)) selectOutput();
  if (key === "a") event.preventDefault();
};

restoreForm();
run();
