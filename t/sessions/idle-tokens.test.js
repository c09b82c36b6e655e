// The token that an idle session's DELETE carries, and what happens when a server refuses it.
import { as, OWNER, serverStatus, stores, api } from '../lib/admin.js';
import { assert, initialize, test, times, waitFor } from '../lib/harness.js';
import { assertDeletedOnce } from '../lib/idle.js';
import { gauges, METRICS } from '../lib/prometheus.js';
import { testOn } from '../lib/stores.js';

const http = 'mcp_idle_timeout 1s;';
const onBothStores = testOn(stores);

const tokensOf = (server, { session }) =>
  server.ledger.deletes(session).map(({ headers }) => headers.authorization);

async function left(edges, reason = 'refused') {
  const counts = await Promise.all(edges.map(gauges));
  return counts.reduce((sum, gauge) => sum + gauge('sessions_left_total', { reason }), 0);
}

const logged = (edges, text) =>
  waitFor(() => edges.flatMap((edge) => edge.errorLog(text))[0], `"${text}" in a log`);

/** Opens a session that a stream keeps from being idle until `abandon()`. */
async function hold(edge, options) {
  const session = await initialize(edge, options);
  const stream = await session.listen();
  return Object.assign(session, { home: await session.whoami(), abandon: () => stream.close() });
}

onBothStores('with no setting, it is the one that the server last accepted', async (lab, start) => {
  const server = await lab.typescript({ tokens: ['first', 'second'] });
  const edges = await start({ servers: [server], http });
  const session = await hold(edges[0], { token: 'first' });
  await session.whoami({ token: 'second' });
  await server.control('configure', { tokens: ['second'] });
  session.abandon();

  await waitFor(() => server.ledger.live().length === 0);
  assert.deepEqual(tokensOf(server, session.home), ['Bearer second']);
  assert.equal(await left(edges), 0);
});

test('with "off" it has none, and the log names mcp_remember_headers', async (lab) => {
  const server = await lab.typescript({ tokens: ['good'] });
  const location = 'mcp_remember_headers off;';
  const edge = await lab.edge({ servers: [server], http, location, server: METRICS });
  await initialize(edge, { token: 'good' });

  await edge.waitForLog(/\[warn\].*carried no credentials.*mcp_remember_headers/);
  assert.equal(server.ledger.deletes()[0].headers.authorization, undefined);
  assert.equal(await left([edge]), 1);
});

onBothStores('one that has expired is named as the cause, and counted', async (lab, start) => {
  const server = await lab.typescript({ tokens: ['old'] });
  const edges = await start({ servers: [server], http });
  const session = await hold(edges[0], { token: 'old' });
  await server.control('configure', { tokens: [] });
  session.abandon();

  const line = await logged(edges, 'answered 401 to the DELETE');
  assert.match(line, /stays there.*have expired.*mcp_owner/);
  assert.doesNotMatch(line, /mcp_remember_headers|old/);
  assert.equal(await left(edges), 1);
});

/** Alice and Bob have each abandoned a session, whose DELETE is refused. */
async function refusedDeletes(lab, start, before = () => {}) {
  const server = await lab.typescript({ tokens: ['alice-1', 'alice-2', 'bob-1', 'eve-1'] });
  const edges = await start({ servers: [server], http, location: OWNER });
  const open = (user) =>
    hold(edges[0], { ...as(user), token: `${user}-1`, path: `/mcp?of=${user}` });
  const [alice, bob] = await Promise.all(['alice', 'bob'].map(open));
  const extra = await before(edges);

  await server.control('configure', { tokens: ['alice-2', 'bob-2', 'eve-1'] });
  for (const session of [alice, bob]) session.abandon();
  const waiting = () => edges.flatMap((edge) => edge.errorLog("awaits its owner's next token"));
  await waitFor(() => waiting().length >= 2, 'both refusals');

  return { server, edges, alice: alice.home, bob: bob.home, extra };
}

const closed = (server, { session }) =>
  waitFor(() => !server.ledger.live().includes(session), 'the DELETE');

onBothStores("a refused one is tried with its owner's next, and no other's", async (lab, start) => {
  const { server, edges, alice, bob } = await refusedDeletes(lab, start);
  const eve = await (await initialize(edges.at(-1), { ...as('eve'), token: 'eve-1' })).whoami();
  await closed(server, eve);
  await assert.rejects(initialize(edges.at(-1), { ...as('alice'), token: 'guessed' }));

  await initialize(edges.at(-1), { ...as('alice'), token: 'alice-2', path: '/mcp?another' });
  await closed(server, alice);
  assert.deepEqual(tokensOf(server, alice), ['Bearer alice-1', 'Bearer alice-2']);
  assert.equal(server.ledger.deletes(alice.session)[1].url, '/mcp?of=alice');
  assert.deepEqual(tokensOf(server, bob), ['Bearer bob-1']);
  assert.equal(await left(edges), 0);
});

onBothStores(
  'that may be the token of a session that its owner has already',
  async (lab, start) => {
    const { server, alice, extra } = await refusedDeletes(lab, start, (edges) =>
      hold(edges.at(-1), { ...as('alice'), token: 'alice-2' }),
    );
    await waitFor(async () => {
      await extra.whoami();
      return !server.ledger.live().includes(alice.session);
    }, 'the DELETE');
    assert.deepEqual(tokensOf(server, alice), ['Bearer alice-1', 'Bearer alice-2']);
  },
);

onBothStores('it waits across a restart, and holds up no deploy', async (lab, start) => {
  const { server, edges, bob } = await refusedDeletes(lab, start);
  await api(edges[0], 'drain', { upstream: 'workers', server: server.address });
  await waitFor(async () => (await serverStatus(edges[0], server)).stoppable, 'stoppable');
  await api(edges[0], 'undrain', { upstream: 'workers', server: server.address });

  await times(edges.length, (i) => edges[i].restart());
  await initialize(edges[0], { ...as('bob'), token: 'bob-2' });
  await closed(server, bob);
});

onBothStores('a token that was refused uses up no further attempts', async (lab, start) => {
  const refuses = (x) => x.method === 'DELETE' && x.headers.authorization !== 'Bearer next';
  const server = await lab.scripted((x) => (refuses(x) ? x.reply(403) : x.normal()));
  const edges = await start({ servers: [server], http, location: OWNER });
  await initialize(edges[0], { ...as('alice'), token: 'first' });
  const other = await hold(edges[0], { ...as('alice'), token: 'first' });
  const sent = () => server.deletes().map(({ headers }) => headers.authorization);

  await waitFor(async () => (await other.whoami()) && sent().length >= 2);
  await times(50, () => other.whoami(), 1);
  await other.whoami({ token: 'next' });
  await waitFor(() => sent().includes('Bearer next'));
  assert.deepEqual(sent(), ['Bearer first', 'Bearer first', 'Bearer next']);
});

onBothStores('a server that refuses every token is not asked for ever', async (lab, start) => {
  const server = await lab.scripted((x) => (x.method === 'DELETE' ? x.reply(403) : x.normal()));
  const edges = await start({ servers: [server], http, location: OWNER });
  await initialize(edges[0], { ...as('alice'), token: 'first' });
  const other = await hold(edges[0], { ...as('alice'), token: 'first' });

  let n = 0;
  await waitFor(async () => {
    await other.whoami({ token: `next-${n++}` });
    return left(edges);
  }, 'the DELETE to be given up');
  assert.equal(server.deletes().length, 10);
});

test('in a full zone, tokens go before any session does', async (lab) => {
  const server = await lab.scripted();
  const options = { servers: [server], affinity: 'size=256k', server: METRICS };
  const [control, edge] = await lab.edges(2, options);
  const fill = (target, count, more) =>
    times(count, () => initialize(target, { path: '/mcp?q', ...more }), 4);

  await fill(control, 400);
  const room = (await gauges(control))('zone_sessions');
  assert.ok(room < 400, 'the zone never filled');

  const evictions = server.deletes().length;
  const sessions = await fill(edge, room - 1, { token: 't'.repeat(1500) });
  assert.equal((await gauges(edge))('zone_sessions'), room - 1);
  for (const session of [sessions[0], sessions.at(-1)]) await session.whoami();

  await edge.reload({ http });
  await waitFor(async () => (await gauges(edge))('zone_sessions') === 0);
  await waitFor(() => server.deletes().length >= evictions + room - 1);
  assert.deepEqual(new Set(server.deletes().map(({ url }) => url)), new Set(['/mcp?q']));
});

/** A zone that has dropped the token of `last`, and kept that of `first`. */
async function overfilled(lab, options) {
  const token = 't'.repeat(1500);
  const server = await lab.typescript({ tokens: [token] });
  const site = { servers: [server], affinity: 'size=256k', server: METRICS };
  const [edge] = await lab.edges(1, { ...site, ...options });
  const sessions = await times(120, () => initialize(edge, { token }), 1);
  return { server, edge, sessions };
}

test('the log says so when a DELETE then lacks its token', async (lab) => {
  const { server, edge } = await overfilled(lab);
  await edge.reload({ http });

  await waitFor(() => server.ledger.deletes().length === 120);
  await waitFor(async () => (await left([edge])) === server.ledger.live().length);
  assert.ok(server.ledger.live().length < 100, 'most tokens were dropped');
  await edge.waitForLog(/the zone was full and had dropped its headers; raise size=/);
});

test('a token that was dropped is kept again once there is room', async (lab) => {
  const { server, edge, sessions } = await overfilled(lab);
  const kept = sessions.splice(-20);
  for (const session of sessions) await session.delete();
  for (const session of kept) await session.whoami();

  await edge.reload({ http });
  await waitFor(() => server.ledger.live().length === 0);
});

test('Redis keeps the tokens that a full zone drops', async (lab) => {
  const redis = (await lab.redis()).patient;
  const { server, edge, sessions } = await overfilled(lab, {
    redis,
    http: 'mcp_recover on; mcp_idle_timeout 60s;',
  });
  assert.equal((await gauges(edge))('zone_sessions'), 120);

  // This changes each record.
  const setLevel = { jsonrpc: '2.0', id: 1, method: 'logging/setLevel', params: { level: 'info' } };
  for (const session of sessions) assert.ok((await session.post(setLevel)).message.result);

  await edge.reload({ http });
  await waitFor(() => server.ledger.live().length === 0, 'the DELETEs', 30_000);
  assertDeletedOnce([server], server.ledger.opened());
});
