// A run's calls as a graph. Tools stand in a column, in the order of their first call. An arrow that goes
// back arcs on the right, and one that skips ahead on the left, so a loop is a ring whatever its size.

const GRAPH = { width: 380, left: 52, nodeWidth: 244, nodeHeight: 48, gap: 30, margin: 18, longestName: 31 };

function graphView({ nodes, edges }) {
  const lanes = [...new Set(nodes.map((node) => node.lane))];
  return lanes.map((lane) => {
    const own = nodes.filter((node) => node.lane === lane);
    const links = edges
      .filter((edge) => nodes[edge.source].lane === lane)
      .map((edge) => ({
        ...edge,
        from: own.indexOf(nodes[edge.source]),
        to: own.indexOf(nodes[edge.target]),
      }))
      .sort((one, other) => one.looping - other.looping); // Red is drawn last, on top.
    return [lanes.length > 1 && html("p", { class: "lane" }, laneName(lane, lanes)), laneGraph(own, links)];
  });
}

const DIRECT_LANES = new Map([
  ["wire", "Tool calls"],
  ["reported", "Reported calls"],
  ["observed", "Observed upstreams"],
]);

function laneName(lane, lanes) {
  const conversations = lanes.filter((name) => !DIRECT_LANES.has(name));
  return DIRECT_LANES.get(lane) ?? `Conversation ${conversations.indexOf(lane) + 1}`;
}

const nodeTop = (row) => GRAPH.margin + row * (GRAPH.nodeHeight + GRAPH.gap);

function laneGraph(nodes, links) {
  const looping = nodes.filter((node) => node.looping).map((node) => node.tool);
  const label = `Calls to ${counted(nodes.length, "tool")}. ${looping.length ? `Looping: ${looping.join(", ")}.` : "No loop."}`;
  const height = nodeTop(nodes.length) - GRAPH.gap + GRAPH.margin;
  const attributes = {
    class: "graph",
    viewBox: `0 0 ${GRAPH.width} ${height}`,
    role: "img",
    "aria-label": label,
  };
  return svg("svg", attributes, nodes.map(graphNode), links.map(graphEdge));
}

function graphNode(node, row) {
  const { left, nodeWidth, nodeHeight, longestName } = GRAPH;
  const top = nodeTop(row);
  const letters = [...node.tool];
  // Tools differ most at their ends.
  const name =
    letters.length > longestName
      ? [...letters.slice(0, 12), "…", ...letters.slice(13 - longestName)]
      : letters;
  const facts = `${counted(node.calls, "call")} · ${node.judged ? `${node.progress || "none"} with progress` : "not judged"}`;
  return svg(
    "g",
    { class: `node ${node.looping ? "looping" : ""}` },
    svg("title", {}, node.tool),
    svg("rect", { x: left, y: top, width: nodeWidth, height: nodeHeight, rx: 9 }),
    svg("text", { class: "name", x: left + 13, y: top + 21 }, name.join("")),
    svg("text", { x: left + 13, y: top + 37 }, facts),
  );
}

function graphEdge({ from, to, count, looping }) {
  const { path, tip, label } = to === from + 1 ? straightDown(from) : arc(from, to);
  return svg(
    "g",
    { class: `edge ${looping ? "looping" : ""}` },
    svg("path", { d: `${path} ${tip}` }),
    count > 1 && svg("text", { x: label[0], y: label[1] + 4, "text-anchor": "middle" }, `×${count}`),
  );
}

function straightDown(from) {
  const x = GRAPH.left + GRAPH.nodeWidth / 2;
  const [start, end] = [nodeTop(from) + GRAPH.nodeHeight, nodeTop(from + 1) - 2];
  return { path: `M${x} ${start}V${end}`, tip: "m-4 -6l4 6l4 -6", label: [x + 20, (start + end) / 2] };
}

function arc(from, to) {
  const side = to > from ? -1 : 1;
  const x = side < 0 ? GRAPH.left : GRAPH.left + GRAPH.nodeWidth;
  const middle = (row) => nodeTop(row) + GRAPH.nodeHeight / 2;
  const isSelf = from === to;
  const [start, end] = isSelf ? [middle(from) - 1, middle(to) - 16] : [middle(from) + 12, middle(to) + 12];
  const reach = side * (isSelf ? 26 : (side < 0 ? 52 : 96) * (1 - 0.5 / Math.abs(from - to) ** 0.8));
  return {
    path: `M${x} ${start}C${x + reach} ${start} ${x + reach} ${end} ${x + 2 * side} ${end}`,
    tip: `m${6 * side} -4l${-6 * side} 4l${6 * side} 4`,
    label: [x + 0.75 * reach + (isSelf ? 16 : 0), (start + end) / 2],
  };
}
