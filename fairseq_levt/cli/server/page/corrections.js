// Lists a proofreader's suggestions, and applies those that the user accepts.

import { $, element, say } from "./dom.js";

// `refused` has a message for each sentence that could not be checked.
export function showCorrections(matches, refused) {
  const count = () => {
    const left = $("suggestions").children.length;
    $("corrections").hidden = !left;
    const summary = left === 1 ? "1 suggestion." : `${left || "No"} suggestions.`;
    say([summary, ...refused].join(" "));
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
      (following?.querySelector("button") ?? $("text")).focus({ preventScroll: Boolean(following) });
      item.remove();
      count();
    };
    accept.onclick = () => {
      // The offsets count UTF-16 units, as JavaScript's strings do.
      replace(match.offset, match.offset + match.length, replacement);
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

// Edits the text as typing does, which is the only way into the browser's history for undoing.
function replace(start, end, replacement) {
  const keepSuggestions = (event) => event.stopPropagation();
  $("text").addEventListener("input", keepSuggestions);
  $("text").focus({ preventScroll: true });
  $("text").setSelectionRange(start, end);
  document.execCommand("insertText", false, replacement);
  $("text").removeEventListener("input", keepSuggestions);
}

// The next suggestion takes the place of the last, so a double click or a held key would reach it.
$("suggestions").addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), true);
$("suggestions").onkeydown = (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z") {
    event.preventDefault();
    $("text").focus();
    document.execCommand(event.shiftKey ? "redo" : "undo");
  }
};
