// The status page says only what is known, and how old that is. In Chromium.
import { api, as, serverStatus } from '../lib/admin.js';
import { press, rows } from '../lib/browser.js';
import {
  assert,
  assertNotFound,
  eventually,
  initialize,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { gauges } from '../lib/prometheus.js';
import { card, explain, labels, listOwner, site } from '../lib/status-page.js';

const seconds = () => Math.floor(Date.now() / 1000);
const shows = (row, pattern) =>
  waitFor(async () => pattern.test(await row.textContent()), `${pattern}`, 20_000);
const labelOf = async (edge, { id }) => (await api(edge, 'lookup', { id })).label;

test('a server that nothing has tried lately is unknown, with what was last seen', async (lab) => {
  const { servers, edge, page } = await site(lab, { workers: 1 });
  const [quiet, broken] = [0, 1].map((i) => rows(page, 'servers').nth(i));
  await shows(quiet, /unknownnot tried yet/);
  const sessions = await times(2, () => initialize(edge), 1);

  await servers[1].kill();
  await explain(page, sessions[1].id);
  await card(page, 'no failure of its server is known');
  await waitFor(async () => {
    await times(2, (i) => sessions[i].call());
    const texts = await rows(page, 'servers').allTextContents();
    return /upanswered \d s ago/.test(texts[0]) && /failingfailed \d s ago/.test(texts[1]);
  }, 'both states to show');
  await card(page, 'its server has not answered since it failed');

  await Promise.all([servers[0].kill(), servers[1].start()]);
  await shows(quiet, /unknownanswered \d+ s ago/);
  await shows(broken, /unknownfailed \d+ s ago/);
  assert.equal(await page.locator('#servers .good').count(), 0);
  assert.deepEqual(page.problems, []);
});

test('a server is up as soon as it answers, whatever its fail_timeout', async (lab) => {
  const server = await lab.scripted();
  const servers = [`${server.address} fail_timeout=1h`, '127.0.0.1:1 down'];
  const { edge, page } = await site(lab, { count: 0, servers, workers: 1 });
  const session = await initialize(edge);
  const state = async () => [
    (await serverStatus(edge, server)).health,
    (await gauges(edge))('server_up', { server: server.address }),
  ];

  await server.kill();
  await session.call();
  assert.deepEqual(await state(), ['failing', 0]);
  await server.start();
  await session.whoami();
  assert.deepEqual(await state(), ['up', 1]);
  await page.reload();
  await shows(rows(page, 'servers').first(), /(up|unknown)answered/);
});

test('a probe keeps a quiet server known', async (lab) => {
  const { servers, page } = await site(lab, {
    count: 1,
    location: 'mcp_health_check interval=1s fails=1;',
  });
  await shows(rows(page, 'servers'), /upanswered/);
  assert.ok(await page.getByText('known only from its requests').isHidden());
  await servers[0].kill();
  await shows(rows(page, 'servers'), /unhealthyfailed/);
});

test('the card promises a 404 only where the client gets one', async (lab) => {
  const { edge, page } = await site(lab, { secrets: [lab.secret()], http: 'mcp_state_path off;' });
  const session = await initialize(edge, as('ann'));
  const foreign = () => session.call('whoami', {}, as('bob'));
  const promises = () => page.locator('#found').getByText('Requests get').count();

  await explain(page, session.id, 'bob');
  await card(page, 'It does not belong to that owner');
  await assertNotFound(await foreign(), 'id_forged_or_foreign');

  await edge.restart();
  await explain(page, session.id, '');
  await card(page, 'Give its owner');
  assert.equal(await promises(), 0);
  await explain(page, session.id, 'bob');
  await card(page, '404 id_forged_or_foreign');
  await assertNotFound(await foreign(), 'id_forged_or_foreign');
  await explain(page, session.id, 'ann');
  await card(page, 'the id is genuine');
  assert.equal(await promises(), 0);
  await session.whoami();
});

test('endings keep their own times and order when Redis restarts', async (lab) => {
  const redis = await lab.redis();
  const { edge, page } = await site(lab, { redis: redis.patient });
  const sessions = await times(4, () => initialize(edge, as('ann')));
  const expected = [];
  const endings = async () =>
    (await api(edge, 'sessions', { owner: 'ann', state: 'ended' })).sessions.map(
      ({ label, ended }) => ({ label, ended }),
    );
  const nextSecond = (from = seconds()) => waitFor(() => seconds() > from);

  for (const session of sessions) {
    const label = await labelOf(edge, session);
    if (session === sessions.at(-1)) await redis.kill();
    const from = seconds();
    await (await session.delete()).logged();
    const { ended } = await api(edge, 'lookup', { id: session.id });
    assert.ok(ended >= from - 1 && ended <= seconds(), `it ended at ${ended}`);
    expected.unshift({ label, ended });
    await nextSecond();
  }
  await nextSecond();
  await redis.start();

  await waitFor(() =>
    endings().then(
      ({ length }) => length === 4,
      () => false,
    ),
  );
  assert.deepEqual(await endings(), expected);
  const last = async () => (await api(edge, 'status')).upstreams[0].endings[0]?.time;
  await eventually(last, expected[0].ended);

  await listOwner(page, 'ann');
  await page.locator('#whose').getByText('of ann').waitFor();
  await eventually(
    () => labels(page, 'endings'),
    expected.map(({ label }) => label),
  );
  await press(page, expected[3].label);
  await card(
    page,
    await page.evaluate((time) => new Date(time * 1000).toLocaleString(), expected[3].ended),
  );
  await card(page, /^Ended$/);
});

test('an outage shows dashes for what is unknown, and takes its banner with it', async (lab) => {
  const redis = await lab.redis();
  const { edge, page } = await site(lab, { count: 1, redis: redis.patient });
  await initialize(edge);
  const tiles = page.locator('#tiles');
  await shows(tiles, /Live sessions1/);

  await redis.kill();
  await shows(tiles, /Live sessions1.*Downfigures from \d+ s ago/);
  await edge.restart();
  await shows(tiles, /Live sessions–– dormant.*DELETEs–.*Downno figures yet/);
  assert.equal(await rows(page, 'servers').locator('[data-title=Sessions]').textContent(), '–');

  await press(page, 'Drain');
  const banner = page.getByText('That did not work: Redis does not answer');
  await banner.waitFor();
  await page.waitForResponse(/api=sessions/);
  await redis.start();
  await banner.waitFor({ state: 'detached' });
  await shows(tiles, /Live sessions\d/);
});
