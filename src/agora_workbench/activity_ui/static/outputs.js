// What a run produced: text, figures, tables, tracebacks, tool calls and files.

import { download } from "./actions.js";
import { h } from "./dom.js";
import { amount, count, duration, list, size, terminalText, text, undisguised } from "./format.js";
import { icon } from "./icons.js";
import { currentTheme, onThemeChange } from "./theme.js";
import { overview } from "./view.js";

const PICTURE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const FRAMED_TYPES = ["text/html", "image/svg+xml"];
const MAX_FRAME_HEIGHT = 640;
const TOOL_CALLS_SHOWN = 6;

export const textBlock = (kind, content) => content && h(`pre.stream.${kind}`, { tabindex: 0 }, content);

/** A table's plain form is also in stdout, for the agent. People need only the table. */
export function printedText(run) {
  let printed = text(run.stdout);
  for (const { mime_type, metadata } of list(run.displays)) {
    const plain = text(metadata?.text);
    const at = plain && mime_type !== "text/plain" ? printed.lastIndexOf(plain) : -1;
    if (at >= 0) printed = printed.slice(0, at) + printed.slice(at + plain.length).replace(/^\n/, "");
  }
  return terminalText(printed);
}

export function display({ mime_type, data }, index) {
  if (PICTURE_TYPES.includes(mime_type)) {
    const source = `data:${mime_type};base64,${data}`;
    const picture = h("img", { src: source, alt: `Figure ${index + 1}` });
    const onclick = ({ currentTarget }) => currentTarget.classList.toggle("full");
    return h("button.figure", { onclick, title: "Switch between fitted and full size" }, picture);
  }
  return FRAMED_TYPES.includes(mime_type) ? framed(mime_type, data) : textBlock("plain", terminalText(data));
}

function framed(mimeType, html) {
  const title = mimeType === "text/html" ? "HTML output" : "SVG output";
  const frame = h("iframe.output", { sandbox: "allow-scripts", title, src: new URL("frame.html", import.meta.url) });
  frame.addEventListener("load", () => frame.contentWindow.postMessage({ html, theme: currentTheme() }, "*"), { once: true });
  return frame;
}

const frames = () => [...document.querySelectorAll("iframe.output")];

addEventListener("message", ({ source, data }) => {
  const frame = frames().find((candidate) => candidate.contentWindow === source);
  if (frame) frame.style.height = `${Math.min(amount(data?.height) + 1, MAX_FRAME_HEIGHT)}px`;
});

onThemeChange(() => frames().forEach((frame) => frame.contentWindow.postMessage({ theme: currentTheme() }, "*")));

const STATES = { rolled_back: "Variables were rolled back to before this run.", lost: "The session's variables were lost." };

export function failure(run) {
  const [error, traceback] = [terminalText(run.error), terminalText(run.stderr)];
  return h(
    "div.failure",
    null,
    h("p.error", null, error || "The run failed."),
    traceback !== error && textBlock("traceback", traceback),
    Object.hasOwn(STATES, text(run.state)) && h("p.aside", null, STATES[run.state]),
  );
}

export function toolCalls(run) {
  const calls = list(run.tool_calls);
  if (!calls.length) return null;
  const longest = Math.max(...calls.map((call) => amount(call.duration_ms)), 0.001);
  const row = (call) => toolCall(call, amount(call.duration_ms) / longest);
  const rest = calls.slice(TOOL_CALLS_SHOWN);
  const showRest = ({ currentTarget }) => currentTarget.replaceWith(...rest.map(row));
  return h(
    "div.calls",
    null,
    calls.slice(0, TOOL_CALLS_SHOWN).map(row),
    rest.length > 0 && h("button.expand", { onclick: showRest }, `Show ${count(rest.length, "more tool call")}`),
  );
}

function toolCall(call, share) {
  const failed = call.success === false;
  const pairs = Object.entries(call.args ?? {}).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  const bar = h("span.bar", null, h("span"));
  bar.firstChild.style.width = `${Math.max(3, share * 100)}%`;
  const detail = (label, value) => [h("dt", null, label), h("dd", null, typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2))];
  return h(
    failed ? "details.call.failed" : "details.call",
    null,
    h(
      "summary",
      null,
      icon(failed ? "alert" : "tool"),
      h("code", null, h("b", null, text(call.tool_name)), `(${pairs.join(", ").slice(0, 300)})`),
      bar,
      h("span.timing", null, duration(call.duration_ms)),
    ),
    h("dl", null, detail("Arguments", call.args), failed ? detail("Error", call.error) : detail("Result", call.result)),
  );
}

export function savedFiles(run) {
  const files = list(run.saved_files);
  return files.length > 0 && h("div.files", null, files.map((file) => fileChip(file, run.session_id)));
}

export function fileChip(file, sessionId) {
  const [name, url] = [text(file.name), text(file.download_url)];
  const label = (symbol) => [icon(symbol), h("span.name", null, undisguised(name)), h("span.size", null, size(file.size_bytes))];
  const link = /^https?:\/\//i.test(url) && { href: url, rel: "noreferrer", target: "_blank" };
  if (!overview.actions.includes("download") || !sessionId) {
    return link ? h("a.file", link, label("download")) : h("span.file", null, label("file"));
  }
  // A stored link may name a port that the server has since left, or a file that is gone, so ask for a new one.
  const onclick = (click) => {
    click.preventDefault();
    download(click.currentTarget, "download", sessionId, name);
  };
  return h(link ? "a.file" : "button.file", { ...link, onclick }, label("download"));
}
