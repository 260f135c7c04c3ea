// Shows the view that the address names: #/view, #/view/name or #/view?query.
import { watchInput } from "./actions.js";
import { apiKey } from "./api.js";
import { callsView } from "./calls.js";
import { showSent } from "./curl.js";
import { closeDialogs } from "./dialog.js";
import { button, empty, errorBox, fill, h } from "./dom.js";
import { bookmark, watchFocus } from "./focus.js";
import { folderView } from "./folder.js";
import { inboxView, loadInbox } from "./inbox.js";
import { overviewView } from "./overview.js";
import { replyView } from "./reply.js";
import { signInView } from "./sign-in.js";
import { skillView } from "./skill.js";
import { skillsView } from "./skills.js";
import { taskView } from "./task.js";
import { tasksView } from "./tasks.js";
import { poll } from "./timing.js";
import { triggersView } from "./triggers.js";

const VIEWS = new Map([
  ["waiting", inboxView],
  ["tasks", tasksView],
  ["tasks/", taskView],
  ["calls", callsView],
  ["overview", overviewView],
  ["skills", skillsView],
  ["skills/", skillView],
  ["folders/", folderView],
  ["triggers", triggersView],
  ["reply", replyView],
]);

const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");
const waitingCount = document.getElementById("waiting-count");
/** Where the person was on each entry of the browser's history. */
const places = new Map();
let shown;

function address() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, name] = (path || "tasks").split("/");
  return { section, name, query: new URLSearchParams(query.join("?")) };
}

/** Ends all that the last view was doing, and gives the next one its signal. */
function leave(entry) {
  if (shown?.isPresent) places.set(shown.entry, { top: scrollY, link: bookmark(main, "a"), opened: openedRows() });
  shown?.controller.abort();
  closeDialogs();
  shown = { entry, controller: new AbortController() };
  return shown.controller.signal;
}

const openedRows = () => [...main.querySelectorAll("details[data-key][open]")].map((row) => row.dataset.key);

function present(view, { top = 0, link, opened = [] } = {}) {
  fill(main, view);
  shown.isPresent = true;
  signOut.hidden = !apiKey.get();
  document.title = [main.querySelector("h1")?.textContent, "Skillyard"].filter(Boolean).join(" · ");
  for (const row of main.querySelectorAll("details[data-key]"))
    if (opened.includes(row.dataset.key)) row.dispatchEvent(new Event("reopen"));
  (link?.() ?? main.querySelector("#key") ?? main).focus({ preventScroll: true });
  scrollTo(0, top);
  if (main.querySelector(":focus-visible")) document.activeElement.scrollIntoView({ block: "nearest" });
}

/** A link that only narrows a list keeps the focus, and one to another page of it hands the focus to the first row. */
function nextLink() {
  if (!document.activeElement.matches(".pager a")) return bookmark(main, ".tabs a, .filters a");
  return () => main.querySelector(".list :is(a, summary)");
}

async function show() {
  const { section, name, query } = address();
  if (!history.state) history.replaceState(Math.random(), "");
  const link = nextLink();
  const signal = leave(history.state);
  const home = section === "folders" ? "skills" : section;
  for (const each of document.querySelectorAll(".top nav a"))
    each.ariaCurrent = each.hash === `#/${home}` ? "page" : null;
  // The inbox's own view keeps the count.
  if (section !== "waiting") keepCount(signal);
  const view =
    VIEWS.get(name ? `${section}/` : section) ?? (() => empty("There is no such page", "Choose a view above."));
  let element;
  try {
    element = await view({ name: name && decodeURIComponent(name), query, signal });
  } catch (error) {
    element = h(
      "div.stack.narrow",
      errorBox(error),
      h("div.row", button("Try again", show), h("a", { href: `#/${home}` }, `All ${home}`)),
    );
  }
  if (!signal.aborted) present(element, places.get(history.state) ?? { link });
}

function keepCount(signal) {
  const { reload } = poll(
    15_000,
    signal,
    () => loadInbox(signal),
    () => fill(waitingCount),
  );
  for (const type of ["decided", "recount"]) addEventListener(type, reload, { signal });
}

/** Nothing that was seen, sent or typed under a key is left for whoever signs in next. */
function endSession(message) {
  leave(null);
  if (apiKey.get()) history.replaceState(null, "", location.hash.split("?")[0] || "#/");
  sessionStorage.clear();
  places.clear();
  dispatchEvent(new Event("signedout"));
  fill(waitingCount);
  present(signInView(message, show));
}

function start() {
  history.scrollRestoration = "manual";
  watchInput();
  watchFocus();
  addEventListener("hashchange", show);
  addEventListener("unauthorized", () => {
    if (shown.entry !== null)
      endSession(apiKey.get() ? "The service no longer accepts your key." : "This service needs an API key.");
  });
  document.getElementById("requests").addEventListener("click", showSent);
  signOut.addEventListener("click", () => endSession("You have signed out."));
  show();
}

// Without rawJSON, a large integer would be rounded before a person approved it.
if (JSON.rawJSON) start();
else
  fill(
    main,
    empty("This browser is too old for the console", "It cannot read JSON numbers exactly. Please update it."),
  );
