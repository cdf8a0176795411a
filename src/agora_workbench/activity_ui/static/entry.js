// One entry of the timeline: a run, a batch or a one-line note, made of every event that belongs to it.

import { stopButton } from "./actions.js";
import { copy, h, refill } from "./dom.js";
import { amount, duration, elapsed, list, moment, shortId, terminalText, text, undisguised } from "./format.js";
import { highlightPython } from "./highlight.js";
import { icon } from "./icons.js";
import { describeNote } from "./notes.js";
import { display, failure, printedText, savedFiles, textBlock, toolCalls } from "./outputs.js";
import { addressOf, currentView, overview } from "./view.js";

const RUN_ENDS = ["code_executed", "code_failed", "job_finished"];
const RUN_PROGRESS = ["code_started", "job_started", "output"];
const CODE_LINES_SHOWN = 18;
const OUTCOMES = {
  cancelled: "Stopped",
  timeout: "Timed out",
  kernel_died: "Kernel died",
  out_of_memory: "Out of memory",
  interrupted: "Interrupted",
  shutdown: "Interrupted",
  session_closed: "Session closed",
};
const MARKS = { done: "check", failed: "close", stopped: "stop" };

export class Entry {
  // The first event, and the latest of each type.
  #first = null;
  #events = new Map();
  #parts = {};

  constructor(id) {
    this.id = id;
    this.element = null;
  }

  /** Returns false for an event that is already here. */
  add(event) {
    const isFirst = !(this.#first?.id <= event.id);
    const isLatest = !(this.#events.get(event.type)?.id >= event.id);
    if (isFirst) this.#first = event;
    if (isLatest) this.#events.set(event.type, event);
    return isFirst || isLatest;
  }

  draw() {
    const events = [this.#first, ...this.#events.values()].sort((a, b) => a.id - b.id);
    // A connector reports the code that it forwarded in one event.
    const end = events.findLast(({ type, code }) => RUN_ENDS.includes(type) || (type === "tool_called" && code));
    const facts = Object.assign({}, ...events, end, { timestamp: events[0].timestamp });
    facts.description = events.findLast((event) => event.description)?.description;
    this.element ??= h("article.entry", { id: `event-${this.id}`, tabindex: -1 }, this.#part("mark"), this.#part("body"));
    if (end || RUN_PROGRESS.includes(facts.type)) this.#drawRun(facts, end);
    else if (this.#events.has("batch_progress")) this.#drawBatch(facts);
    else this.#drawNote(facts);
    return this.element;
  }

  #part(name) {
    return (this.#parts[name] ??= h(`div.${name}`));
  }

  /** Give the entry its mark, and its parts in order. Each is a signature and what builds it. */
  #show(kind, status, symbol, parts) {
    Object.assign(this.element.dataset, { kind, status });
    refill(this.#part("mark"), [status, symbol], () => (status === "running" ? h("span.spinner") : icon(symbol)));
    for (const [name, [signature, build]] of Object.entries(parts)) {
      const part = this.#part(name);
      if (!part.parentNode) this.#part("body").append(part);
      refill(part, signature ?? null, build);
    }
  }

  #drawRun(run, end) {
    const failed = end && (run.success === false || run.type === "code_failed");
    const status = !end ? "running" : run.error_type === "cancelled" ? "stopped" : failed ? "failed" : "done";
    const outcome = failed && (Object.hasOwn(OUTCOMES, text(run.error_type)) ? OUTCOMES[run.error_type] : "Failed");
    const title = text(run.description) || (run.batch_id ? "Batch input" : "Ran code");
    // A connector sees such work begin, and not how it ends.
    const handedOver = run.background === true && tag("Started in the background");
    const tags = [this.#events.has("job_started") && tag("Background job"), handedOver, outcome && tag(outcome, status)];
    const printed = printedText(run);
    const warnings = failed ? "" : terminalText(run.stderr);
    const streams = this.#parts.printed?.querySelectorAll("pre") ?? [];
    const scrolledBack = [...streams].map((pre) => (pre.scrollHeight - pre.scrollTop - pre.clientHeight > 8 ? pre.scrollTop : null));

    this.#show("run", status, handedOver ? "tool" : MARKS[status], {
      head: [[title, status, tags.map(Boolean)], () => this.#head(run, h("h2", { title }, title), tags, status)],
      code: [run.code, () => codeBlock(text(run.code), run.batch_id ? 3 : CODE_LINES_SHOWN)],
      printed: [[printed, warnings], () => [textBlock("stdout", printed), textBlock("stderr", warnings)]],
      results: [
        end?.id,
        () => end && [list(run.displays).map(display), failed && failure(run), toolCalls(run), savedFiles(run), omitted(run)],
      ],
    });
    // Streaming output follows its own end, unless the viewer has scrolled back in it.
    if (streams.length) {
      this.#part("printed").querySelectorAll("pre").forEach((pre, i) => (pre.scrollTop = scrolledBack[i] ?? pre.scrollHeight));
    }
  }

  #drawBatch(batch) {
    const [total, completed, failed] = [batch.total, batch.completed, batch.failed].map(amount);
    const cancelled = this.#events.get("batch_cancelled")?.success;
    const isOver = batch.error || completed + failed >= total;
    const status = cancelled ? "stopped" : !isOver ? "running" : failed || batch.error ? "failed" : "done";
    const title = text(batch.description) || `Batch of ${total.toLocaleString("en")}`;
    const tags = [batch.description && tag("Batch"), cancelled && tag("Stopped", status)];
    this.#show("batch", status, "layers", {
      head: [[title, status], () => this.#head(batch, h("h2", { title }, title), tags, status)],
      code: [batch.code, () => codeBlock(text(batch.code), CODE_LINES_SHOWN)],
      results: [
        [completed, failed, batch.running, batch.error],
        () => [progress(batch, { isOver }), batch.error && failure({ error: batch.error })],
      ],
    });
  }

  #drawNote(event) {
    const { symbol, sentence, items = [], failed = event.success === false } = describeNote(event);
    this.#show("note", failed ? "failed" : "done", symbol, {
      head: [event.id, () => this.#head(event, h("p", null, sentence), [], "done")],
      results: [
        event.id,
        () => [items.length > 0 && h("div.items", null, items), event.error && h("p.error", null, text(event.error))],
      ],
    });
  }

  #head(facts, title, tags, status) {
    const address = addressOf({ event: this.id });
    const date = new Date(facts.timestamp * 1000);
    const showSession = facts.session_id && !currentView().session;
    const copyLink = () => copy(new URL(address, location.href).href, "Link");
    return [
      title,
      tags,
      h(
        "div.meta",
        null,
        h("button.quiet.copy-link", { onclick: copyLink, "aria-label": "Copy link", title: "Copy link (C)" }, icon("link")),
        overview.standalone && h("a.chip", { href: addressOf({ server: facts.server }), title: "Show only this server" }, facts.server),
        showSession && h("a.chip", { href: addressOf({ session: facts.session_id }), title: "Show only this session" }, shortId(facts.session_id)),
        amount(facts.number) > 0 && !facts.batch_id && h("span", null, `cell ${facts.number}`),
        status === "running" ? stopwatch(facts.timestamp) : facts.duration_ms != null && h("span", null, duration(facts.duration_ms)),
        h("a.permalink", { href: address, title: date.toLocaleString() }, h("time", { datetime: date.toISOString() }, moment(facts.timestamp))),
        status === "running" && stopButton(facts),
      ),
    ];
  }
}

const tag = (label, status) => h("span.tag", { "data-status": status }, label);

const omitted = (run) => run.omitted && h("p.aside", null, `Too large to keep: ${list(run.omitted).map(text).join(", ")}.`);

function codeBlock(source, linesShown) {
  const code = source.replace(/^\n+/, "").trimEnd();
  if (!code) return null;
  const lines = code.split("\n").length;
  const block = h("pre", { tabindex: 0 }, h("code", null, highlightPython(undisguised(code))));
  const copyButton = h("button.quiet.copy-code", { onclick: () => copy(source, "Code"), "aria-label": "Copy code", title: "Copy code" }, icon("copy"));
  // Hiding a line or two saves no room, and what a search found must be in sight.
  if (lines <= linesShown + 3 || currentView().q) return [block, copyButton];
  block.classList.add("folded");
  block.style.setProperty("--lines", linesShown);
  const toggle = ({ currentTarget }) => {
    const folded = block.classList.toggle("folded");
    currentTarget.textContent = folded ? `Show all ${lines} lines` : "Show less";
    currentTarget.ariaExpanded = String(!folded);
  };
  return [block, copyButton, h("button.expand", { onclick: toggle, "aria-expanded": "false" }, `Show all ${lines} lines`)];
}

export function progress(batch, { isOver = false } = {}) {
  const [total, completed, failed, running] = [batch.total, batch.completed, batch.failed, batch.running].map(amount);
  const share = (kind, number) => {
    const part = h(`span.${kind}`);
    part.style.width = `${(100 * number) / Math.max(total, 1)}%`;
    return part;
  };
  const range = { role: "progressbar", "aria-label": "Batch", "aria-valuemax": total, "aria-valuenow": completed + failed };
  const counts = [`${completed} of ${total} done`, failed && `${failed} failed`, !isOver && running && `${running} running`];
  return h(
    "div.progress",
    null,
    h("div.track", range, share("completed", completed), share("failed", failed)),
    h("span", null, counts.filter(Boolean).join(" · ")),
  );
}

export const stopwatch = (since) => h("span.stopwatch", { "data-since": since }, elapsed(Date.now() / 1000 - since));

setInterval(() => {
  for (const watch of document.querySelectorAll(".stopwatch")) watch.textContent = elapsed(Date.now() / 1000 - watch.dataset.since);
}, 1000);
