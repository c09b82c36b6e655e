// The module's own DELETEs and probes, at a server that has max_conns.
import { api, as, OWNER, serverStatus } from '../lib/admin.js';
import { nameServer } from '../lib/dns.js';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  eventually,
  initialize,
  initializeRequest,
  needsNginx,
  request,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { observed, onBothStores, untilStatus } from '../lib/outages.js';
import { received } from '../lib/recovery.js';

const IDLE = 'mcp_idle_timeout 1s;';
const call = (edge) => request(edge, sessionless('tools/call', { name: 'whoami' }));
const isProbe = ({ headers }) => headers['user-agent'] === 'nginx mcp_health_check';
const open = (edge, count) => times(count, () => request(edge, { body: initializeRequest() }), 1);

/** A server that takes a moment over each request, and notes in `peak` how many it had at once. */
async function counting(lab) {
  let running = 0;
  const server = await lab.scripted(async (exchange) => {
    server.peak = Math.max(server.peak ?? 0, ++running);
    await sleep(2);
    running--;
    exchange.normal();
  });
  return server;
}

onBothStores(
  'each idle session gets its DELETE, and clients keep their room',
  async (lab, start) => {
    const server = await counting(lab);
    const servers = [`${server.address} max_conns=4`];
    const edges = await start({ servers, workers: 1, upstream: IDLE });
    for (const { message } of await open(edges[0], 150)) assert.ok(message.result);

    await eventually(() => new Set(server.deletes().map(({ session }) => session)).size, 150);
    await untilStatus(edges, server, { reaps_pending: 0 });
    assert.ok(server.peak <= 1 + 2 * edges.length);
    assert.deepEqual(
      edges.flatMap((edge) => edge.errorLog('no live upstreams')),
      [],
    );
  },
);

for (const [limit, workers] of [
  [1, 1],
  [3, 3],
]) {
  test(`under an overload of max_conns=${limit} that never ends, all get their turn`, async (lab) => {
    const server = await counting(lab);
    const queue = 'mcp_queue 100 timeout=60s;';
    const edge = await lab.edge({ servers: [server], workers, balancer: 'zone peers 1m;' });
    await open(edge, 10);
    await edge.reload({
      servers: [`${server.address} max_conns=${limit}`],
      upstream: `${queue} ${IDLE}`,
      location: 'mcp_health_check interval=100ms timeout=60s fails=1;',
    });

    let calling = true;
    const clients = times(12, async () => {
      while (calling) assert.ok((await call(edge)).value);
    });
    const done = () => server.deletes().length >= 10 && server.requests.filter(isProbe).length >= 3;
    await waitFor(done, 'the DELETEs and some probes', 60_000).finally(() => (calling = false));
    await clients;

    assert.ok(server.peak <= limit);
    assert.deepEqual(edge.errorLog('is unhealthy'), []);
  });
}

test('a server that stays at max_conns fails no probe, and costs a DELETE no attempt', async (lab) => {
  const server = await lab.scripted((each) => each.rpc === 'tools/call' || each.normal());
  const redis = await lab.redis();
  const edge = await lab.edge(
    observed({
      servers: [`${server.address} max_conns=1`],
      redis: redis.patient,
      workers: 1,
      upstream: 'mcp_queue 10 timeout=60s;',
      location: `${OWNER} mcp_health_check interval=100ms timeout=60s fails=1;`,
    }),
  );
  await initialize(edge, as('ann'));
  const answer = call(edge);
  const held = await waitFor(() => received(server, 'tools/call')[0]);
  const before = server.requests.length;
  await waitFor(async () => (await api(edge, 'end_owner', { owner: 'ann' })).ended);

  // A pending delete's first byte counts its attempts, and its score is the end of its lease.
  const read = `local key, queue = redis.call('KEYS', '*:o:*')[1], redis.call('KEYS', '*:orphans:*')[1]
    return { redis.call('GET', key):byte(), redis.call('ZRANGE', queue, 0, 0, 'WITHSCORES')[2] }`;
  const leases = new Set();
  await waitFor(
    async () => {
      const [attempts, due] = await redis.command('EVAL', read, 0);
      assert.ok(attempts <= 1);
      return attempts === 1 && leases.add(due).size > 1;
    },
    'a second lease',
    30_000,
  );
  assert.equal(server.requests.length, before);
  assert.equal((await serverStatus(edge, server)).health, 'up');

  held.normal();
  assert.ok((await answer).value);
  await eventually(() => server.deletes().length, 1);
  await waitFor(() => server.requests.slice(before).some(isProbe));
});

test('DNS takes a server away while a probe waits for it', needsNginx('1.27.3'), async (lab) => {
  const server = await lab.scripted((each) => each.rpc === 'tools/call' || each.normal());
  const dns = await nameServer(lab, ['127.0.0.1']);
  const edge = await lab.edge(
    observed({
      http: dns.directive,
      balancer: 'zone peers 256k;',
      servers: [`workers.test:${server.port} resolve max_conns=1`],
      upstream: 'mcp_queue 10 timeout=60s;',
      location: 'mcp_health_check interval=100ms timeout=60s;',
    }),
  );
  await waitFor(() => server.requests.some(isProbe));
  const answer = call(edge);
  const held = await waitFor(() => received(server, 'tools/call')[0]);
  await sleep(700); // Nothing shows when the probe stops giving way.

  dns.ip = ['127.0.0.2'];
  await waitFor(() => serverStatus(edge, { address: `127.0.0.2:${server.port}` }));
  held.normal();
  assert.ok((await answer).value);

  server.handler = (exchange) => exchange.normal();
  dns.ip = ['127.0.0.1'];
  assert.ok((await call(edge)).value);
});
