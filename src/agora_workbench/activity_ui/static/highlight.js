// Colours Python.

import { h } from "./dom.js";

const words = (text) => new Set(text.split(" "));
const KEYWORDS = words(
  "and as assert async await break class continue def del elif else except finally for from global if import in is " +
    "lambda nonlocal not or pass raise return try while with yield",
);
const CONSTANTS = words("True False None");
// Longer code is left plain from here on, since each coloured word is an element.
const MAX_COLOURED_CHARACTERS = 20_000;

const TOKEN = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>[rbfut]{0,2}(?:"""[^]*?(?:"""|$(?![^]))|'''[^]*?(?:'''|$(?![^]))|"(?:\\[^]|[^"\\\n])*"?|'(?:\\[^]|[^'\\\n])*'?))/,
    /(?<number>0[xob][\da-f_]+|\d[\d_]*\.?[\d_]*(?:e[+-]?\d+)?j?)/,
    /(?<magic>^[ \t]{0,64}(?:@[\w.]+|%%?\w+|!(?!=)))/,
    /(?<name>[\p{L}_][\p{L}\p{N}_]*)/u,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gimu",
);

function kindOf(match, code) {
  const { name } = match.groups;
  if (!name) return Object.keys(match.groups).find((kind) => match.groups[kind]);
  if (KEYWORDS.has(name)) return "keyword";
  if (CONSTANTS.has(name)) return "number";
  return code[match.index + name.length] === "(" ? "call" : null;
}

export function highlightPython(code) {
  const nodes = [];
  let position = 0;
  for (const match of code.slice(0, MAX_COLOURED_CHARACTERS).matchAll(TOKEN)) {
    const kind = kindOf(match, code);
    if (!kind) continue;
    nodes.push(code.slice(position, match.index), h(`span.${kind}`, null, match[0]));
    position = match.index + match[0].length;
  }
  return [...nodes, code.slice(position)];
}
