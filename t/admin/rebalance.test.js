// The admin action "rebalance".
import { randomUUID } from 'node:crypto';
import { api, assertError, send, stores, upstreamStatus, withAdmin } from '../lib/admin.js';
import {
  assert,
  eventually,
  initialize,
  shared,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { assertEachRanOnce } from '../lib/outages.js';
import { reloadAll } from '../lib/recovery.js';
import { MEMORY, REDIS, testOn } from '../lib/stores.js';

const onBothStores = testOn(stores);
const upstream = 'mcp_recover on;';
const location = 'mcp_key $http_x_user;';
const workers = shared((lab) => times(5, () => lab.typescript()));
const scripted = (lab, count) => times(count, () => lab.scripted());

const homes = (sessions) =>
  times(sessions.length, async (i) => (await sessions[i].whoami()).server, 8);

const spread = (servers, names) =>
  servers.map((server) => names.filter((name) => name === server.name).length);

const stored = (edge, count) => eventually(async () => (await upstreamStatus(edge)).live, count);

const ended = (edge) =>
  waitFor(() => edge.errorLog(/mcp rebalance of "workers" has ended/).length, 'its end', 60_000);

/** Starts a call on `server`. Resolves to a function that lets it finish there. */
async function block(session, via, server) {
  const tag = randomUUID();
  const call = session.call('block', { tag }, { via });
  await waitFor(() => server.ledger.calls({ tag }).length);
  return async () => {
    await server.release(tag);
    assert.equal((await call).value.server, server.name);
  };
}

/** Sessions on `options.servers`, of which the edges' store knows. Then the upstream has `grown`. */
async function scale(start, count, options, grown, open = (edges) => initialize(edges)) {
  const edges = await start({ upstream, ...options });
  const sessions = await times(count, (i) => open(edges, i), 8);
  await stored(edges[0], count);
  await reloadAll(edges, { servers: grown });
  return { edges, sessions };
}

onBothStores('from 2 servers to 5, 100 sessions even out and no call fails', async (lab, start) => {
  const servers = await workers();
  const { edges, sessions } = await scale(start, 100, { servers: servers.slice(0, 2) }, servers);
  const before = await homes(sessions);
  const streams = await times(30, (i) => sessions[i].listen(), 8);

  let calling = true;
  const callers = sessions.slice(50).map(async (session, i) => {
    for (let n = 0; calling; n++) {
      const answer = await session.call('whoami', { tag: `${i} ${n}` });
      assert.ok(answer.value, answer.text);
      await sleep(400);
    }
  });

  try {
    assert.deepEqual(await api(edges[0], 'rebalance', {}), { moving: 60 });
    await Promise.race([ended(edges[0]), ...callers]);
  } finally {
    calling = false;
  }
  await Promise.all(callers);

  const after = await homes(sessions);
  for (const count of spread(servers, after)) assert.ok(Math.abs(count - 20) <= 2, `${count}`);
  assert.ok(after.filter((name, i) => name !== before[i]).length <= 62);
  assert.ok(streams.every(({ state }) => state === 'open'));
  assertEachRanOnce(servers);
  for (const server of servers) {
    await eventually(() => server.ledger.live().length, spread([server], after)[0]);
  }
});

test('after scaling from none, sessions leave the server that came first', async (lab) => {
  const [old, ...servers] = await scripted(lab, 4);
  const start = (options) => stores[MEMORY](lab, options);
  const { edges, sessions } = await scale(start, 9, { servers: [old] }, [old, ...servers]);
  await Promise.all([old, ...servers.slice(1)].map((server) => server.kill()));
  assert.deepEqual(spread(servers, await homes(sessions)), [9, 0, 0]);
  await Promise.all(servers.slice(1).map((server) => server.start()));

  // a server that has refused a connection gets no session until it has answered
  await reloadAll(edges, { servers, location: 'mcp_health_check interval=200ms timeout=30s;' });
  await waitFor(() => servers.every(({ requests }) => requests.length > 1), 'a second probe');

  assert.deepEqual(await api(edges[0], 'rebalance', {}), { moving: 6 });
  await eventually(async () => spread(servers, await homes(sessions)), [3, 3, 3]);
});

test('under a cap on streams, listening sessions go where they are to', async (lab) => {
  const servers = (await workers()).slice(0, 3);
  const options = { servers: [servers[0]], upstream: `${upstream} mcp_max_streams per_server=9;` };
  const grown = [servers[0], `${servers[1].address} weight=2`, servers[2]];
  const { edges, sessions } = await scale((all) => stores[MEMORY](lab, all), 8, options, grown);
  await times(8, (i) => sessions[i].listen());

  assert.deepEqual(await api(edges[0], 'rebalance', {}), { moving: 6 });
  await eventually(() => servers.map(({ ledger }) => ledger.live().length), [2, 4, 2]);
});

onBothStores('it goes by weight, and counts sessions on their way', async (lab, start) => {
  const [a, b, c, spare, drained] = await scripted(lab, 5);
  const grown = [a, `${b.address} weight=3`, c, `${spare.address} backup`, drained];
  const { edges, sessions } = await scale(start, 10, { servers: [a] }, grown);
  await api(edges[0], 'drain', { server: drained.address });

  assert.deepEqual(await api(edges[0], 'rebalance', {}), { moving: 8 });
  await ended(edges[0]);
  await eventually(async () => (await send(edges.at(-1), 'rebalance', {})).json, { moving: 0 });

  const { key } = (await api(edges[0], 'sessions')).sessions.find(({ reason }) => reason);
  assert.match((await api(edges[0], 'lookup', { key })).explanation, /A rebalance/);
  assert.deepEqual(spread([a, b, c], await homes(sessions)), [2, 6, 2]);
});

onBothStores('the longest idle go first, and a busy one stays', async (lab, start) => {
  const [a, b] = await workers();
  // With evict, Redis hears of each use.
  const options = { servers: [a], upstream: `${upstream} mcp_max_sessions per_server=99 evict;` };
  const { edges, sessions } = await scale(start, 6, options, [a, b]);
  const [busy, ...others] = sessions;

  const release = await block(busy, edges.at(-1), a);
  const idle = async ({ id }) => {
    const { key } = await api(edges[0], 'lookup', { id });
    return (await api(edges[0], 'sessions')).sessions.find((each) => each.key === key).idle;
  };
  await waitFor(async () => Math.min(...(await times(5, (i) => idle(others[i])))) >= 2);
  await homes(others.slice(0, 2));
  for (const used of others.slice(0, 2)) {
    await waitFor(async () => (await idle(used)) + 1 < (await idle(others[4])));
  }

  assert.deepEqual(await api(edges[0], 'rebalance', {}), { moving: 3 });
  await ended(edges[0]);
  await release();
  assert.deepEqual(
    await homes(sessions),
    [a, a, a, b, b, b].map(({ name }) => name),
  );
});

onBothStores('a busy session stays if none can take its place', async (lab, start) => {
  const [a, b] = await workers();
  const open = (edges, i) => initialize(edges, { headers: { 'x-user': i ? 'ann' : '' } });
  const { edges, sessions } = await scale(start, 2, { servers: [a], location }, [a, b], open);
  const release = await block(sessions[0], edges.at(-1), a);

  assert.deepEqual(await api(edges[0], 'rebalance', {}), { moving: 1 });
  assertError(await send(edges.at(-1), 'rebalance', {}), 409, 'try_later');
  await waitFor(
    async () => {
      const { value } = await sessions[0].call('whoami', {}, { via: edges[0] });
      assert.equal(value.server, a.name);
      return edges[0].errorLog(/mcp rebalance of "workers" has ended/).length;
    },
    'its end',
    60_000,
  );

  await release();
  assert.deepEqual(await homes(sessions), [a.name, a.name]);
});

for (const store of [MEMORY, 'Redis']) {
  test(`on a lone edge, sessions that never rest move between two calls (${store})`, async (lab) => {
    const servers = await scripted(lab, 2);
    const redis = store === MEMORY ? undefined : (await lab.redis()).patient;
    const start = (options) => lab.edges(1, withAdmin({ ...options, redis }));
    const { edges, sessions } = await scale(start, 2, { servers: [servers[0]] }, servers);
    if (redis) await eventually(async () => (await upstreamStatus(edges[0])).store.edges, 1);

    const moved = eventually(async () => spread(servers, await homes(sessions)), [1, 1]);
    await Promise.all([moved, api(edges[0], 'rebalance', {})]);
  });
}

test('sessions of a key stay, and the other servers share the rest', async (lab) => {
  const servers = await scripted(lab, 3);
  const open = (edges, i) => initialize(edges, { headers: { 'x-user': i < 6 ? 'ann' : '' } });
  const options = { servers: [servers[0]], location };
  const start = (all) => stores[MEMORY](lab, all);
  const { edges, sessions } = await scale(start, 10, options, servers, open);

  assert.deepEqual(await api(edges[0], 'rebalance', {}), { moving: 4 });
  await eventually(async () => spread(servers, await homes(sessions)), [6, 2, 2]);
  assert.deepEqual(spread(servers, await homes(sessions.slice(0, 6))), [6, 0, 0]);
});

test('it counts many pages, and a reload cuts it short', async (lab) => {
  const servers = await scripted(lab, 2);
  const start = (options) => stores[MEMORY](lab, options);
  const { edges, sessions } = await scale(start, 600, { servers: [servers[0]] }, servers);

  assert.deepEqual(await api(edges[0], 'rebalance', {}), { moving: 300 });
  await edges[0].reload();
  await waitFor(async () => (await send(edges[0], 'rebalance', {})).json.moving === 0);
  assert.deepEqual(spread(servers, await homes(sessions)), [300, 300]);
});

test('it needs "write", recovery and its store', async (lab) => {
  const redis = await lab.redis();
  const [edge] = await stores[REDIS](lab, { servers: await scripted(lab, 2), redis });
  assertError(await send(edge, 'rebalance', {}, { at: '/view/' }), 403, 'read_only');
  assertError(await send(edge, 'rebalance', {}), 409, 'recovery_off');

  await edge.reload({ upstream });
  assert.deepEqual(await api(edge, 'rebalance', {}), { moving: 0 });
  await redis.kill();
  assertError(await send(edge, 'rebalance', {}), 503, 'store_unavailable');
});
