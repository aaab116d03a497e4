// The token, and calls that carry it. It is never put in a cookie or sent in an address.

const PATIENCE_MS = 10000;
const forbiddenStorage = new Map(); // A browser may forbid storage. What is kept then lasts as long as the page.

function stored(area, key, value) {
  try {
    if (value === undefined) return window[area].getItem(key);
    if (value === null) window[area].removeItem(key);
    else window[area].setItem(key, value);
  } catch {
    if (value === undefined) return forbiddenStorage.get(area + key) ?? null;
    forbiddenStorage.set(area + key, value);
  }
}

// Tokens are tried in this order. One from a link or the form replaces nothing until it has been accepted.
const OFFERED = ["sessionStorage", "headway.offered"];
const THIS_TAB = ["sessionStorage", "headway.token"];
const REMEMBERED = ["localStorage", "headway.token"];
const TOKEN_PLACES = [OFFERED, THIS_TAB, REMEMBERED];
// Changes with each sign-out. A tab that was asleep or closed at the time finds out by its own copy.
const SIGN_OUT_KEY = "headway.signed-out";

function currentToken() {
  const signedOut = stored("localStorage", SIGN_OUT_KEY);
  if (signedOut !== stored("sessionStorage", SIGN_OUT_KEY)) {
    stored("sessionStorage", SIGN_OUT_KEY, signedOut);
    for (const place of [OFFERED, THIS_TAB]) stored(...place, null);
  }
  return TOKEN_PLACES.map((place) => stored(...place)).find(Boolean);
}

function offerToken(token) {
  currentToken(); // An earlier sign-out must not take this one with it.
  stored(...OFFERED, token);
}

function acceptToken(token, remember) {
  if (token !== stored(...OFFERED)) return;
  stored(...OFFERED, null);
  stored(...THIS_TAB, token);
  if (remember) stored(...REMEMBERED, token);
}

function dropToken(token) {
  for (const place of TOKEN_PLACES) if (stored(...place) === token) stored(...place, null);
}

function signOutEverywhere() {
  stored(...REMEMBERED, null);
  stored("localStorage", SIGN_OUT_KEY, String(Math.random()));
}

// `problem` is the API's answer, if there was one.
class ApiError extends Error {
  constructor(status, message, problem) {
    super(message);
    Object.assign(this, { status, problem });
  }
}

async function api(path, body) {
  // A header holds bytes, and no control characters.
  const utf8 = String.fromCharCode(...new TextEncoder().encode(currentToken())).replace(/[\0-\x1f\x7f]/g, "?");
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${utf8}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new ApiError(0, "Headway did not answer. Check that it is still running.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new ApiError(response.status, answer?.detail ?? `Headway answered ${response.status}.`, answer);
}

const runPath = (id) => `runs/${encodeURIComponent(id)}`;
