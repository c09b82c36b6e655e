// Builds and updates the page's elements. It stands ahead of status.js, in one module.
/* exported span, code, focus, show, table */

const $ = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that a client sent is ever parsed as markup.
function el(tag, { data, ...properties }, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.dataset, data);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

const span = (className, ...children) => el('span', { className }, ...children);
const code = (text) => el('code', {}, text);

const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function update(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else if (name === 'style') node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  node.onclick = fresh.onclick;
  updateChildren(node, [...fresh.childNodes]);
}

const holdsFocus = (node) => node.contains(document.activeElement);
const focus = (element) => element?.focus({ preventScroll: true });

/** Hides or shows an element. Its section takes over its focus. */
function show(id, visible) {
  if (!visible && holdsFocus($(id))) focus($(id).closest('section'));
  $(id).hidden = !visible;
}

/** What takes over the focus from a child that goes: a neighbour, or else the section. */
function heir(child, staying) {
  const siblings = [...child.parentNode.children];
  const place = siblings.indexOf(child);
  const near = [...siblings.slice(place), ...siblings.slice(0, place).reverse()].find(
    (node) => node.matches('tr, button') && staying.includes(node),
  );
  return near?.querySelector('button') ?? near ?? child.closest('section');
}

// An element that stays keeps its focus, its selection and a click that has begun on it.
function updateChildren(parent, children) {
  const old = [...parent.childNodes];
  const wanted = children.map((fresh) => {
    const index = old.findIndex((node) => identity(node) === identity(fresh));
    if (index < 0) return fresh;
    update(old[index], fresh);
    return old.splice(index, 1)[0];
  });
  const leaving = old.find(holdsFocus);
  const focused = leaving ? heir(leaving, wanted) : document.activeElement;
  old.forEach((node) => node.remove());
  wanted.forEach((node, i) => {
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
  if (focused !== document.activeElement) focus(focused);
}

const fill = (id, ...children) => updateChildren($(id), [...el('div', {}, ...children).childNodes]);

/** Each row is its key and its cells. On a phone, titles from `titled` on stand in the cells. */
function table(id, titles, rows, empty, titled = titles.length) {
  const cell = (content, i) =>
    el('td', { data: i >= titled && titles[i] ? { title: titles[i] } : {} }, content);
  const head = el('tr', {}, ...titles.map((title) => el('th', {}, title)));
  const body = rows.map(([key, ...cells]) => el('tr', { data: { key } }, ...cells.map(cell)));
  const whole = el('table', {}, el('thead', {}, head), el('tbody', {}, ...body));
  fill(id, rows.length ? whole : el('p', { className: 'faint' }, empty));
}
