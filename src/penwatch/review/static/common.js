// DOM, pointer and API helpers. Points are [x, y], normalized to the size of their element.
export const $ = (id) => document.getElementById(id);
export const clamp = (value, min, max) => Math.min(max, Math.max(min, value));
export const roundCoordinate = (value) => +clamp(value, 0, 1).toFixed(4);
export const toPercent = (fraction) => `${100 * clamp(fraction, 0, 1)}%`;

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Sends `body` as JSON with `method`. Without a `body`, sends a GET request.
export async function callApi(path, body, method = "POST") {
  const options = body && { method, body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server does not answer. Nothing was saved: try again when it is back.");
  });
  if (response.status === 401) throw new Error("You are signed out. Reload the page.");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// An empty `message` hides the error banner.
export function showError(message) {
  Object.assign($("error"), { textContent: message, hidden: !message });
}

export const catchErrors = (handler) => async (...args) => {
  try {
    await handler(...args);
  } catch (error) {
    showError(error.message);
  }
};

export function getPointerPosition(element, event) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return [roundCoordinate((event.clientX - left) / width), roundCoordinate((event.clientY - top) / height)];
}

export function startDrag(element, event, onMove) {
  element.setPointerCapture(event.pointerId);
  element.onpointermove = (moveEvent) => onMove(getPointerPosition(element, moveEvent));
  element.onlostpointercapture = () => (element.onpointermove = null);
}
