// Building the page. Strings only ever become text nodes, so what tools and agents wrote stays text.

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style")
      Object.assign(node.style, value); // The policy forbids the attribute.
    else if (value || value === 0 || value === "") node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Bring a node's children up to date in place, so that focus, selection and scrolling survive a refresh.
// A child with a `data-key` is matched by it; the others by their order.
function patch(parent, wanted) {
  const keyOf = (node) => node.dataset?.key;
  const keyed = new Map([...parent.childNodes].filter(keyOf).map((node) => [keyOf(node), node]));
  const plain = [...parent.childNodes].filter((node) => !keyOf(node));
  const nodes = wanted.map((fresh) => {
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : plain.shift();
    return old?.nodeName === fresh.nodeName ? update(old, fresh) : fresh;
  });
  const kept = new Set(nodes);
  const focused = document.activeElement;
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  nodes.forEach(
    (node, at) => parent.childNodes[at] === node || parent.insertBefore(node, parent.childNodes[at]),
  );
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: fresh.data });
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patch(old, [...fresh.childNodes]);
  return old;
}

const card = (title, aside, ...body) =>
  html("section", { class: "card" }, html("header", {}, html("h2", {}, title), aside), body);

const badge = (text, tone, kind = "") => html("span", { class: `badge ${tone} ${kind}` }, text);

const colourKey = (tones) =>
  html(
    "span",
    { class: "key" },
    Object.entries(tones).map(([tone, name]) => html("span", { class: tone }, name)),
  );

let toastTimer;

function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 3000 + 50 * text.length);
}
