// Every node is made here. A string child becomes a text node, never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

// An attribute whose value is a function is a listener for the event of that name.
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// patch makes `shown` look like `next` while keeping the nodes that are the same, so that a
// refresh disturbs neither focus nor selection. A node that is kept keeps its listeners, so
// whatever a listener acts on must be in one of the node's attributes.
export function patch(shown, next) {
  if (shown.isEqualNode(next)) return;
  if (!shown.cloneNode().isEqualNode(next.cloneNode())) {
    shown.replaceWith(next);
    return;
  }
  const before = [...shown.childNodes];
  const after = [...next.childNodes];
  after.forEach((child, i) => (before[i] ? patch(before[i], child) : shown.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

export function showText(node, text) {
  node.textContent = text;
  node.hidden = !text;
}
