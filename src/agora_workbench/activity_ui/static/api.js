// Talking to the server. The token travels in a header and never in a cookie, so no other site can borrow it.

export const BASE = new URL("..", import.meta.url);
const TOKEN_KEY = `agora-token ${BASE.pathname}`;
// The server pings every 15 seconds, so a longer silence is a dead connection.
const SILENCE_MS = 40_000;

export const storedToken = () => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);

export function storeToken(token, { remember = false } = {}) {
  sessionStorage.removeItem(TOKEN_KEY);
  localStorage.removeItem(TOKEN_KEY);
  if (token) (remember ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function send(path, query, options = {}) {
  const url = new URL(path, BASE);
  for (const [name, value] of Object.entries(query)) if (value || value === 0) url.searchParams.set(name, value);
  const headers = { ...options.headers, ...(storedToken() && { Authorization: `Bearer ${storedToken()}` }) };
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new ApiError(0, "The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.text();
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const message = (isJson ? JSON.parse(body).error : body.slice(0, 300)) || `The server answered ${response.status}.`;
  throw new ApiError(response.status, message);
}

export const get = async (path, query = {}) => (await send(path, query)).json();

export async function act(name, sessionId, target = "") {
  const body = JSON.stringify({ session_id: sessionId, target });
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  return (await send(`api/actions/${name}`, {}, options)).json();
}

/** Follow the stream from the event after `after`. A new connection resumes at the last id that arrived whole. */
export async function follow(after, { onEvent, onStatus, onConnection, onSignedOut }) {
  for (let failures = 0; ; failures++) {
    try {
      for await (const { event, data } of messages(after)) {
        failures = 0;
        onConnection(true);
        if (event === "token_expired") return onSignedOut("Your token has expired. Sign in again.");
        if (event === "ping") onStatus(data);
        if (event === "activity") {
          after = data.id;
          onEvent(data);
        }
      }
    } catch (error) {
      if (error.status === 401) return onSignedOut(error.message);
    }
    onConnection(false);
    await new Promise((resolve) => setTimeout(resolve, Math.min(3000, 250 * 2 ** failures)));
  }
}

// EventSource cannot send a token, so the stream is read by hand.
async function* messages(after) {
  const connection = new AbortController();
  let watchdog;
  const expectNews = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => connection.abort(), SILENCE_MS);
  };
  try {
    expectNews();
    const response = await send("stream", { after, compact: 1 }, { signal: connection.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
      expectNews();
      rest += chunk.value;
      if (!chunk.value.includes("\n")) continue;
      const blocks = rest.split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        const [, event, data] = block.match(/^event: (.*)\ndata: (.*)$/m) ?? [];
        if (event) yield { event, data: JSON.parse(data) };
      }
    }
  } finally {
    clearTimeout(watchdog);
    connection.abort();
  }
}
