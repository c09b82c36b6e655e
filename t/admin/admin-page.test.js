// The status page of mcp_admin, in Chromium. With MCP_KEEP, each test leaves a screenshot.
import { OWNER, adminEdges, api, as, serverStatus, stores } from '../lib/admin.js';
import { at, press, rows, visit } from '../lib/browser.js';
import {
  assert,
  assertNotFound,
  eventually,
  initialize,
  request,
  shared,
  test,
  times,
} from '../lib/harness.js';
import { REDIS } from '../lib/stores.js';

const MARKUP = '<img src=x onerror="document.title=1"></td><b>';

const workers = shared((lab) => times(2, () => lab.typescript()));

test('it shows servers, sessions, streams and endings, and markup as text', async (lab) => {
  const servers = await workers();
  const upstream = 'mcp_recover on; mcp_max_streams per_server=2;';
  const edges = await stores[REDIS](lab, { servers, upstream, location: OWNER });
  const names = [MARKUP, 'editor', 'notebook', 'agent', 'editor', 'agent', 'shell', 'agent'];
  const open = (i) =>
    initialize(edges[0], {
      ...as('ann'),
      params: { clientInfo: { name: names[i], version: '1' } },
    });
  const sessions = await times(8, open, 1);
  await times(6, (i) => sessions[i].listen());
  await sessions[6].delete();
  const page = await visit(lab, at(edges[0], '/admin'));
  const tiles = () => page.locator('.tile b').allTextContents();

  await eventually(async () => (await tiles()).slice(0, 4), ['7', '4', '0', 'Up']);
  await page.getByText('2 parked').waitFor();
  await eventually(() => rows(page, 'sessions').count(), 7);
  assert.deepEqual(
    await rows(page, 'servers').locator('code').allTextContents(),
    servers.map(({ address }) => address),
  );
  await rows(page, 'endings').getByText('deleted').waitFor();

  await page.getByLabel('Session id or key').fill(` ${sessions[6].id} `);
  await press(page, 'Explain');
  await page.getByText('Its client deleted it.').waitFor();
  assert.equal(await page.getByLabel('Session id or key').inputValue(), '');

  const { label } = await api(edges[0], 'lookup', { id: sessions[7].id });
  await press(rows(page, 'sessions').filter({ hasText: label }), 'End');
  await page.getByText('An operator ended it.').waitFor();
  await assertNotFound(await sessions[7].call('whoami'), 'session_revoked');

  await press(rows(page, 'servers').first(), 'Drain');
  await eventually(async () => (await serverStatus(edges[1], servers[0])).drain, 'draining');
  await rows(page, 'servers').getByText('draining').waitFor();

  await rows(page, 'sessions').filter({ hasText: MARKUP }).locator('.link').click();
  await page.locator('#found').getByText(MARKUP, { exact: true }).waitFor();
  assert.equal(await page.locator('img').count(), 0);
  assert.equal(await page.title(), 'MCP sessions');
  assert.deepEqual(page.problems, []);
  assert.deepEqual(
    page.urls.filter((url) => !/^http:\/\/127\.0\.0\.1:\d+\/admin(\?api=[a-z_]+)?$/.test(url)),
    [],
  );
});

test("it pages, ends an owner's sessions, and marks a server as moving", async (lab) => {
  const servers = await times(2, () => lab.scripted());
  const upstream = 'mcp_recover on;';
  const [edge] = await adminEdges(lab, 1, { servers, upstream, location: OWNER });
  await times(70, (i) => initialize(edge, as(i < 3 ? MARKUP : 'bob')), 8);
  const page = await visit(lab, at(edge, '/admin/'));
  const listed = (count) => eventually(() => rows(page, 'sessions').count(), count);

  await press(page, 'Show more');
  await listed(70);
  assert.ok(await page.getByText('Show more').isHidden());

  await page.getByLabel('Owner', { exact: true }).fill(MARKUP);
  await press(page, 'List');
  await listed(3);
  await press(page, 'End all');
  await page.getByText('This owner has no sessions.').waitFor();
  assert.equal((await api(edge, 'sessions')).sessions.length, 67);

  await press(rows(page, 'servers').first(), 'Move sessions');
  await rows(page, 'servers').getByText('moving').waitFor();
  await press(page, 'Undrain');
  await eventually(async () => (await serverStatus(edge, servers[0])).drain, 'serving');
  assert.deepEqual(page.problems, []);
});

test('it works in any location, offers no writes there, and says when nginx is gone', async (lab) => {
  const server = `location = /exact { mcp_admin; }
    location ~ ^/teams/\\w+/status { mcp_admin; }
    location = / { mcp_admin; }`;
  const [edge] = await adminEdges(lab, 1, { servers: await workers(), server });
  await initialize(edge);
  const page = await visit(lab, 'about:blank');

  for (const where of ['/view/', '/view', '/exact', '/teams/a/status/?x=1#y', '/']) {
    await page.goto(at(edge, where));
    await eventually(() => rows(page, 'sessions').count(), 1);
    assert.equal(await page.getByRole('button', { name: /Drain|End/ }).count(), 0);
  }
  assert.deepEqual(page.problems, []);

  await edge.stop();
  await page.getByRole('alert').getByText('Not up to date').waitFor();
  await edge.start();
  await page.getByRole('alert').waitFor({ state: 'hidden' });
});

test('another site can neither write, read nor frame it', async (lab) => {
  const [backend] = await workers();
  const server = 'location = /site { default_type text/html; return 200 "<body>"; }';
  const [edge] = await adminEdges(lab, 1, { servers: [backend], server });
  const page = await visit(lab, `http://localhost:${edge.port}/site`);

  const results = await page.evaluate(
    async ([admin, body]) => {
      const headers = { 'content-type': 'application/json' };
      const attempts = await Promise.allSettled([
        fetch(`${admin}?api=drain`, { method: 'POST', body, mode: 'no-cors' }),
        fetch(`${admin}?api=drain`, { method: 'POST', body, headers }),
        fetch(`${admin}?api=status`),
      ]);
      return attempts.map(({ status }) => status);
    },
    [at(edge, '/admin'), JSON.stringify({ server: backend.address })],
  );
  assert.deepEqual(results, ['rejected', 'rejected', 'rejected']);
  await edge.logged({ request_method: 'POST', status: 403 });
  assert.equal((await serverStatus(edge, backend)).drain, 'serving');

  await page.setContent(`<iframe src="${at(edge, '/admin')}"></iframe>`);
  await eventually(() => page.problems.some((text) => text.includes('frame-ancestors')), true);
  const { headers } = await request(edge, { path: '/admin' });
  assert.match(headers['content-security-policy'], /^default-src 'none'; script-src 'sha256-/);
});

test('its button rebalances, and is there only where that can work', async (lab) => {
  const servers = await times(2, () => lab.scripted());
  const [edge] = await adminEdges(lab, 1, { servers: [servers[0]] });
  const page = await visit(lab, at(edge, '/admin'));
  const button = page.getByRole('button', { name: 'Rebalance' });
  await eventually(() => rows(page, 'servers').count(), 1);
  assert.equal(await button.count(), 0);

  await edge.reload({ upstream: 'mcp_recover on;' });
  const sessions = await times(6, () => initialize(edge));
  await edge.reload({ servers });
  await eventually(() => rows(page, 'servers').count(), 2);
  await press(page, 'Rebalance');
  await page.getByText('3 sessions will move.').waitFor();
  await eventually(async () => {
    await times(6, (i) => sessions[i].whoami());
    return (await serverStatus(edge, servers[1])).sessions;
  }, 3);

  await page.goto(at(edge, '/view/'));
  await eventually(() => rows(page, 'servers').count(), 2);
  assert.equal(await button.count(), 0);
});
