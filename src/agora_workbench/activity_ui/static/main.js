// Starts the page: signs in, loads the view, wires the controls and follows the stream.

import { download, showVariables } from "./actions.js";
import { follow, get, storedToken, storeToken } from "./api.js";
import { byId, throttled, toast } from "./dom.js";
import { icon } from "./icons.js";
import { listenForKeys } from "./keyboard.js";
import { drawEmptyState, drawOverview } from "./overview.js";
import { askToSignIn, returnFromProvider, signOut } from "./sign-in.js";
import { toggleTheme } from "./theme.js";
import { Timeline } from "./timeline.js";
import { changeView, currentView, onViewChange, overview } from "./view.js";

async function loadOverview() {
  const { server, session } = currentView();
  Object.assign(overview, await get("api/overview", { server, session }));
  drawOverview();
}

/** Keep trying `load` until the server answers, asking the viewer to sign in if it wants that. */
async function persistently(load, signInProblem) {
  for (;;) {
    try {
      return await load();
    } catch (error) {
      if (error.status === 401 || error.status === 403) {
        const problem = signInProblem ?? (storedToken() && error.message);
        storeToken(null);
        await askToSignIn(problem);
      } else if (error.status === 400) {
        toast(error.message);
        history.replaceState(null, "", "#");
      } else {
        toast(error.message);
        await new Promise((resolve) => setTimeout(resolve, 2000));
      }
    }
  }
}

function wireControls() {
  const showSidebar = (isShown) => (byId("menu").ariaExpanded = String(byId("app").classList.toggle("with-sidebar", isShown)));
  let typing;
  byId("search").oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => changeView({ q: target.value.trim() }, { replace: Boolean(currentView().q) }), 150);
  };
  byId("server").onchange = ({ target }) => changeView({ server: target.value, session: "" });
  byId("failures").onclick = () => changeView({ failures: currentView().failures ? "" : "1" });
  byId("variables").onclick = () => showVariables(currentView().session);
  byId("notebook").onclick = () => download(byId("notebook"), "notebook", currentView().session);
  byId("theme").onclick = toggleTheme;
  byId("sign-out").onclick = () => signOut();
  byId("show-keys").onclick = () => byId("keys-dialog").showModal();
  byId("menu").onclick = () => showSidebar();
  byId("scroller").onclick = byId("sessions").onclick = () => showSidebar(false);
  byId("sessions").onpointerleave = drawOverview;
  for (const button of document.querySelectorAll("[data-closes]")) button.onclick = () => button.closest("dialog").close();
}

for (const element of document.querySelectorAll("[data-icon]")) element.prepend(icon(element.dataset.icon));
await persistently(loadOverview, await returnFromProvider());
byId("app").hidden = false;

const timeline = new Timeline({ onDraw: () => drawEmptyState(timeline.isEmpty) });
// The connection's own indicator reports a server that cannot be reached.
const refreshOverview = throttled(() => loadOverview().catch(() => {}), 700);
let isStale = false;

function loadView() {
  isStale = false;
  drawOverview();
  refreshOverview();
  timeline.load().catch((error) => {
    isStale = error.status !== 400;
    toast(error.message);
  });
}

wireControls();
listenForKeys(timeline);
onViewChange(loadView);
if (!currentView().event) byId("scroller").focus();
const first = await persistently(() => timeline.load());

follow(first.last_id, {
  onEvent(event) {
    timeline.receive(event);
    if (event.type !== "output") refreshOverview();
  },
  onStatus({ history }) {
    // The server has begun another history, in which our ids mean nothing.
    if (history !== first.history) location.reload();
    if (isStale) loadView();
    refreshOverview();
  },
  onConnection(isLive) {
    const indicator = byId("connection");
    if (indicator.dataset.live === String(isLive)) return;
    indicator.dataset.live = isLive;
    indicator.textContent = isLive ? "Live" : "Reconnecting";
  },
  onSignedOut: signOut,
});
