// The Verdicts tab: a day's review items, and the keyboard shortcuts that answer them.
import { $, callApi, catchErrors, createElement, showError } from "./common.js";
import * as player from "./player.js";

const KIND_DESCRIPTIONS = {
  event: "The model counted this as a mount.",
  uncertain: "The model nearly took this for a mount.",
  lingering: "This scored as a mount for too long to be one.",
  burst: "This spot looked like a mount more often than animals can mount.",
  likely: "This looks like the examples.",
  noted: "The most movement near a time that was noted, or in a clip. If there is a mount, draw its box.",
  quiet: "A random time in which the model saw nothing. If there is a mount, draw its box.",
  added: "Draw the box round the two animals, and set the start and the end.",
};
const ANSWER_LABELS = { confirmed: "Mount", rejected: "Not a mount", unsure: "Unsure" };
const OUTSIDE_PENS_WARNING = "Saved, but the foot of that box is outside every pen, so the mount is not counted. Check the pens.";
const MARGIN_S = 3, WIDE_MARGIN_S = 12, MAX_MARGIN_S = 120, MAX_CACHED_CLIPS = 6, MAX_PREFETCHED_RANK = 6;

let day, items = [], currentItem, currentMarginS, isSaving = false, lastVerdict;
const skippedIds = new Set(), clipRequests = new Map();

const listPending = () => items.filter((item) => !item.answer);
const listUpcoming = () => [...listPending().filter((item) => !skippedIds.has(item.id)), ...listPending()];
const getMarginS = (item) => (["noted", "added"].includes(item.case.kind) ? WIDE_MARGIN_S : MARGIN_S);

export async function openVerdictsTab() {
  if (day) return;
  const days = await callApi("days"), requestedDate = new URLSearchParams(location.search).get("date");
  $("day").replaceChildren(...days.map((date) => createElement("option", {}, date)));
  $("missed").hidden = !days.length;
  if (days.length) return openDay(days.includes(requestedDate) ? requestedDate : days[0]);
  $("heading").textContent = "Nothing to review yet";
  $("description").textContent = "Draw the pens. Then penwatch bootstrap or penwatch run queues a day's cases.";
}

async function openDay(date) {
  $("day").value = day = date;
  history.replaceState(null, "", `?date=${date}${location.hash}`);
  const response = await loadDay();
  $("missed").camera.replaceChildren(...response.cameras.map((name) => new Option(name, name)));
  Object.assign($("report"), { href: response.report, hidden: !response.report });
  showItem(listUpcoming()[0]);
}

async function loadDay() {
  const response = await callApi(`days/${day}`);
  items = response.items;
  return response;
}

function showItem(item) {
  currentItem = item;
  renderItemList();
  $("player").hidden = !item;
  Object.assign($("answer"), { hidden: !item?.answer, textContent: ANSWER_LABELS[item?.answer], className: `tag ${item?.answer}` });
  if (!item) {
    $("heading").textContent = "Nothing is waiting on this day";
    $("description").textContent = "Pick a verdict in the list to change it.";
    return player.clearClip("");
  }
  const { camera, kind, score } = item.case;
  $("heading").replaceChildren(createElement("bdi", {}, camera), `, ${item.local.slice(11, 19)}`);
  $("description").textContent = KIND_DESCRIPTIONS[kind] + (score === null ? "" : ` Score ${score.toFixed(2)}.`);
  player.resetDraft(item);
  if (kind === "noted" && !item.answer) player.draft.spot.box = null; // Its box marks motion, not a mount.
  loadClip(getMarginS(item));
}

function renderItemList() {
  $("counts").textContent = `${listPending().length} waiting, ${items.length - listPending().length} answered`;
  $("items").replaceChildren(...items.map((item) => createElement("li", {}, createElement(
    "button", { onclick: () => isSaving || showItem(item), ariaCurrent: item.id === currentItem?.id ? "true" : null },
    item.local.slice(11, 19), createElement("bdi", {}, item.case.camera),
    createElement("b", { className: item.answer ?? "small" }, ANSWER_LABELS[item.answer] ?? item.case.kind),
  ))));
  const row = $("items").querySelector("[aria-current]");
  if (row) $("items").scrollTop = row.offsetTop - $("items").clientHeight / 3;
}

function fetchClip(item, margin_s) {
  const body = { camera: item.case.camera, spot: item.spot, margin_s }, key = JSON.stringify(body);
  if (!clipRequests.has(key)) {
    clipRequests.set(key, callApi(`days/${day}/clips`, body));
    clipRequests.get(key).catch(() => clipRequests.delete(key));
    if (clipRequests.size > MAX_CACHED_CLIPS) clipRequests.delete(clipRequests.keys().next().value);
  }
  return clipRequests.get(key);
}

async function loadClip(marginS) {
  const item = currentItem, isCurrentRequest = () => item === currentItem && marginS === currentMarginS;
  currentMarginS = marginS;
  player.clearClip("Cutting the clip…");
  try {
    const clip = await fetchClip(item, marginS);
    if (!isCurrentRequest()) return;
    player.playClip(clip);
    const nextItem = listUpcoming().find((candidate) => candidate.id !== item.id);
    if (nextItem) fetchClip(nextItem, getMarginS(nextItem));
  } catch (error) {
    if (isCurrentRequest()) player.clearClip(error.message);
  }
}

// Advances to the next item only after the server has stored the verdict.
async function submitVerdict(answer, acceptBox = false) {
  if (answer !== "unsure" && !player.isClipLoaded()) return;
  const verdict = { ...player.draft, case: currentItem.case, answer };
  const nextItem = listUpcoming().find((candidate) => candidate.id !== currentItem.id);
  verdict.box_accepted ||= acceptBox;
  isSaving = true;
  $("status").textContent = "Saving…";
  try {
    lastVerdict = await callApi(`days/${day}/verdicts`, verdict);
    showError(lastVerdict.outside_pens ? OUTSIDE_PENS_WARNING : "");
    $("status").textContent = `Saved: ${ANSWER_LABELS[answer].toLowerCase()}`;
    await loadDay().catch(() => (items = [...items.filter((candidate) => candidate.id !== lastVerdict.id), lastVerdict]));
    // A verdict reranks the candidates. Prefer the prefetched item if its rank is still high.
    const topItems = listUpcoming().slice(0, MAX_PREFETCHED_RANK);
    showItem(topItems.find((candidate) => candidate.id === nextItem?.id) ?? topItems[0]);
    callApi("status").then(({ problem }) => problem && showError(problem), () => {});
  } catch (error) {
    $("status").textContent = "Not saved";
    throw error;
  } finally {
    isSaving = false;
  }
}

function moveSelection(offset) {
  const nextItem = items[items.findIndex((item) => item.id === currentItem.id) + offset];
  skippedIds.add(currentItem.id);
  if (nextItem) showItem(nextItem);
}

const PLAYER_SHORTCUTS = {
  " ": player.togglePlayback,
  ",": () => player.stepFrames(-1),
  ".": () => player.stepFrames(1),
  s: () => player.setBoundary("start_us"),
  e: () => player.setBoundary("end_us"),
  "+": () => player.nudgeBox([-1, -1, 1, 1]),
  "-": () => player.nudgeBox([1, 1, -1, -1]),
  ShiftArrowLeft: () => player.nudgeBox([-1, 0, -1, 0]),
  ShiftArrowRight: () => player.nudgeBox([1, 0, 1, 0]),
  ShiftArrowUp: () => player.nudgeBox([0, -1, 0, -1]),
  ShiftArrowDown: () => player.nudgeBox([0, 1, 0, 1]),
};
const NON_REPEATING_SHORTCUTS = {
  m: () => submitVerdict("confirmed"),
  b: () => submitVerdict("confirmed", true),
  n: () => submitVerdict("rejected"),
  u: () => submitVerdict("unsure"),
  l: () => loadClip(Math.min(MAX_MARGIN_S, currentMarginS * 3)),
};
const NAVIGATION_SHORTCUTS = { ArrowLeft: () => moveSelection(-1), ArrowRight: () => moveSelection(1) };

const handleKey = catchErrors(async (key) => {
  if (isSaving) return;
  if (key === "z") return lastVerdict && showItem(lastVerdict);
  const playerAction = player.isClipLoaded() ? PLAYER_SHORTCUTS[key] : null;
  const action = NON_REPEATING_SHORTCUTS[key] ?? NAVIGATION_SHORTCUTS[key] ?? playerAction;
  if (currentItem) await action?.();
});

addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("select, form");
  if ($("verdicts-tab").hidden || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : (event.shiftKey ? "Shift" : "") + event.key;
  if (!(key === "z" || key in NON_REPEATING_SHORTCUTS || key in NAVIGATION_SHORTCUTS || key in PLAYER_SHORTCUTS)) return;
  event.preventDefault();
  if (!(event.repeat && key in NON_REPEATING_SHORTCUTS)) handleKey(key); // Auto-repeat must not answer the next item.
});

for (const button of document.querySelectorAll("[data-key]")) {
  button.onclick = () => {
    button.blur();
    handleKey(button.dataset.key);
  };
}

$("day").onchange = catchErrors(() => {
  $("day").blur();
  lastVerdict = null;
  return openDay($("day").value);
});

$("missed").onsubmit = catchErrors(async (event) => {
  event.preventDefault();
  const item = await callApi(`days/${day}/missed`, Object.fromEntries(new FormData($("missed"))));
  document.activeElement.blur();
  showError("");
  showItem(item);
});
