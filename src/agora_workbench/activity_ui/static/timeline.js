// The timeline: a window of at most a few pages onto the history, which slides as the viewer scrolls or events arrive.

import { get } from "./api.js";
import { byId, throttled, toast } from "./dom.js";
import { Entry } from "./entry.js";
import { markMatches } from "./matches.js";
import { changeView, currentView } from "./view.js";

const ENTRIES_WHILE_FOLLOWING = 80;
const MAX_ENTRIES = 240;

export class Timeline {
  #entries = new Map();
  #view = currentView();
  #waiting = [];
  #isLoading = false;
  #isFollowing = true;
  #lastTop = 0;
  #drawTimer = null;
  #drawDelay = 0;
  // Replies to requests made for an earlier view are recognised by this, and ignored.
  #generation = 0;
  #searchedTo = 0;
  #onDraw;

  #scroller = byId("scroller");
  #list = byId("entries");
  #older = byId("older");
  #newer = byId("newer");

  constructor({ onDraw }) {
    this.#onDraw = onDraw;
    this.#older.onclick = () => this.#extend("before");
    this.#newer.onclick = () => this.#extend("after");
    byId("latest").onclick = () => this.showLatest();

    this.#scroller.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
      if (scrollHeight - scrollTop - clientHeight < 24) this.#follow(this.#newer.hidden);
      else if (scrollTop < this.#lastTop) this.#follow(false);
      this.#lastTop = scrollTop;
      if (this.#isFollowing) return;
      if (scrollTop < 600) this.#extend("before");
      else if (scrollHeight - scrollTop - clientHeight < 600) this.#extend("after");
    });
    // Figures and tables grow after they are drawn.
    const resizes = new ResizeObserver(() => this.#stayAtEnd());
    resizes.observe(byId("column"));
    resizes.observe(this.#scroller);
    // What the viewer opens or picks must not run away from them.
    this.#list.addEventListener("click", ({ target }) => {
      if (target.closest("summary, .expand, .figure")) this.#isFollowing = false;
    });
  }

  get isEmpty() {
    return this.#entries.size === 0 && !this.#isLoading;
  }

  /** Show the current view from its end, or around its event. Returns the server's reply. */
  async load() {
    const { event, ...filters } = (this.#view = currentView());
    const generation = ++this.#generation;
    this.#isLoading = true;
    this.#list.ariaBusy = "true";
    try {
      const page = await get("api/timeline", { ...filters, around: event });
      if (generation !== this.#generation) return page;
      this.#entries.clear();
      this.#list.replaceChildren();
      this.#searchedTo = page.last_id;
      [this.#older.hidden, this.#newer.hidden] = [!page.older, !page.newer];
      this.#follow(!page.focus);
      this.#add(page.events);
      if (page.focus) this.#pointAt(page.focus);
      return page;
    } catch (error) {
      if (!event || ![400, 404].includes(error.status)) throw error;
      toast("That event is no longer kept, or is not yours to see.");
      history.replaceState(null, "", "#");
      return await this.load();
    } finally {
      this.#loaded(generation);
    }
  }

  receive(event) {
    // A batch's progress stands for its inputs that have nothing to show.
    if (event.folded) return;
    this.#waiting.push(event);
    this.#drawSoon();
  }

  showLatest() {
    if (this.#view.event || !this.#newer.hidden) return changeView({});
    this.#follow(true);
    this.#stayAtEnd();
  }

  /** Move the keyboard's focus to the next entry, or with -1 to the one before. */
  step(direction) {
    const current = document.activeElement.closest(".entry");
    const { top, bottom } = this.#scroller.getBoundingClientRect();
    const inSight = [...this.#list.children].filter((element) => {
      const box = element.getBoundingClientRect();
      return box.bottom > top && box.top < bottom;
    });
    const next = current ? current[direction > 0 ? "nextElementSibling" : "previousElementSibling"] : inSight.at(direction > 0 ? 0 : -1);
    next?.focus({ preventScroll: true });
    next?.scrollIntoView({ block: "nearest" });
  }

  #loaded(generation) {
    if (generation !== this.#generation) return;
    this.#isLoading = false;
    this.#list.ariaBusy = null;
    this.#onDraw();
    this.#drawSoon();
  }

  #drawSoon() {
    if (this.#waiting.length) this.#drawTimer ??= setTimeout(() => this.#drawWaiting(), this.#drawDelay);
  }

  #drawWaiting() {
    this.#drawTimer = null;
    if (this.#isLoading) return;
    const started = performance.now();
    const { server, session, failures, q } = this.#view;
    const events = this.#waiting.splice(0).filter((event) => (!server || event.server === server) && (!session || event.session_id === session));
    // Only the server can tell what a search or the failure filter matches.
    if ((q || failures) && events.length) this.#searchAgain();
    const isNew = (event) => !q && !failures && event.id > this.#searchedTo && this.#covers(event.entry);
    this.#add(events.filter((event) => this.#entries.has(event.entry) || isNew(event)));
    // A busy agent must not keep the browser busy too.
    this.#drawDelay = Math.min(1500, 20 * (performance.now() - started));
  }

  /** Whether an entry belongs within the window, rather than beyond an end that has more to show. */
  #covers(id) {
    const [first, last] = [this.#list.firstElementChild, this.#list.lastElementChild].map(idOf);
    return (this.#older.hidden || id > first) && (this.#newer.hidden || id < last);
  }

  #searchAgain = throttled(async () => {
    const [{ event, ...filters }, generation] = [this.#view, this.#generation];
    const page = await get("api/timeline", { ...filters, since: this.#searchedTo }).catch(() => null);
    if (!page || generation !== this.#generation) return;
    this.#searchedTo = page.last_id;
    if (!page.older) this.#add(page.events.filter(({ entry }) => this.#entries.has(entry) || this.#covers(entry)));
    else if (this.#isFollowing) await this.load();
    else this.#newer.hidden = false;
  }, 400);

  async #extend(side) {
    const button = side === "before" ? this.#older : this.#newer;
    if (button.hidden || this.#isLoading) return;
    const [{ event, ...filters }, generation] = [this.#view, this.#generation];
    const edge = idOf(side === "before" ? this.#list.firstElementChild : this.#list.lastElementChild);
    this.#isLoading = true;
    this.#follow(false);
    try {
      const page = await get("api/timeline", { ...filters, [side]: edge });
      if (generation !== this.#generation) return;
      this.#holdingPlace(() => (button.hidden = !(side === "before" ? page.older : page.newer)));
      this.#add(page.events, { keep: side === "before" ? "oldest" : "newest" });
    } catch (error) {
      toast(error.message);
    } finally {
      this.#loaded(generation);
    }
  }

  #add(events, { keep = this.#isFollowing ? "newest" : "oldest" } = {}) {
    const changed = new Set();
    for (const event of events) {
      if (!this.#entries.has(event.entry)) this.#entries.set(event.entry, new Entry(event.entry));
      const entry = this.#entries.get(event.entry);
      if (entry.add(event)) changed.add(entry);
    }
    if (!changed.size) return;
    this.#holdingPlace(() => {
      const ordered = [...this.#entries.values()].sort((a, b) => b.id - a.id);
      const excess = ordered.length - (this.#isFollowing ? ENTRIES_WHILE_FOLLOWING : MAX_ENTRIES);
      if (excess > 0) (keep === "newest" ? this.#older : this.#newer).hidden = false;
      for (const entry of ordered.splice(keep === "newest" ? -excess : 0, excess)) {
        entry.element?.remove();
        this.#entries.delete(entry.id);
      }
      // Elements are never moved, since moving a frame would reload it.
      let following = null;
      for (const entry of ordered) {
        if (changed.has(entry)) entry.draw();
        if (!entry.element.parentNode) this.#list.insertBefore(entry.element, following);
        following = entry.element;
      }
    });
    markMatches(this.#list, this.#view.q);
    this.#onDraw();
  }

  /** Change the list without moving what the viewer is reading. */
  #holdingPlace(change) {
    const top = this.#scroller.getBoundingClientRect().top;
    const anchor = !this.#isFollowing && [...this.#list.children].find((element) => element.getBoundingClientRect().bottom > top);
    const before = anchor && anchor.getBoundingClientRect().top;
    change();
    if (anchor?.isConnected) this.#scroller.scrollTop += anchor.getBoundingClientRect().top - before;
    this.#stayAtEnd();
  }

  #stayAtEnd() {
    const scroller = this.#scroller;
    if (this.#isFollowing) {
      scroller.scrollTop = scroller.scrollHeight;
      this.#lastTop = scroller.scrollTop;
    }
    byId("latest").hidden = this.#newer.hidden && scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  }

  #follow(isFollowing) {
    this.#isFollowing = isFollowing;
    byId("latest").hidden = isFollowing || (this.#newer.hidden && this.#scroller.scrollHeight <= this.#scroller.clientHeight);
  }

  #pointAt(id) {
    const element = this.#entries.get(id)?.element;
    element?.classList.add("linked");
    element?.focus({ preventScroll: true });
    element?.scrollIntoView({ block: "start" });
  }
}

const idOf = (element) => Number(element?.id.replace("event-", ""));
