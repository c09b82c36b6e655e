// What a deploy script reads, and examples/deploy. t/interop/restarts.test.js adds the SDKs' clients.
import { api, serverStatus } from '../lib/admin.js';
import { sessionless } from '../lib/generations.js';
import { assert, initialize, request, sleep, test, times, waitFor } from '../lib/harness.js';
import { deploy, observed, onBothStores, untilStatus } from '../lib/outages.js';

const upstream = 'mcp_recover on;';

const adminUrl = (edge) => `http://${edge.address}/admin`;

onBothStores(
  'a drained server is not stoppable while a sessionless call runs',
  async (lab, start) => {
    const server = await lab.scripted(() => {});
    const edges = await start({ servers: [server], upstream });
    await untilStatus(edges, server, { calls: 0, stoppable: false });

    const calls = times(3, () => request(edges.at(-1), sessionless('tools/call', { name: 'a' })));
    await waitFor(() => server.requests.length === 3);
    await api(edges[0], 'drain', { server: server.address, move: true });
    await untilStatus(edges, server, { drain: 'moving', sessions: 0, calls: 3, stoppable: false });

    server.requests.forEach((exchange) => exchange.normal());
    await calls;
    await untilStatus(edges, server, { calls: 0, reaps_pending: 0, stoppable: true });
  },
);

test('a server is not stoppable before every edge knows of the drain', async (lab) => {
  const server = await lab.scripted();
  const { patient: redis } = await lab.redis();
  const [edge, frozen] = await lab.edges(2, observed({ servers: [server], redis, upstream }));

  frozen.freeze();
  lab.closeFirst(() => frozen.thaw());
  await api(edge, 'drain', { server: server.address, move: true });
  const since = (await api(edge, 'status')).time;
  await waitFor(async () => {
    assert.equal((await serverStatus(edge, server)).stoppable, false);
    return (await api(edge, 'status')).time > since + 3;
  });
  frozen.thaw();
  await untilStatus(edge, server, { stoppable: true });
});

// With evict, Redis hears every second that a stream is open, as often as a drain claims it.
test('the script moves sessions that only listen, under a cap with evict', async (lab) => {
  const servers = await times(2, () => lab.scripted());
  const options = {
    servers,
    redis: (await lab.redis()).patient,
    upstream: `${upstream} mcp_max_sessions per_client=50 evict;`,
    location: 'mcp_health_check interval=1s;',
  };
  const edges = await lab.edges(2, observed(options));
  const listen = async (i) => {
    await sleep(i * 25); // spreads the streams' renewals over a second
    return (await initialize(edges[i % 2])).listen();
  };
  const streams = await times(40, listen);

  const { code, output } = await deploy(lab, adminUrl(edges[0]), async () => {}, { TIMEOUT: '30' });
  assert.equal(code, 0, output);
  assert.ok(streams.every(({ state }) => state === 'open'));
});

test('the script stops at a restart that fails, and leaves that server drained', async (lab) => {
  const servers = await times(2, () => lab.scripted());
  const edge = await lab.edge(observed({ servers, upstream }));
  const { code, output } = await deploy(lab, adminUrl(edge), () => Promise.reject(new Error()));

  assert.equal(code, 1);
  assert.match(output, /the restart of \S+ failed; it stays drained/);
  await untilStatus(edge, servers[0], { drain: 'moving' });
  await untilStatus(edge, servers[1], { drain: 'serving' });
});

test('the script restarts no server that does not empty', async (lab) => {
  const server = await lab.scripted((e) => e.rpc === 'tools/call' || e.normal());
  const edge = await lab.edge(observed({ servers: [server], upstream }));
  const call = (await initialize(edge)).whoami();
  await untilStatus(edge, server, { calls: 1 });

  const { code, output } = await deploy(lab, adminUrl(edge), assert.fail, { TIMEOUT: '1' });
  assert.equal(code, 1);
  assert.match(output, /did not empty, and serves again: .*"calls":1/);
  await untilStatus(edge, server, { drain: 'serving' });
  server.requests.at(-1).normal();
  await call;
});

test('the script says why a drain is refused', async (lab) => {
  const edge = await lab.edge(observed({ servers: [await lab.scripted()] }));
  const { code, output } = await deploy(lab, adminUrl(edge), assert.fail);
  assert.equal(code, 1);
  assert.match(output, /cannot drain .*recovery_off/);
});
