// The event stream. EventSource gives up after a refusal and never notices silence, so this reconnects.

import { state, update } from "./state.js";

const SILENCE_MS = 6000; // the daemon speaks every second or so
const RETRY_MS = [500, 500, 1000, 1000, 2000];

let source;
let timer;
let failures = 0;

function hangUp() {
  source?.close();
  clearTimeout(timer);
}

function lose() {
  hangUp();
  update({ link: "lost" });
  timer = setTimeout(connect, RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
}

function expectNews() {
  clearTimeout(timer);
  timer = setTimeout(lose, SILENCE_MS);
}

function hear(event) {
  const status = JSON.parse(event.data);
  // After an upgrade, a page that has been open for weeks needs the new scripts.
  if (state.status && state.status.health.version !== status.health.version) location.reload();
  failures = 0;
  expectNews();
  // An error from while the daemon was away would be out of date beside "Live".
  const notice = state.link === "lost" ? null : state.notice;
  update({ status, notice, link: "live", heardAtMs: performance.now() });
}

function connect() {
  hangUp();
  source = new EventSource("/events");
  source.onmessage = hear;
  source.onerror = lose;
  expectNews();
}

export function followStream() {
  connect();
  // A browser opens only six connections to a daemon, so hidden tabs give theirs up.
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden) return connect();
    hangUp();
    update({ link: "connecting" });
  });
}
