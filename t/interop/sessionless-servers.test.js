// Revision 2026-07-28 on three replicas behind two edges, with each server's default settings.
import { adminEdges, api } from '../lib/admin.js';
import { balancer } from '../lib/balancer.js';
import { sessionless } from '../lib/generations.js';
import { assert, request, test, times, waitFor } from '../lib/harness.js';
import { untilStatus } from '../lib/outages.js';
import { Prometheus } from '../lib/prometheus.js';
import { PeerClient, PeerServer } from './peers.js';

const PATIENCE = 60_000;

const start = (lab, peer, count) =>
  times(count, () => lab.start(PeerServer, peer, { peer, transport: 'sessionless' }));

const whoami = (key) =>
  sessionless(
    'tools/call',
    { name: 'whoami', arguments: {} },
    { headers: { 'x-conversation': key } },
  );

async function checkRounds(edges, command) {
  const elicit = () =>
    command({ op: 'call', tool: 'elicit' }).then(
      ({ text }) => text,
      () => 'failed',
    );
  await Promise.all(edges.map((edge) => edge.reload({ upstream: 'mcp_request_state off;' })));
  await waitFor(async () => (await elicit()) === 'failed', 'a retry to miss its server', PATIENCE);

  await Promise.all(edges.map((edge) => edge.reload({ upstream: '' })));
  assert.deepEqual(await times(100, elicit, 4), Array(100).fill('yes'));
}

async function checkKeys(edges, servers, added) {
  const places = (shift) =>
    times(
      200,
      async (i) => (await request(edges[(i + shift) % 2], whoami(`key ${i}`))).value.server,
      4,
    );
  const before = await places(0);
  await Promise.all(edges.map((edge) => edge.reload({ servers: [...servers, ...added] })));
  assert.deepEqual(await places(1), before);

  await api(edges[0], 'drain', { server: servers[0].address, move: true });
  await untilStatus(edges, servers[0], { drain: 'moving' });
  const moved = (await places(0)).map((name, i) => name !== before[i]);
  assert.ok(moved.includes(true));
  assert.deepEqual(
    moved,
    before.map((name) => name === servers[0].name),
  );
}

async function checkOutage(lab, edges, servers) {
  await Promise.all(servers.map((server) => server.kill()));
  const prometheus = await lab.start(Prometheus, 'prometheus', { edges });
  const messages = [
    whoami(),
    whoami('key 1'),
    sessionless('server/discover'),
    sessionless('tools/list'),
    sessionless('subscriptions/listen', { notifications: {} }),
  ];
  const fires = async () => {
    for (const sent of messages) {
      const { headers, reason } = await request(edges[0], sent);
      assert.deepEqual(
        [headers['content-type'], reason],
        ['application/json', 'server_unreachable'],
      );
    }
    return (await prometheus.firing()).includes('McpCallsFailing');
  };
  await waitFor(fires, 'McpCallsFailing', PATIENCE);
}

test('Python SDK 2 elicits on two replicas with no setting', async (lab) => {
  const edge = await lab.edge({ servers: await start(lab, 'python2', 2) });
  const client = await lab.start(PeerClient, 'client', { peer: 'python2' });
  const command = (fields) => client.command({ name: 'a', ...fields }, PATIENCE);
  await command({ op: 'connect', url: `http://${edge.address}/mcp`, transport: 'sessionless' });

  for (let i = 0; i < 4; i++) {
    assert.equal((await command({ op: 'call', tool: 'elicit' })).text, 'yes');
  }
  await client.kill(); // its listen would keep nginx from exiting
});

for (const peer of ['python2', 'typescript2', 'go-sdk']) {
  test(`rounds, a deploy, keys and an outage: ${peer}`, { timeout: 600_000 }, async (lab) => {
    const servers = await start(lab, peer, 3);
    const redis = (await lab.redis()).patient;
    const location = 'mcp_key $http_x_conversation; keepalive_timeout 0;';
    // Two round robins in step would send each retry to the right server by chance.
    const edges = await adminEdges(lab, 2, {
      servers,
      redis,
      location,
      workers: 1,
      balancer: 'random;',
    });
    const client = await lab.start(PeerClient, 'client', { peer });
    const command = (fields) => client.command({ name: 'a', ...fields }, PATIENCE);
    const { url } = await balancer(lab, edges);
    await command({ op: 'connect', url, transport: 'sessionless' });

    await checkRounds(edges, command);

    // no server says so: a new process does not know that its list is new
    assert.equal(client.heard('a'), 0);
    const [added] = await Promise.all([
      start(lab, peer, 2),
      ...servers.map((server) => server.restart()),
    ]);
    await waitFor(() => client.heard('a'), 'list_changed', PATIENCE);

    await checkKeys(edges, servers, added);
    await checkOutage(lab, edges, [...servers, ...added]);
  });
}
