"use strict";
const MINUTE_MS = 60e3, HOUR_MS = 60 * MINUTE_MS, DAY_MS = 24 * HOUR_MS;
const UPDATE_INTERVAL_MS = 2e3;

function formatDuration(durationMs) {
  if (durationMs >= 2 * DAY_MS) return `${Math.floor(durationMs / DAY_MS)} days`;
  const hours = Math.floor(durationMs / HOUR_MS), minutes = Math.floor((durationMs % HOUR_MS) / MINUTE_MS);
  return [hours && `${hours} h`, minutes && `${minutes} min`].filter(Boolean).join(" ") || "under a minute";
}

// Returns the state of an insemination window at `nowMs`, and its label.
function getWindowState(startMs, endMs, nowMs) {
  if (nowMs < startMs) return ["upcoming", `Upcoming: opens in ${formatDuration(startMs - nowMs)}`];
  if (nowMs < endMs) return ["open", `Open now: ${formatDuration(endMs - nowMs)} left`];
  return ["passed", `Passed ${formatDuration(nowMs - endMs)} ago`];
}

function updateRelativeTimes() {
  const nowMs = Date.now();
  for (const element of document.querySelectorAll(".window")) {
    const { startMs, endMs, appliesFromMs } = element.dataset;
    [element.dataset.state, element.querySelector(".state").textContent] = getWindowState(+startMs, +endMs, nowMs);
    element.hidden = nowMs < +appliesFromMs;
  }
  for (const element of document.querySelectorAll("[data-age-since-ms]")) {
    const ageMs = nowMs - element.dataset.ageSinceMs;
    element.textContent = ageMs < 0 ? "" : `, ${formatDuration(ageMs)} ago`;
  }
  for (const element of document.querySelectorAll("[data-stale-since-ms]")) {
    const ageMs = nowMs - element.dataset.staleSinceMs;
    element.hidden = ageMs < DAY_MS;
    element.querySelector("span").textContent = formatDuration(ageMs);
  }
}

function showPrintTime() {
  updateRelativeTimes();
  for (const element of document.querySelectorAll(".print-time")) {
    const options = { timeZone: element.dataset.timezone, dateStyle: "full", timeStyle: "short" };
    element.textContent = `Printed on ${new Date().toLocaleString("en-GB", options)}, which is what "now" means here.`;
  }
}

// Creates the video element on demand, because browsers cannot handle a thousand players.
function playClip(event) {
  const link = event.target.closest("a.clip");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  for (const player of document.querySelectorAll("video")) player.pause();
  const video = Object.assign(document.createElement("video"), {
    src: link.href, controls: true, autoplay: true, muted: true, playsInline: true,
  });
  link.replaceWith(video);
  video.focus();
}

updateRelativeTimes();
setInterval(updateRelativeTimes, UPDATE_INTERVAL_MS);
document.addEventListener("visibilitychange", updateRelativeTimes);
addEventListener("beforeprint", showPrintTime);
addEventListener("click", playClip);
