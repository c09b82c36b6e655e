// A Redis that drops some of its keys, as the rented ones do by default.
import { api, upstreamStatus } from '../lib/admin.js';
import {
  assert,
  assertNotFound,
  eventually,
  initialize,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { untilStatus } from '../lib/outages.js';
import { loseSessions, received } from '../lib/recovery.js';
import {
  deleted,
  evict,
  EVICTING,
  PREFIX,
  setUp,
  setUpRelayed,
  untilKeys,
  untilMetric,
} from '../lib/store-faults.js';

const recover = 'mcp_recover on;';

/** Until then, any edge excuses a missing record: the id, its zone or the epoch is too young. */
async function outgrowExcuses(redis) {
  const since = Date.now();
  await redis.command('HINCRBY', `${PREFIX}meta`, 'epoch', -60_000);
  await waitFor(() => Date.now() > since + 5500, 'the ids to age');
}

test('the policy is named once in the log, and on the status page until it is mended', async (lab) => {
  const {
    redis,
    edges: [edge],
  } = await setUp(lab, { count: 1, store: EVICTING, workers: 4 });
  const problems = async () => (await upstreamStatus(edge)).store.problems;
  const text =
    'Redis may evict records, as its maxmemory-policy is volatile-lru; set that to noeviction';

  await eventually(problems, [text]);
  await redis.command('CONFIG', 'SET', 'maxmemory-policy', 'noeviction');
  await waitFor(async () => (await problems()).length === 0, 'the next look', 30_000);
  assert.equal(edge.errorLog(text).length, 1);
});

for (const [name, store, keys] of [
  ['by its policy', EVICTING, ['s:*', 'seen']],
  ['whose policy does not say so', undefined, ['s:*']],
]) {
  test(`no session gets 404 from a Redis that evicts, ${name}`, async (lab) => {
    const {
      redis,
      edges: [first, second],
    } = await setUp(lab, { store });
    const sessions = await times(5, () => initialize(first));
    const homes = await times(5, (i) => sessions[i].whoami());
    await untilKeys(redis, 's:*', 5);
    await outgrowExcuses(redis);

    await first.stop();
    await evict(redis, ...keys);
    assert.deepEqual(await times(5, (i) => sessions[i].whoami({ via: second })), homes);
  });
}

test('a session that has moved is found through the edge that caches it', async (lab) => {
  const {
    redis,
    server,
    edges: [first, second],
  } = await setUp(lab, { upstream: recover });
  const session = await initialize(first);
  loseSessions(server);
  const home = await session.whoami();
  await outgrowExcuses(redis);

  await evict(redis, 's:*', 'b:*');
  assert.deepEqual(await session.whoami({ via: second }), home);
  await untilKeys(redis, 'b:*', 1);
  assert.deepEqual(deleted(server), []);
});

test('an edge with an outdated copy does not replace the session that another has moved', async (lab) => {
  const {
    redis,
    server,
    edges: [outdated, mover],
  } = await setUp(lab, { store: EVICTING, upstream: recover });
  const session = await initialize(outdated);
  await untilKeys(redis, 's:*', 1);
  loseSessions(server);
  const home = await session.whoami({ via: mover });
  const monitor = await redis.monitor();
  await waitFor(() => monitor.length > 10, 'the change to be read');

  await evict(redis, 's:*');
  assert.deepEqual(await session.whoami(), home);
  assert.deepEqual(deleted(server), []);
});

test('a long call keeps its session, although it was routed by the id', async (lab) => {
  const upstream = 'mcp_idle_timeout 3s;';
  const {
    redis,
    server,
    edges: [first, second],
  } = await setUp(lab, { upstream });
  const session = await initialize(first);
  await untilKeys(redis, 's:*', 1);
  server.handler = (exchange) => exchange.rpc === 'tools/call' || exchange.normal();

  await evict(redis, 's:*');
  const call = session.whoami({ via: second });
  const running = await waitFor(() => received(server, 'tools/call')[0]);
  for (const count of [1, 2]) {
    await initialize(first);
    await waitFor(() => server.deletes().length >= count, 'a later session to be reaped');
  }
  assert.ok(!deleted(server).includes(running.session));
  running.normal();
  await call;
});

test('whatever is evicted comes back, and its sessions are reaped', async (lab) => {
  const upstream = `${recover} mcp_idle_timeout 4s ignore_streams;`;
  const { redis, server, edges } = await setUp(lab, { store: EVICTING, upstream });
  const sessions = await times(4, () => initialize(edges));
  await untilKeys(redis, 's:*', 4);
  await api(edges[0], 'drain', { server: server.address });
  await untilStatus(edges, server, { drain: 'draining' });

  await evict(redis, 's:*', 'b:*', 'seen', 'on:*', 'c:*', 'drain', 'edges', 'log');
  await untilKeys(redis, 'drain', 1);
  await eventually(() => new Set(deleted(server)).size, 4);
  await api(edges[0], 'undrain', { server: server.address });
  await untilStatus(edges, server, { drain: 'serving' });
  for (const session of sessions) await session.whoami();
});

test('reaping waits for an edge that is silent when the list of edges is evicted', async (lab) => {
  const {
    redis,
    server,
    edges: [other, silent],
  } = await setUp(lab, { upstream: 'mcp_idle_timeout 1s;' });
  const stream = await (await initialize(silent)).listen();
  await (await initialize(other)).listen();
  await untilMetric(other, 'edges', 2);

  silent.freeze();
  await evict(redis, 'edges');
  await untilKeys(redis, 'relisting', 1);
  await waitFor(async () => (await redis.command('PTTL', `${PREFIX}relisting`)) < 26_000);
  assert.deepEqual(deleted(server), []);

  silent.thaw();
  stream.close();
  await waitFor(() => server.deletes().length === 1);
});

test('a session whose initialize was evicted is not ended by its idle timeout', async (lab) => {
  const upstream = `${recover} mcp_idle_timeout 2s;`;
  const { redis, server, edges } = await setUp(lab, { upstream });
  const session = await initialize(edges[0]);
  await untilKeys(redis, 'b:*', 1);
  await evict(redis, 'b:*');

  await waitFor(() => server.deletes().length);
  await edges[0].stop();
  await session.whoami({ via: edges[1] });
});

test('an ended session stays ended where that was known, and its tombstone returns', async (lab) => {
  const { redis, edges, options } = await setUp(lab, { store: EVICTING });
  const [revoked, kept] = await times(2, () => initialize(edges));
  await api(edges[0], 'end', { id: revoked.id });
  await eventually(async () => (await revoked.call('whoami', {}, { via: edges[1] })).status, 404);

  await evict(redis, 's:*');
  for (const via of edges) {
    await assertNotFound(await revoked.call('whoami', {}, { via }), 'session_revoked');
  }
  await untilKeys(redis, 's:*', 2);
  const [via] = await lab.edges(1, options);
  await assertNotFound(await revoked.call('whoami', {}, { via }), 'session_revoked');
  await kept.whoami({ via });
});

test('a record that no edge can write back is counted, and gets no DELETE on a guess', async (lab) => {
  const upstream = 'mcp_idle_timeout 3s;';
  const {
    redis,
    server,
    edges: [first, second],
  } = await setUp(lab, { upstream });
  await initialize(first);
  await untilKeys(redis, 's:*', 1);
  await first.stop();
  await evict(redis, 's:*');

  await untilMetric(second, 'store_dropped_total', 1);
  await second.waitForLog('has dropped 1 records');
  assert.deepEqual(deleted(server), []);
});

test('a claim that an edge has agreed to waits while that edge is cut off', async (lab) => {
  const upstream = 'mcp_idle_timeout 3s;';
  const { redis, server, relay, near, far } = await setUpRelayed(lab, '2s', { upstream });
  const session = await initialize([near, far]);
  const syncs = async () =>
    (await redis.command('HVALS', `${PREFIX}edges`)).map((edge) => edge.split(' ').map(Number));

  // the other edge has nothing left to report, and holds the claim up
  await far.logged({ status: 202 });
  for (let round = 0; round < 2; round++) {
    const since = Date.now();
    await waitFor(async () => (await syncs()).every(([time]) => time > since), 'a sync of each');
  }
  far.freeze();
  const claims = () => redis.command('ZRANGE', `${PREFIX}claims`, 0, 0, 'WITHSCORES');
  const position = (await waitFor(async () => (await claims())[1], 'the claim')) >> 3;
  const agreed = async () => (await syncs()).filter(([, ack]) => ack >= position).length;
  await eventually(agreed, 1);

  relay.cut();
  server.handler = () => {};
  const call = session.whoami({ via: near });
  const running = await waitFor(() => received(server, 'tools/call')[0]);
  server.handler = (x) => x.normal();

  far.thaw();
  await eventually(agreed, 2);
  relay.mend();
  await near.waitForLog('mcp store "workers" is up', 2);
  running.normal();

  assert.deepEqual(await session.whoami({ via: far }), await call);
  assert.deepEqual(deleted(server), []);
});
