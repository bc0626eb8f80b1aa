// Shows the report of the model's steps, and walks through their phases.

import { $ } from "./dom.js";

let phases = []; // of all steps, in order
let current = -1; // -1 shows all steps whole

// The server has escaped the user's text in `html`.
export function showSteps(html) {
  $("report").innerHTML = html;
  phases = [...$("report").querySelectorAll(".step")].flatMap(phasesOf);
  $("stepper").hidden = $("legend").hidden = !phases.length;
  $("unchanged").hidden = phases.length > 0;
  $("steps").hidden = false;
  showPhase(-1);
}

// A step has only the phases in which something happened.
function phasesOf(step, number) {
  const hasPlaceholders = step.querySelector("[data-placeholders]");
  return [
    { name: "deleting", action: "delete", change: step.querySelector("del") },
    { name: "opening", action: "insert placeholders", change: hasPlaceholders },
    { name: "filling", action: hasPlaceholders ? "fill them" : "insert", change: step.querySelector("ins") },
  ]
    .filter(({ change }) => change)
    .map((phase) => ({ ...phase, number }));
}

function showPhase(wanted) {
  current = Math.max(-1, Math.min(wanted, phases.length - 1));
  const phase = phases[current];
  $("report").querySelectorAll(".step").forEach((step, number) => {
    step.className = "step";
    if (phase && number >= phase.number) step.classList.add(number === phase.number ? phase.name : "later");
  });
  $("stage").textContent = phase ? `Step ${phase.number + 1}: ${phase.action}` : "All steps";
  // A disabled button would lose the keyboard's focus.
  $("back").setAttribute("aria-disabled", !phase);
  $("next").setAttribute("aria-disabled", current === phases.length - 1);
  // Show the whole row, or its first change if it is taller than the screen.
  for (const part of phase ? [phase.change.closest(".step"), phase.change] : []) {
    part.scrollIntoView({ block: "nearest" });
  }
}

$("back").onclick = () => showPhase(current - 1);
$("next").onclick = () => showPhase(current + 1);
