// The status page while things change or fail, in Chromium.
import { adminEdges, api, as, serverStatus } from '../lib/admin.js';
import { at, press, rows, visit } from '../lib/browser.js';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  eventually,
  initialize,
  proxyPass,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { card, explain, listed, listOwner, site } from '../lib/status-page.js';
import { REDIS } from '../lib/stores.js';

const refreshed = (page) => page.waitForResponse(/api=sessions/);
const failing = (page, action) =>
  page.route(`**/*api=${action}`, (route) =>
    route.fulfill({ status: 503, json: { message: 'It broke' } }),
  );

test('an outage shows beside an older error, with its time; and so does a hang', async (lab) => {
  const { edge, page } = await site(lab);
  const stale = page.locator('main.stale');
  await failing(page, 'lookup');
  await explain(page, 'x');
  await page.getByText('That did not work: It broke').waitFor();

  // An outage that the page finds right after an error counts as its cause, and takes it away.
  await times(2, () => refreshed(page), 1);

  for (const [begin, end] of [
    [() => edge.stop(), () => edge.start()],
    [() => edge.freeze(), () => edge.thaw()],
  ]) {
    await begin();
    await page
      .getByText(/Not up to date: nginx does not answer. These figures are from \d/)
      .waitFor();
    await stale.waitFor();
    await end();
    await stale.waitFor({ state: 'detached' });
  }
  await press(page, 'Close');
  assert.equal(await page.getByRole('alert').count(), 0);
});

test('the card follows its session from another edge, and goes when a lookup fails', async (lab) => {
  const { servers, edges, page } = await site(lab, { store: REDIS, upstream: 'mcp_recover on;' });
  const session = await initialize(edges[1]);
  const { server } = await api(edges[1], 'lookup', { id: session.id });
  await eventually(async () => (await api(edges[0], 'lookup', { id: session.id })).state, 'live');
  await explain(page, session.id);
  await card(page, 'It is live');

  await api(edges[1], 'drain', { server, move: true });
  await card(page, 'Its next call brings it back');
  await session.call();
  await card(page, servers.find(({ address }) => address !== server).address);
  await session.delete();
  await card(page, 'Its client deleted it.');
  assert.equal(await page.locator('#found button').count(), 0);

  await failing(page, 'lookup');
  await explain(page, session.id);
  await eventually(() => page.locator('#found').textContent(), '');
});

test('it promises no recovery that cannot happen, and offers no move without one', async (lab) => {
  const upstream = 'mcp_idle_timeout 1s;';
  const { servers, edge, page } = await site(lab, {
    count: 1,
    upstream: `${upstream} mcp_recover on;`,
  });
  await explain(page, (await initialize(edge)).id);
  await card(page, 'Its next call brings it back');
  await api(edge, 'drain', { server: servers[0].address });
  await card(page, 'once a server takes new sessions');
  await edge.reload({ upstream });
  await card(page, 'It cannot be brought back');
  await eventually(() => page.getByText('Move sessions').count(), 0);
  assert.match(await page.locator('#tiles').textContent(), /StoreMemory/);
});

test('a long list updates, and scroll, focus and a click survive that', async (lab) => {
  const { edge, page } = await site(lab);
  const sessions = await times(70, () => initialize(edge), 8);
  await press(page, 'Show more');
  await listed(page, 70);

  const link = rows(page, 'sessions').nth(40).locator('.link');
  const label = await link.textContent();
  const scroll = () =>
    page
      .locator('#sessions')
      .evaluate((box) => [box.scrollTop, box.ownerDocument.activeElement.textContent]);
  await link.hover();
  await page.mouse.down();
  const [top] = await scroll();
  await times(2, () => refreshed(page), 1);
  assert.deepEqual(await scroll(), [top, label]);
  assert.ok(top > 0);
  await page.mouse.up();
  await card(page, label);

  await page.mouse.move(0, 0);
  const bottom = await page
    .locator('html')
    .evaluate((root) => (root.scrollTo(0, 1e4), root.scrollTop));
  await times(5, (i) => sessions[i].delete());
  await times(2, () => initialize(edge));
  await listed(page, 67);
  assert.ok(
    Math.abs((await page.locator('html').evaluate((root) => root.scrollTop)) - bottom) < 40,
  );
});

test('a double click drains, and the last serving server is drained only if confirmed', async (lab) => {
  const { servers, edge, page } = await site(lab);
  const [first, second] = [0, 1].map((i) => rows(page, 'servers').nth(i));
  await first.getByRole('button', { name: 'Drain' }).click();
  await first.getByText('draining').waitFor();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await refreshed(page);
  assert.deepEqual(
    [(await serverStatus(edge, servers[0])).drain, page.questions],
    ['draining', []],
  );
  await first.getByText('stoppable').waitFor();

  page.agrees = false;
  await press(second, 'Drain');
  assert.match(await waitFor(() => page.questions[0]), /^No other server takes new sessions/);
  await refreshed(page);
  assert.equal((await serverStatus(edge, servers[1])).drain, 'serving');
});

test('a log line or an owner, however pasted, says why a session ended', async (lab) => {
  const { edges, page } = await site(lab, { store: REDIS });
  const session = await initialize(edges[1], as('ann'));
  const entry = await (await session.delete()).logged();
  await session.call();
  const errorLine = await edges[1].waitForLog('mcp answers 404');

  await listOwner(page, 'ann ');
  await page.locator('#whose').getByText('of ann').waitFor();
  await rows(page, 'endings').getByText('deleted').waitFor();
  for (const text of [
    JSON.stringify(entry),
    errorLine,
    entry.mcp_session.toUpperCase(),
    `"${session.id}"`,
    `Mcp-Session-Id: ${session.id}`,
  ]) {
    await explain(page, '0123456789ab');
    await card(page, 'There is no record of it');
    await explain(page, text);
    await card(page, 'Its client deleted it.');
  }
});

test('"End all" names the owner whose rows are shown, and says how many ended', async (lab) => {
  const { edge, page } = await site(lab);
  await times(5, (i) => initialize(edge, as(i < 2 ? 'ann' : 'bob')));
  await listOwner(page, 'ann');
  await listed(page, 2);
  await failing(page, 'sessions');
  await listOwner(page, 'bob');
  await page.getByText('That did not work').waitFor();
  await page.getByText('2 of 2 shown for ann; not updated: It broke').waitFor();

  await press(page, 'End all');
  await page.getByText('Ended 2 sessions of ann.').waitFor();
  assert.deepEqual(page.questions, ['End every session of ann?']);
  assert.equal((await api(edge, 'sessions')).sessions.length, 3);
});

test('an idle time that Redis knows only roughly is shown as a range', async (lab) => {
  const { edge, page } = await site(lab, { store: REDIS });
  await initialize(edge);
  await rows(page, 'sessions')
    .getByText(/^0 s to [1-9]\d* s$/)
    .waitFor();
});

test('each of two upstreams has its own servers and sessions', async (lab) => {
  const other = await lab.scripted();
  const { servers, edge, page } = await site(lab, {
    http: `upstream other { server ${other.address}; mcp_affinity; }`,
    server: `location /other { mcp other; ${proxyPass('http://other')} }`,
  });
  await times(3, (i) => initialize(edge, { path: i ? '/mcp' : '/other' }));
  for (const [name, shown, count] of [
    ['workers', servers, 2],
    ['other', [other], 1],
  ]) {
    await page.getByLabel('Upstream').selectOption(name);
    await listed(page, count);
    await refreshed(page);
    assert.deepEqual(
      await rows(page, 'servers').locator('code').allTextContents(),
      shown.map(({ address }) => address),
    );
  }
});

test('it names a slow tool and a failing one, and fits a phone', async (lab) => {
  const [edge] = await adminEdges(lab, 1, {
    servers: [await lab.typescript()],
    upstream: 'mcp_call_metrics on; mcp_recover on;',
    location: 'mcp_key $http_x_user;',
  });
  const session = await initialize(edge);
  await times(3, () => session.call('echo'), 1);
  await Promise.all([session.call('sleep', { ms: 1000 }), session.call('fail')]);
  const page = await visit(lab, at(edge, '/admin'), { width: 390, height: 800 });

  const first = (id) => rows(page, id).first().locator('.name').textContent();
  assert.deepEqual(await Promise.all(['busiest', 'slowest', 'failing'].map(first)), [
    'echo',
    'sleep',
    'fail',
  ]);

  await listed(page, 1);
  for (const part of await page.locator(':is(#servers, #sessions) :is(code, button)').all()) {
    const { x, width } = await part.boundingBox();
    assert.ok(x >= 0 && x + width <= 390, await part.textContent());
  }
  assert.equal(await page.locator('html').evaluate((root) => root.scrollWidth), 390);
  assert.deepEqual(page.problems, []);
});

test('a server that is marked for a revision shows it', async (lab) => {
  const { servers, edge, page } = await site(lab);
  servers[0].handler = (exchange) => exchange.reply(400, 'Bad Request: Missing session ID');
  await waitFor(async () => {
    await request(edge, sessionless('tools/list'));
    return rows(page, 'servers').first().getByText('no 2026-07-28').count();
  }, 'the mark to show');
});
