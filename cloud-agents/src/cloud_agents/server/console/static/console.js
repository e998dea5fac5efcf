// Keeps an open page up to date. Every page and form also works without this script.
"use strict";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);

function remembered(theme) {
  try {
    if (theme) localStorage.setItem("theme", theme);
    return localStorage.getItem("theme") ?? "";
  } catch {
    return theme ?? ""; // storage is turned off
  }
}

// Before the first paint, so that the other theme never flashes.
root.dataset.theme = remembered();

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = remembered((root.dataset.theme || system) === "dark" ? "light" : "dark");
}

// Each child of a live part, as the server sent it. One that comes again unchanged is left alone,
// and so stays unfolded or selected.
const sent = new WeakMap();
const markup = (node) => node.outerHTML.replace(/name="once" value="[^"]*"/g, "");

function update(part, fresh) {
  const isInUse =
    part.querySelector(":popover-open") ||
    [...part.querySelectorAll("textarea")].some((box) => box.value || box.matches(":focus"));
  if (isInUse) return false;
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const old = new Map([...part.children].map((node) => [sent.get(node), node]));
  const wanted = [...fresh.children].map((node) => {
    const key = markup(node);
    const kept = old.get(key);
    old.delete(key);
    sent.set(node, key);
    if (!kept && node.id && byId(node.id)?.querySelector("details[open]")) {
      node.querySelector("details")?.setAttribute("open", "");
    }
    return kept ?? node;
  });
  for (const node of [...part.children]) if (!wanted.includes(node)) node.remove();
  wanted.forEach((node, place) => {
    if (part.children[place] !== node) part.insertBefore(node, part.children[place] ?? null);
  });
  if (focused && !focused.isConnected) {
    const isSame = (other) => other.id === focused.id && other.href === focused.href;
    [...part.querySelectorAll(focused.localName)].find(isSame)?.focus({ preventScroll: true });
  }
  return true;
}

// Returns what to tell the reader, if it failed.
async function refresh(main) {
  const headers = { "X-Refresh": main.dataset.version || "any" };
  const reply = await fetch(main.dataset.refresh, { headers, signal: AbortSignal.timeout(30000) });
  if (reply.status === 204) return "";
  if ([401, 403, 404].includes(reply.status)) {
    main.dataset.refresh = "";
    return `${reply.status === 404 ? "This is no longer kept" : "You are signed out"}. Reload the page.`;
  }
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const isAtEnd = scrollY > 0 && innerHeight + scrollY >= root.scrollHeight - 48;
  const done = [...main.querySelectorAll("[data-live]")].map((part) => {
    const fresh = page.getElementById(part.id);
    return !fresh || update(part, fresh);
  });
  if (done.every(Boolean)) Object.assign(main.dataset, page.querySelector("main").dataset);
  if (isAtEnd && byId("events")) scrollTo(0, root.scrollHeight);
  document.title = page.title;
  return "";
}

async function keepFresh(main) {
  for (const node of main.querySelectorAll("[data-live] > *")) sent.set(node, markup(node));
  const seconds = main.dataset.version ? 1 : 3;
  while (main.dataset.refresh) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (document.hidden) continue;
    const news = await refresh(main).catch(() => "The server does not answer. Trying again…");
    if (byId("connection").textContent !== news) byId("connection").textContent = news;
  }
}

addEventListener("DOMContentLoaded", () => {
  byId("theme")?.addEventListener("click", switchTheme);
  // The demo's link carries its token after the #, which no server is sent.
  if (byId("token") && location.hash.startsWith("#token=")) {
    byId("token").value = location.hash.slice("#token=".length);
    history.replaceState(null, "", location.pathname + location.search);
  }
  if (byId("content")) keepFresh(byId("content"));
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && byId("search") && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    byId("search").focus();
  }
});

addEventListener("submit", (event) => {
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
});

// The back button may bring a page back as it was left.
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
