// An idle session frees its backend, and comes back with its next call.
import {
  assert,
  assertNotFound,
  assertOutcome,
  connect,
  initialize,
  rpc,
  shared,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { callPast } from '../lib/outages.js';
import { changedLists, LISTS_CHANGED, onBothStores, placed } from '../lib/recovery.js';
import { endsStored } from '../lib/stored.js';

const typescript = shared((lab) => lab.typescript());

const IDLE = 'mcp_idle_timeout 2s;';

const freed = (server, session) => waitFor(() => server.ledger.events('close', { session })[0]);

onBothStores('it comes back with its settings, again and again', async (_, start) => {
  const server = await typescript();
  const session = await initialize(await start({ servers: [server], upstream: IDLE }));
  await session.post(rpc('logging/setLevel', { level: 'error' }));
  await session.post(rpc('resources/subscribe', { uri: 'file:///a' }));

  for (let round = 1; round <= 2; round++) {
    await freed(server, server.ledger.opened().at(-1));
    const answers = await times(round === 1 ? 1 : 10, () => session.call('state'));
    for (const { value } of answers) {
      assert.deepEqual([value.level, value.subscriptions], ['error', ['file:///a']]);
    }
    if (round === 1) await assertOutcome(answers[0], 'recovered');
    assert.deepEqual(changedLists(answers.flatMap(({ messages }) => messages)), LISTS_CHANGED);
    assert.equal(server.ledger.opened().length, 1 + round);
    assert.equal(server.ledger.deletes().length, round);
  }
});

onBothStores('official clients that listen never notice', async (lab, start) => {
  const server = await typescript();
  const edges = await start({ servers: [server], upstream: 'mcp_idle_timeout 1s ignore_streams;' });
  const runs = ['typescript', 'python'].map((sdk) =>
    lab.load(edges, { sdk, sessions: 3, hold: 'idle' }),
  );
  await Promise.all(runs.map((run) => run.ready()));
  await waitFor(() => server.ledger.live().length === 0, 'all sessions to be freed');

  for (const { succeeded, failures, httpFailures } of await times(2, (i) => runs[i].finish())) {
    assert.deepEqual([failures, httpFailures, succeeded.length], [[], [], 12]);
  }
  await waitFor(() => server.ledger.live().length === 0);
});

onBothStores("a client's DELETE is final, awake or dormant", async (lab, start) => {
  const server = await typescript();
  const edges = await start({ servers: [server], upstream: IDLE });
  const dormant = await placed(edges, [server]);
  await freed(server, dormant.backendId);
  const awake = await placed(edges, [server]);

  for (const [i, { session, backendId }] of [awake, dormant].entries()) {
    assert.equal((await session.delete()).status, 200);
    await endsStored(lab, i + 1);
    for (const via of edges) {
      await assertNotFound(await session.call('whoami', {}, { via }), 'session_deleted');
    }
    assert.equal(server.ledger.deletes(backendId).length, 1);
  }
  assert.equal(server.ledger.opened().length, 2);
});

onBothStores('after "keep" it is gone', async (_, start) => {
  const server = await typescript();
  const edges = await start({ servers: [server], upstream: `${IDLE} mcp_recover on keep=1s;` });
  const { session, backendId } = await placed(edges, [server]);
  await freed(server, backendId);

  // Any request would wake it, so other sessions tell the time. For its first 10 s, Redis is
  // taken to have lost the records that it lacks.
  const since = Date.now();
  while (Date.now() - since < (edges.length > 1 ? 10_000 : 2000))
    await freed(server, (await placed(edges, [server])).backendId);

  const opened = server.ledger.opened().length;
  for (const via of edges) {
    // A Redis that has just started may yet be given the record, and until then calls fail.
    const { status, reason } = await callPast('store_unavailable', () =>
      session.call('whoami', {}, { via }),
    );
    assert.equal(status, 404, reason);
    assert.match(reason, /^session_(idle|unknown)$/);
  }
  assert.equal(server.ledger.opened().length, opened);
});

onBothStores('it wakes on another server if its own is gone', async (lab, start) => {
  const servers = await times(2, () => lab.scripted());
  const edges = await start({ servers, upstream: IDLE });
  const { session, home, others } = await placed(edges, servers);
  await waitFor(() => home.deletes()[0]);

  await home.kill();
  assert.equal((await session.whoami()).server, others[0].name);
});

test('a client that wakes its session at a URL that redirects is sent on, and recovered', async (lab) => {
  const server = await lab.scripted((x) =>
    x.url === '/mcp' ? x.reply(307, '', { location: '/mcp/' }) : x.normal(),
  );
  const edge = await lab.edge({ servers: [server], http: 'mcp_recover on; mcp_idle_timeout 1s;' });
  const client = await connect(edge);
  const session = await initialize(edge, { path: '/mcp/' });
  const before = await session.whoami();
  await waitFor(() => server.deletes().some((x) => x.session === before.session));
  const redirect = await session.call('whoami', {}, { path: '/mcp' });
  assert.deepEqual(
    [redirect.status, new URL(redirect.headers.location, edge.url).pathname],
    [307, '/mcp/'],
  );
  assert.notEqual((await session.whoami()).session, before.session);

  const home = await client.call();
  await edge.reload({ http: 'mcp_recover on; mcp_idle_timeout 1s ignore_streams;' });
  await waitFor(() => server.deletes().some((x) => x.session === home.session));
  assert.notEqual((await client.call()).session, home.session);
  assert.deepEqual(edge.errorLog('recovery failed'), []);
});
