// The status page of mcp_admin, as an operator uses it.
import { OWNER, stores } from './admin.js';
import { at, press, rows, visit } from './browser.js';
import { eventually, times } from './harness.js';
import { MEMORY } from './stores.js';

/** Starts `count` scripted servers and a store's edges, and opens the first edge's page. */
export async function site(lab, { count = 2, store = MEMORY, viewport, ...options } = {}) {
  const servers = await times(count, () => lab.scripted());
  const edges = await stores[store](lab, { servers, location: OWNER, ...options });
  const page = await visit(lab, at(edges[0], '/admin'), viewport);
  return { servers, edges, edge: edges[0], page };
}

export async function explain(page, text, owner) {
  await page.getByLabel('Session id or key').fill(text);
  if (owner !== undefined) await page.getByLabel('Its owner').fill(owner);
  await press(page, 'Explain');
}

export async function listOwner(page, owner) {
  await page.getByLabel('Owner', { exact: true }).fill(owner);
  await press(page, 'List');
}

export const card = (page, text) => page.locator('#found').getByText(text).first().waitFor();
export const listed = (page, count) => eventually(() => rows(page, 'sessions').count(), count);
export const labels = (page, id) => rows(page, id).locator('.link').allTextContents();
