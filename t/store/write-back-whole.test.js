// What an edge gives a Redis that has lost everything: state, initialize bodies and pending DELETEs.
import http from 'node:http';
import { api, upstreamStatus } from '../lib/admin.js';
import {
  assert,
  assertOutcome,
  eventually,
  initialize,
  initializeRequest,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { untilStatus } from '../lib/outages.js';
import { gauges } from '../lib/prometheus.js';
import { loseSessions } from '../lib/recovery.js';
import { deleted, evict, EVICTING, setUp, untilKeys, untilMetric } from '../lib/store-faults.js';

const upstream = 'mcp_recover on;';

/** An edge counts a session of another edge one round trip before it has the initialize body. */
async function untilPreloaded(edge, count) {
  await untilMetric(edge, 'zone_sessions', count);
  await api(edge, 'sessions'); // whose script follows those that read the bodies
}

test('an edge that has only read a session writes back its initialize too', async (lab) => {
  const {
    redis,
    server,
    edges: [opener, via],
  } = await setUp(lab, { upstream });
  const session = (await initialize(opener)).with({ via });
  await untilKeys(redis, 'b:*', 1);
  await opener.stop();
  await session.whoami();

  await redis.restart();
  await untilKeys(redis, 'b:*', 1);
  loseSessions(server);
  await assertOutcome(await session.call(), 'recovered');
});

for (const end of ['stop', 'kill']) {
  test(`after a ${end} and a start, an edge can write back sessions that have not called`, async (lab) => {
    const {
      redis,
      server,
      edges: [edge],
    } = await setUp(lab, { count: 1, upstream });
    const sessions = await times(5, () => initialize(edge));
    await untilKeys(redis, 's:*', 5);
    await edge[end]();
    await edge.start();
    await untilPreloaded(edge, 5);

    await redis.restart();
    await untilKeys(redis, 'b:*', 5);
    loseSessions(server);
    for (const session of sessions) await assertOutcome(await session.call(), 'recovered');
  });
}

test('a session outlives the loss of Redis together with its own edge', async (lab) => {
  const {
    redis,
    server,
    edges: [own, other],
  } = await setUp(lab, { upstream });
  await initialize(other);
  const session = await initialize(own);
  await untilPreloaded(other, 2);

  await Promise.all([own.kill(), redis.kill()]);
  await redis.start();
  await untilKeys(redis, 'b:*', 2);
  loseSessions(server);
  await assertOutcome(await session.call('whoami', {}, { via: other }), 'recovered');
});

test('an edge that is stopped while Redis is down waits to write back', async (lab) => {
  const {
    redis,
    edges: [edge],
  } = await setUp(lab, { count: 1 });
  await redis.kill();
  await untilMetric(edge, 'store_up', 0);
  await initialize(edge);

  const stopped = edge.stop();
  await edge.waitForLog('gracefully shutting down');
  await redis.start();
  await stopped;
  await untilKeys(redis, 's:*', 1);
});

async function makeDormant(edge, server, count) {
  const sessions = await times(count, () => initialize(edge));
  await api(edge, 'drain', { server: server.address, move: true });
  await untilStatus(edge, server, { stoppable: true });
  await api(edge, 'undrain', { server: server.address });
  return sessions;
}

test('dormant sessions come back dormant', async (lab) => {
  const {
    redis,
    server,
    edges: [edge],
  } = await setUp(lab, { count: 1, upstream });
  const sessions = await makeDormant(edge, server, 5);

  await redis.restart();
  await untilKeys(redis, 's:*', 5);
  const states = async () => (await api(edge, 'sessions')).sessions.map(({ state }) => state);
  await eventually(states, Array(5).fill('dormant'));
  for (const session of sessions) await assertOutcome(await session.call(), 'recovered');
  assert.equal(server.deletes().length, 5);
});

test('dormant sessions do not count as live while Redis is down', async (lab) => {
  const cap = `${upstream} mcp_max_sessions per_client=10;`;
  const {
    redis,
    server,
    edges: [edge],
  } = await setUp(lab, { count: 1, upstream: cap });
  await makeDormant(edge, server, 10);

  await redis.kill();
  await untilMetric(edge, 'store_up', 0);
  assert.equal((await gauges(edge))('zone_sessions'), 0);
  await initialize(edge);
});

for (const [name, store, lose] of [
  ['is flushed', undefined, (redis) => redis.command('FLUSHALL')],
  ['evicts them', EVICTING, (redis) => evict(redis, 'o:*', 'orphan*')],
]) {
  test(`pending DELETEs are sent although Redis ${name}`, async (lab) => {
    const location = 'mcp_health_check interval=100ms fails=1;';
    const { redis, server, edges } = await setUp(lab, { store, location });
    const sessions = await times(5, () => initialize(edges));
    server.handler = (exchange) => exchange.reply(503);
    await untilStatus(edges, server, { health: 'unhealthy' });
    for (const { id } of sessions.slice(1)) await api(edges[0], 'end', { id });
    await untilStatus(edges, server, { reaps_pending: 4 });

    await lose(redis);
    await untilKeys(redis, 'o:*', 4);
    server.handler = (exchange) => exchange.normal();
    await untilKeys(redis, 'o:*', 0);
    assert.equal(new Set(deleted(server).filter((id) => id.startsWith(server.name))).size, 4);
  });
}

test('what a full zone drops while Redis is down is counted and logged', async (lab) => {
  const {
    redis,
    edges: [edge],
  } = await setUp(lab, { count: 1, affinity: 'size=256k' });
  const agent = new http.Agent({ keepAlive: true });
  lab.closeFirst(() => agent.destroy());
  await redis.kill();
  await untilMetric(edge, 'store_up', 0);

  await times(1000, () => request(edge, { agent, body: initializeRequest() }), 8);
  const value = await gauges(edge);
  assert.ok(value('store_dropped_total') > 0);
  assert.equal(value('store_dropped_total') + value('zone_sessions'), 1000);
  await edge.waitForLog(/has dropped \d+ records/);
});

test('endings are counted once, whether they are from before a wipe or during an outage', async (lab) => {
  const { redis, edges } = await setUp(lab);
  const [before, during, after] = await times(3, () => initialize(edges));
  const counted = async (count) => {
    for (const edge of edges) await untilMetric(edge, 'session_endings_total', count);
  };
  await before.delete();
  await counted(1);

  await redis.kill();
  await untilMetric(edges[0], 'store_up', 0);
  await during.delete({ via: edges[0] });
  await redis.start();
  await untilKeys(redis, 's:*', 3);
  // An edge reads the log from where that stands at its first sync.
  await waitFor(async () => (await redis.command('HLEN', 'mcp:1:{workers}:edges')) === 2);
  await after.delete();

  for (const edge of edges) {
    const label = (await (await after.call('whoami', {}, { via: edge })).logged()).mcp_session;
    await waitFor(async () =>
      (await upstreamStatus(edge)).endings.some((one) => one.label === label),
    );
    assert.ok((await gauges(edge))('session_endings_total') <= 3);
  }
  await untilMetric(edges[0], 'session_endings_total', 3);
});
