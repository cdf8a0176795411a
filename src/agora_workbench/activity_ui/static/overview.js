// Everything around the timeline: the list of sessions, the heading, notices, running work and the empty state.

import { stopButton } from "./actions.js";
import { byId, fill, h, refill } from "./dom.js";
import { progress, stopwatch } from "./entry.js";
import { age, count, shortId, text } from "./format.js";
import { icon } from "./icons.js";
import { addressOf, addressWith, currentView, mayAct, overview } from "./view.js";

const RUNNING_SHOWN = 3;
const STATES = new Map([
  ["hibernated", "hibernating"],
  ["closed", "closed"],
  ["expired", "expired"],
]);

const titleOf = (session) => session.title ?? "Untitled session";
const isGone = (session) => ["closed", "expired"].includes(session.status);

function stateOf(session) {
  const isRunning = overview.running.some((work) => work.session_id === session.session_id);
  return isRunning ? "running" : (STATES.get(session.status) ?? "idle");
}

export function drawOverview() {
  const view = currentView();
  drawSidebar(view);
  drawToolbar(view);
  drawRunning(view);
  drawDrops();
}

function drawSidebar(view) {
  const { viewer, servers, sessions } = overview;
  byId("server-name").textContent = overview.standalone ? count(servers.length, "server") : overview.name;
  byId("identity").textContent = viewer.signed_in ? `${viewer.identity}${viewer.is_operator ? " (operator)" : ""}` : "";
  byId("identity").title = byId("identity").textContent;
  byId("sign-out").hidden = !viewer.signed_in;

  const select = byId("server");
  const choices = [...new Set([...servers, view.server])].filter(Boolean);
  select.hidden = !overview.standalone && choices.length < 2 && !view.server;
  refill(select, choices, () => [h("option", { value: "" }, "All servers"), choices.map((name) => h("option", { value: name }, name))]);
  select.value = view.server;

  const nav = byId("sessions");
  // The list holds still under the pointer, and gives the keyboard its place back.
  if (nav.matches(":hover") && nav.dataset.view === location.hash && nav.dataset.count === String(sessions.length)) return;
  Object.assign(nav.dataset, { view: location.hash, count: sessions.length });
  const focused = nav.contains(document.activeElement) ? document.activeElement.dataset.session : null;
  const manyOwners = new Set(sessions.map((session) => session.owner)).size > 1;
  refill(nav, [view, sessions, sessions.map((session) => [stateOf(session), age(session.last_time)])], () => [
    h("a.all", { href: addressWith({ session: "" }), "aria-current": !view.session && "page", "data-session": "" }, icon("pulse"), "All activity"),
    h("h2", null, "Sessions"),
    sessions.length ? sessions.map((session) => sessionLink(session, view, manyOwners)) : h("p.aside", null, "None yet"),
  ]);
  if (focused != null) [...nav.querySelectorAll("a")].find((link) => link.dataset.session === focused)?.focus();
}

function sessionLink(session, view, showOwner) {
  const { session_id: id, runs, failures } = session;
  const state = stateOf(session);
  const origin = [overview.standalone && session.server, showOwner && session.owner].filter(Boolean).join(" · ");
  return h(
    "a.session",
    { href: addressWith({ session: id }), "aria-current": view.session === id && "page", "data-session": id, "data-state": state, title: `${id} (${state})` },
    h("span.dot", { role: "img", "aria-label": state }),
    h("span.name", null, titleOf(session)),
    h("span.age", null, age(session.last_time)),
    h("span.facts", null, h("code", null, shortId(id)), ` · ${count(runs, "run")}`, failures > 0 && [" · ", h("span.failures", null, `${failures} failed`)]),
    origin && h("span.facts", null, origin),
  );
}

function drawToolbar(view) {
  const session = overview.sessions.find(({ session_id }) => session_id === view.session);
  const title = session ? titleOf(session) : view.session ? `Session ${shortId(view.session)}` : view.server || "All activity";
  byId("title").textContent = title;
  document.title = `${title} · ${overview.name ?? "Agora Workbench"}`;
  const facts = session ? [stateOf(session), session.session_id] : [];
  refill(byId("subtitle"), facts, () => facts.map((fact) => ` · ${fact}`));
  byId("failures").ariaPressed = String(Boolean(view.failures));
  if (document.activeElement !== byId("search")) byId("search").value = view.q;
  for (const action of ["variables", "notebook"]) {
    byId(action).hidden = !session || isGone(session) || !mayAct(action, session.owner);
  }
}

function drawRunning(view) {
  // A batch stands for its inputs.
  const work = overview.running.filter(
    (item) => !(item.job_id && item.batch_id) && (!view.session || item.session_id === view.session) && (!view.server || item.server === view.server),
  );
  const shown = work.slice(-RUNNING_SHOWN);
  const dock = byId("running");
  dock.hidden = !work.length;
  refill(dock, [shown.map((item) => item.entry), work.length], () => [
    shown.map((item) =>
      h(
        "div.work",
        null,
        h("span.spinner"),
        h("a", { href: addressOf({ session: view.session, event: item.entry }) }, text(item.description) || (item.job_id ? "Running code" : "Running a batch")),
        item.job_id ? stopwatch(item.timestamp) : h("div.batch"),
        stopButton(item),
      ),
    ),
    work.length > shown.length && h("p.aside", null, `and ${work.length - shown.length} more`),
  ]);
  shown.forEach((item, i) => item.job_id || fill(dock.children[i].querySelector(".batch"), progress(item)));
}

function drawDrops() {
  const dropped = (overview.dropped ?? 0) + (overview.dropped_unrecorded ?? 0);
  const sentences = [
    dropped > 0 && `${count(dropped, "event")} dropped, so this history has gaps. The code itself ran as usual.`,
    overview.not_forwarded > 0 && `${count(overview.not_forwarded, "event")} dropped on the way to the standalone page.`,
  ].filter(Boolean);
  byId("drops").hidden = !sentences.length;
  refill(byId("drops"), sentences, () => [icon("alert"), sentences.join(" ")]);
}

export function drawEmptyState(isEmpty) {
  const { server, session, failures, q } = currentView();
  byId("empty").hidden = !isEmpty;
  refill(byId("empty"), [isEmpty, server, session, failures, q], () => {
    const clear = h("a.button", { href: "#" }, "Show all activity");
    if (!isEmpty) return null;
    if (q) return [icon("search"), h("h2", null, `Nothing matches “${q}”`), h("p", null, "Search looks for all of your words in descriptions, code, output and file names."), clear];
    if (failures) return [icon("check"), h("h2", null, "No failures"), h("p", null, "Anything that goes wrong will appear here."), clear];
    if (server || session) return [icon("search"), h("h2", null, "Nothing here"), h("p", null, "Its events are no longer kept, or are not yours to see."), clear];
    return [icon("pulse"), h("h2", null, "No activity yet"), h("p", null, "An agent's code, results and files appear here as they happen."), firstSteps()];
  });
}

function firstSteps() {
  const here = new URL("..", import.meta.url);
  const step = (words, command) => [h("p", null, words), h("pre", { tabindex: 0 }, command)];
  if (overview.standalone) {
    return h("div.steps", null, step("Start each server with this page's address:", `ACTIVITY_UI_URL=${here.href.slice(0, -1)} agora-workbench serve`));
  }
  const url = new URL("../mcp", here).href;
  return h(
    "div.steps",
    null,
    step("Point your agent's MCP client at:", url),
    !overview.viewer.signed_in && step("Or try it from a terminal:", `agora-workbench run --url ${url} -c "6 * 7"`),
  );
}
