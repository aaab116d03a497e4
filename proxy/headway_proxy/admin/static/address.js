// The address holds all that a reload or a link must bring back: the view, the search, the filter and the order.
// As in `#/runs/<id>?flag=halted&q=billing`. The parameters are those of the API's list.

const FILTER_FIELDS = ["flag", "state", "reason", "tool"];
const LIST_FIELDS = [...FILTER_FIELDS, "q", "sort"];

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function currentRoute() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const list = Object.fromEntries([...new URLSearchParams(query)].filter(([name]) => LIST_FIELDS.includes(name)));
  const id = path.match(/^\/runs\/(.+)/)?.[1];
  if (id) return { view: "run", id: decoded(id), path, list };
  return path === "/overview" ? { view: "overview", path, list } : { view: "list", path: "/", list };
}

// A link that leaves the list as it is, unless it is given another.
function addressOf(path, list = currentRoute().list) {
  const query = String(new URLSearchParams(Object.entries(list).filter(([, value]) => value)));
  return `#${path}${query && `?${query}`}`;
}

const runAddress = (id) => addressOf(`/runs/${encodeURIComponent(id)}`);

// The runs that a count on the overview stands for.
const filterAddress = (filter) => addressOf("/", { sort: currentRoute().list.sort, ...filter });

// From `#token=…` or `#/runs/<id>?token=…`. It is taken out of the address and the history.
function takeTokenFromAddress() {
  const found = location.hash.match(/^(.*?[#?&])token=([^&]*)&?(.*)$/);
  if (!found) return null;
  const rest = (found[1] + found[3]).replace(/[?&]$/, "");
  history.replaceState(null, "", rest === "#" ? "#/" : rest);
  return decoded(found[2]);
}
