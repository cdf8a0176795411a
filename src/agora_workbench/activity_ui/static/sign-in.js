// Signing in: with a pasted token, or at the identity provider (authorization code with PKCE).

import { BASE, get, storeToken } from "./api.js";
import { byId } from "./dom.js";

const ATTEMPT_KEY = "agora-sign-in";
const REASON_KEY = "agora-signed-out";
const setting = (name) => document.querySelector(`meta[name="sign-in-${name}"]`)?.content;

/** Reloading leaves nothing of the last viewer on the page. */
export function signOut(reason = "") {
  storeToken(null);
  sessionStorage.setItem(REASON_KEY, reason);
  location.reload();
}

/** Show the form, and resolve once the server accepts a token. */
export function askToSignIn(problem) {
  const form = byId("sign-in");
  const complain = (message) => (byId("sign-in-problem").textContent = message ?? "");
  complain(problem || sessionStorage.getItem(REASON_KEY));
  sessionStorage.removeItem(REASON_KEY);
  form.hidden = false;
  byId("use-provider").hidden = !setting("issuer");
  byId("use-provider").onclick = () => leaveForProvider().catch((error) => complain(error.message));
  byId(setting("issuer") ? "use-provider" : "token").focus();
  return new Promise((resolve) => {
    form.onsubmit = async (submission) => {
      submission.preventDefault();
      const token = byId("token").value.trim().replace(/^bearer\s+/i, "");
      if (!/^[!-~]+$/.test(token)) return complain("A token has no spaces, and only ASCII characters.");
      storeToken(token, { remember: byId("remember").checked });
      try {
        await get("api/overview");
        form.reset();
        form.hidden = true;
        resolve();
      } catch (error) {
        storeToken(null);
        complain(error.message);
      }
    };
  });
}

const base64Url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const randomText = () => base64Url(crypto.getRandomValues(new Uint8Array(32)));
const client = () => ({
  client_id: setting("client_id"),
  redirect_uri: BASE.href,
  ...(setting("resource") && { resource: setting("resource") }),
});

async function askProvider(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error(`The identity provider cannot be reached, or does not allow ${location.origin}.`);
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error_description ?? body.error ?? "The identity provider refused.");
  return body;
}

async function leaveForProvider() {
  if (!isSecureContext) throw new Error("Signing in with the identity provider needs HTTPS.");
  const provider = await askProvider(`${setting("issuer").replace(/\/$/, "")}/.well-known/openid-configuration`);
  const attempt = { state: randomText(), verifier: randomText(), tokenUrl: provider.token_endpoint, view: location.hash };
  sessionStorage.setItem(ATTEMPT_KEY, JSON.stringify(attempt));
  const url = new URL(provider.authorization_endpoint);
  const query = {
    ...client(),
    response_type: "code",
    scope: setting("scope"),
    state: attempt.state,
    code_challenge: base64Url(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(attempt.verifier))),
    code_challenge_method: "S256",
  };
  for (const [name, value] of Object.entries(query)) url.searchParams.set(name, value);
  location.assign(url);
}

/** If the provider has just sent the browser back, trade its code for a token. Returns what went wrong, if anything. */
export async function returnFromProvider() {
  const reply = new URLSearchParams(location.search);
  if (!reply.has("state")) return null;
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT_KEY));
  sessionStorage.removeItem(ATTEMPT_KEY);
  history.replaceState(null, "", location.pathname + (attempt?.view ?? ""));
  if (attempt?.state !== reply.get("state")) return "That sign-in did not begin on this page. Try again.";
  if (reply.has("error")) return reply.get("error_description") ?? reply.get("error");
  const grant = { grant_type: "authorization_code", code: reply.get("code"), code_verifier: attempt.verifier };
  try {
    const body = new URLSearchParams({ ...client(), ...grant });
    storeToken((await askProvider(attempt.tokenUrl, { method: "POST", body })).access_token);
    return null;
  } catch (error) {
    return error.message;
  }
}
