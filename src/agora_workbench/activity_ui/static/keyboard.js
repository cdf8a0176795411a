// Single-key shortcuts, and the dialog that lists them.

import { byId, fill, h } from "./dom.js";

export function listenForKeys(timeline) {
  const press = (id) => () => byId(id).hidden || byId(id).click();
  const shortcuts = new Map([
    ["j", ["Next entry", () => timeline.step(1)]],
    ["k", ["Previous entry", () => timeline.step(-1)]],
    ["l", ["Jump to the latest", () => timeline.showLatest()]],
    ["c", ["Copy a link to the entry", () => document.activeElement.closest(".entry")?.querySelector(".copy-link").click()]],
    ["/", ["Search", () => (byId("search").focus(), byId("search").select())]],
    ["f", ["Show only failures", press("failures")]],
    ["s", ["Go to the sessions, then use the arrow keys", () => byId("sessions").querySelector("[aria-current]")?.focus()]],
    ["v", ["See the session's variables", press("variables")]],
    ["t", ["Light or dark theme", press("theme")]],
    ["?", ["Show these shortcuts", press("show-keys")]],
  ]);
  fill(byId("keys"), [...shortcuts].map(([key, [meaning]]) => [h("dt", null, h("kbd", null, key.toUpperCase())), h("dd", null, meaning)]));

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.target.matches("input, select")) {
      if (event.key === "Escape" || (event.key === "Enter" && event.target.id === "search")) byId("scroller").focus();
      return;
    }
    const links = [...byId("sessions").querySelectorAll("a")];
    const arrow = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const action = arrow && links.includes(event.target)
      ? () => links[links.indexOf(event.target) + arrow]?.focus()
      : shortcuts.get(event.key.toLowerCase())?.[1];
    if (!action) return;
    event.preventDefault();
    action();
  });
}
