// The looping clip player, and the editor of its region. Times are microseconds on the camera's clock.
import { $, clamp, getPointerPosition, roundCoordinate, startDrag, toPercent } from "./common.js";

const SECOND_US = 1e6, SAMPLE_PERIOD_US = SECOND_US / 5, MIN_BOX_SIZE = 0.01, NUDGE_STEP = 0.005;
const video = $("clip");
let clipStartUs = 0;

// The fields have the names of the API's JSON keys: `spot` is the region.
export const draft = { spot: null, box_accepted: false, ends_set: [false, false] };
export const isClipLoaded = () => video.readyState >= video.HAVE_METADATA;

const getPositionUs = () => Math.round((clipStartUs + video.currentTime * SECOND_US) / SAMPLE_PERIOD_US) * SAMPLE_PERIOD_US;
const seekTo = (atUs) => (video.currentTime = clamp((atUs - clipStartUs) / SECOND_US, 0, video.duration - 0.01));

export function resetDraft({ spot, box_accepted, ends_set }) {
  Object.assign(draft, structuredClone({ spot, box_accepted, ends_set }));
}

export function clearClip(message) {
  video.removeAttribute("src");
  video.load();
  $("clip-message").textContent = message;
}

export function playClip({ url, start_us }) {
  clipStartUs = start_us;
  video.src = url;
  video.play().catch(() => {}); // The next clip may replace this one before it starts.
}

export const togglePlayback = () => (video.paused ? video.play() : video.pause());

export function stepFrames(frameCount) {
  video.pause();
  seekTo(getPositionUs() + frameCount * SAMPLE_PERIOD_US);
}

// Moves `boundary`, "start_us" or "end_us", to the playback position.
export function setBoundary(boundary) {
  const { spot: region, ends_set } = draft, positionUs = getPositionUs(), isStart = boundary === "start_us";
  ends_set[isStart ? 0 : 1] = true;
  region[boundary] = positionUs;
  if (region.end_us <= region.start_us) {
    ends_set[isStart ? 1 : 0] = false;
    region[isStart ? "end_us" : "start_us"] = positionUs + (isStart ? 2 : -2) * SECOND_US;
  }
  if (region.at_us < region.start_us || region.at_us > region.end_us) {
    region.at_us = Math.round((region.start_us + region.end_us) / 2 / SAMPLE_PERIOD_US) * SAMPLE_PERIOD_US;
    draft.box_accepted = false;
  }
}

// A box drawn outside the interval belongs to a different mount, whose start and end are unknown.
function setBox(box) {
  const { spot: region } = draft, positionUs = getPositionUs();
  if (box[2] - box[0] < MIN_BOX_SIZE || box[3] - box[1] < MIN_BOX_SIZE) return;
  if (positionUs < region.start_us || positionUs > region.end_us || (!region.box && !draft.ends_set.includes(true))) {
    Object.assign(region, { start_us: positionUs - SECOND_US, end_us: positionUs + SECOND_US });
    draft.ends_set = [false, false];
  }
  Object.assign(region, { box: box.map(roundCoordinate), at_us: positionUs });
  draft.box_accepted = true;
}

export function nudgeBox(directions) {
  if (!video.paused) seekTo(draft.spot.at_us);
  video.pause();
  const box = draft.spot.box ?? [0.4, 0.4, 0.6, 0.6];
  setBox(box.map((coordinate, index) => coordinate + directions[index] * NUDGE_STEP));
}

$("clip-viewport").onpointerdown = (event) => {
  if (!isClipLoaded()) return;
  stepFrames(0);
  const [x1, y1] = getPointerPosition($("clip-viewport"), event);
  startDrag($("clip-viewport"), event, ([x2, y2]) => {
    setBox([Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)]);
  });
};

$("time").oninput = () => {
  video.pause();
  seekTo(clipStartUs + $("time").value * SECOND_US);
};
video.onerror = () => ($("clip-message").textContent = "The clip could not be loaded. Reload the page.");
video.onloadedmetadata = () => {
  $("clip-message").textContent = "";
  $("clip-viewport").style.setProperty("--aspect", video.videoWidth / video.videoHeight);
  $("time").max = video.duration;
};

function renderOverlay() {
  requestAnimationFrame(renderOverlay);
  const { spot: region } = draft;
  $("interval").hidden = !region || !isClipLoaded();
  $("box").hidden = $("interval").hidden || !region.box;
  if ($("interval").hidden) return;
  const [from, to] = [region.start_us, region.end_us].map((timeUs) => (timeUs - clipStartUs) / SECOND_US / video.duration);
  Object.assign($("interval").style, { left: toPercent(from), right: toPercent(1 - to) });
  $("time").value = video.currentTime;
  const boxLabel = !region.box ? "No box yet" : draft.box_accepted ? "Your box" : "The model's box";
  const details = `${((region.end_us - region.start_us) / SECOND_US).toFixed(1)} s, shown in yellow. ${boxLabel}.`;
  if ($("details").textContent !== details) $("details").textContent = details;
  if (!region.box) return;
  const [left, top, right, bottom] = region.box;
  Object.assign($("box").style, { left: toPercent(left), top: toPercent(top), right: toPercent(1 - right), bottom: toPercent(1 - bottom) });
  $("box").classList.toggle("accepted", draft.box_accepted);
  $("box").classList.toggle("outside", getPositionUs() < region.start_us || getPositionUs() > region.end_us);
}
renderOverlay();
