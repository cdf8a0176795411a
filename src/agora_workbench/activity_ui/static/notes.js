// The sentence for each kind of event that takes one line: searches, skills, transfers and the life of a session.

import { h } from "./dom.js";
import { count, list, shortId, text } from "./format.js";
import { fileChip } from "./outputs.js";

const ITEMS_SHOWN = 8;
// Our servers' own descriptions of these events only say again what the sentence does.
const RESTATEMENT = /^(Searched|Loaded|Planned|Send|Receive|Called) /;

const strong = (value) => h("b", null, text(value));
const quoted = (value) => strong(`“${text(value)}”`);
const nameOf = (item) => text(item.name ?? item.id ?? item);

function found(...groups) {
  const names = groups.flatMap(list).map(nameOf);
  const rest = names.length - ITEMS_SHOWN;
  return [
    ...names.slice(0, ITEMS_SHOWN).map((name) => h("code.item", null, name)),
    ...(rest > 0 ? [h("span.aside", { title: names.slice(ITEMS_SHOWN).join(", ") }, `and ${rest} more`)] : []),
  ];
}

function search(symbol, what, event, ...groups) {
  const hits = groups.flatMap(list).length;
  const outcome = event.success === false ? "" : hits ? ` · ${count(hits, "result")}` : " · nothing found";
  const sentence = event.query ? [`Searched ${what} for `, quoted(event.query)] : `Listed ${what}`;
  return { symbol, sentence: [sentence, outcome], items: found(...groups) };
}

function sent(event) {
  const name = event.name ?? event.data_ref ?? event.variable_name;
  const uri = text(event.remote_uri);
  const isLink = event.destination === "user" && /^https?:\/\//i.test(uri);
  return {
    symbol: "send",
    sentence: [event.success === false ? "Could not send " : "Sent ", name ? strong(name) : "data", " to ", strong(event.destination)],
    items: isLink ? [fileChip({ name: name ?? "Download", download_url: uri })] : uri ? [h("code.item", null, uri)] : [],
  };
}

const SESSION_CHANGES = new Map([
  ["created", ["plus", "Session started"]],
  ["forked", ["fork", "Session forked"]],
  ["hibernated", ["moon", "Session hibernated"]],
  ["woken", ["pulse", "Session woke"]],
  ["closed", ["close", "Session closed"]],
  ["expired", ["close", "Session expired"]],
  ["kernel_died", ["alert", "The kernel died"]],
]);

const NOTES = {
  tool_search: (event) => search("search", "tools", event, event.matched_tools, event.matched_skills),
  data_searched: (event) => search("data", "the catalog", event, event.matched_artifacts),
  skill_loaded: (event) => ({
    symbol: "book",
    sentence: [event.success === false ? "Could not load the skill " : "Loaded the skill ", strong(event.skill_name)],
  }),
  workflow_planned: (event) => {
    const subjects = [["in", event.domain], ["from", event.current_state], ["to", event.target_state], ["around", event.tool_name]];
    const details = subjects.filter(([, value]) => value).map(([word, value]) => [` ${word} `, strong(value)]);
    return { symbol: "route", sentence: ["Planned a workflow", details, event.mode ? ` · ${text(event.mode).replaceAll("_", " ")}` : ""] };
  },
  artifact_published: sent,
  object_sent: sent,
  object_received: (event) => ({
    symbol: "receive",
    sentence: [
      event.success === false ? "Could not receive " : "Received ",
      strong(event.variable_name),
      event.source_server ? [" from ", strong(event.source_server)] : "",
    ],
  }),
  batch_cancelled: (event) => ({
    symbol: "stop",
    sentence: [event.success === false ? "Could not stop the batch " : "Stopped the batch ", strong(shortId(event.batch_id))],
  }),
  tool_called: (event) => ({
    symbol: "tool",
    sentence: ["Called ", strong(event.tool_name), event.upstream ? [" on ", strong(event.upstream)] : ""],
  }),
  session_changed: (event) => {
    const [symbol, words] = SESSION_CHANGES.get(event.status) ?? ["dot", `Session ${text(event.status)}`];
    const parent = event.parent_session_id ? [" from ", strong(shortId(event.parent_session_id))] : "";
    return { symbol, sentence: [words, parent], failed: event.status === "kernel_died" };
  },
};

export function describeNote(event) {
  const note = Object.hasOwn(NOTES, event.type)
    ? NOTES[event.type](event)
    : { symbol: "dot", sentence: strong(event.type.replaceAll("_", " ")) };
  const adds = event.description && !RESTATEMENT.test(text(event.description));
  return { ...note, sentence: [note.sentence, adds ? ` · ${text(event.description)}` : ""] };
}
