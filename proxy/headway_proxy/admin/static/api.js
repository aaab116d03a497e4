// The token, and calls that carry it. It is never put in a cookie or sent in an address.

const TOKEN_KEY = "headway.token";
const PATIENCE_MS = 10000;

// A browser may forbid storage; the token then lasts as long as the page.
function stored(area, key, value) {
  try {
    if (value === undefined) return window[area].getItem(key);
    if (value === null) window[area].removeItem(key);
    else window[area].setItem(key, value);
  } catch {}
  return null;
}

let token = stored("sessionStorage", TOKEN_KEY) ?? stored("localStorage", TOKEN_KEY);

function keepToken(value, area = "sessionStorage") {
  token = value;
  for (const one of ["sessionStorage", "localStorage"]) stored(one, TOKEN_KEY, one === area ? value : null);
}

class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function api(path, body) {
  const utf8 = String.fromCharCode(...new TextEncoder().encode(token)); // A header holds bytes.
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
  throw new ApiError(response.status, answer?.detail ?? `Headway answered ${response.status}.`);
}

const runPath = (id) => `runs/${encodeURIComponent(id)}`;
