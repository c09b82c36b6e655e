// Searching and paging on the status page, with a keyboard and on a phone. In Chromium.
import { api, as, OWNER } from '../lib/admin.js';
import { press, rows } from '../lib/browser.js';
import {
  assert,
  assertNotFound,
  eventually,
  initialize,
  proxyPass,
  test,
  times,
} from '../lib/harness.js';
import { card, explain, labels, listed, listOwner, site } from '../lib/status-page.js';

test('an id is found in the text around it, and the text stays after a miss', async (lab) => {
  const { edge, page } = await site(lab);
  const { id } = await initialize(edge);
  const { key, label } = await api(edge, 'lookup', { id });
  const field = page.getByLabel('Session id or key');

  for (const text of [
    `mcp-session-id=${id}`,
    `{"sessionId":"${id}"}`,
    `${id}.`,
    `POST /messages?sessionId=${id}&trace=0123456789ab HTTP/1.1`,
    `curl -H 'Authorization: Bearer ${'x'.repeat(300)}' -H 'Mcp-Session-Id: ${id}'`,
    `{"key":"${key}"}`,
    `It was ${label}.`,
  ]) {
    const cut = id.slice(0, 40);
    await explain(page, cut);
    await card(page, 'it was cut short');
    assert.equal(await field.inputValue(), cut);
    await explain(page, text);
    await card(page, 'It is live');
    assert.equal(await field.inputValue(), '');
  }
});

test('more rows follow those that were read, and a move leaves the endings', async (lab) => {
  const { servers, edge, page } = await site(lab, { upstream: 'mcp_recover on;' });
  const [ended] = await times(131, () => initialize(edge), 8);
  await ended.delete();
  await page.reload();
  await page.getByText('50 of 130 shown').waitFor();

  let read = await labels(page, 'sessions');
  await times(10, () => initialize(edge));
  for (const count of [100, 140]) {
    await press(page, 'Show more');
    await page.getByText(`${count} of 140 shown`).waitFor();
    const shown = await labels(page, 'sessions');
    assert.deepEqual(shown.slice(0, read.length), read);
    assert.equal(await page.locator(':focus').textContent(), shown[read.length]);
    read = shown;
  }

  await api(edge, 'drain', { server: servers[0].address, move: true });
  await page.getByText(/^(69|70) dormant$/).waitFor();
  await eventually(() => rows(page, 'endings').locator('.badge').allTextContents(), ['deleted']);
  assert.deepEqual(await labels(page, 'sessions'), read);
});

test('an owner and an id are searched for in every upstream', async (lab) => {
  const other = await lab.scripted();
  const { edge, page } = await site(lab, {
    http: `upstream other { server ${other.address}; mcp_affinity; }`,
    server: `location /other { mcp other; ${OWNER} ${proxyPass('http://other')} }`,
  });
  const open = (user, path) => initialize(edge, { ...as(user), path });
  const sessions = await times(2, (i) => open('ann', i ? '/mcp' : '/other'));
  await times(2, async (i) => (await open('ann', i ? '/mcp' : '/other')).delete());
  const bystander = await open('bob', '/other');
  const upstreams = async (id) =>
    (await rows(page, id).locator('.placed > .faint').allTextContents()).sort();

  await listOwner(page, 'ann');
  await eventually(() => upstreams('sessions'), ['other', 'workers']);
  assert.deepEqual(await upstreams('endings'), ['other', 'workers']);
  for (const [i, name] of ['other', 'workers'].entries()) {
    await explain(page, sessions[i].id);
    await card(page, new RegExp(`^${name}$`));
  }

  await press(page, 'End all');
  await page.getByText('Ended 2 sessions of ann.').waitFor();
  assert.deepEqual(page.questions, ['End every session of ann, in every upstream?']);
  for (const session of sessions) await assertNotFound(await session.call(), 'session_revoked');
  await bystander.whoami();
});

test('the focus stays near what the keyboard has pressed', async (lab) => {
  const { edge, page } = await site(lab, { upstream: 'mcp_recover on;' });
  await times(3, () => initialize(edge, as('ann')));
  await listOwner(page, 'ann');
  await listed(page, 3);
  const enter = (scope, name) => scope.getByRole('button', { name, exact: true }).press('Enter');
  const focusOn = (pattern) =>
    eventually(
      async () => pattern.test((await page.locator(':focus').allTextContents()).join()),
      true,
    );
  const server = rows(page, 'servers').first();

  await enter(server, 'Drain');
  await focusOn(/^Undrain$/);
  await page.keyboard.press('Enter');
  await focusOn(/^Drain$/);

  const [, , third] = await labels(page, 'sessions');
  await enter(rows(page, 'sessions').nth(1), 'End');
  await focusOn(new RegExp(`^${third}$`));

  await enter(page, 'Rebalance');
  await enter(page, 'Close');
  await focusOn(/^Rebalance$/);
  await enter(server, 'Move sessions');
  await focusOn(/^Undrain$/);
  await enter(page, 'End all');
  await focusOn(/^\s*Sessions\s+0 of 0/);
  assert.deepEqual(page.problems, []);
});

test('on a phone, fields are wide, targets are large and nothing widens the page', async (lab) => {
  const viewport = { width: 390, height: 800 };
  const { edge, page } = await site(lab, { viewport, upstream: 'mcp_recover on;' });
  const owner = 'a'.repeat(120);
  const [ended, live] = await times(2, () => initialize(edge, as(owner)));
  await ended.delete();
  await listOwner(page, owner);
  await page.locator('#whose').getByText(owner).waitFor();
  await explain(page, live.id);
  await card(page, 'It is live');

  assert.equal(await page.locator('html').evaluate((root) => root.scrollWidth), 390);
  assert.ok((await page.getByLabel('Session id or key').boundingBox()).width >= 300);
  for (const target of await page.locator(':is(button, input, select):visible').all()) {
    const { x, width, height } = await target.boundingBox();
    assert.ok(
      width >= 44 && height >= 44 && x + width <= 390,
      await target.evaluate((it) => it.outerHTML),
    );
  }
});
