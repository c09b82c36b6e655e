// Servers of two generations in one upstream, with no setting.
import { adminEdges, api, serverStatus } from '../lib/admin.js';
import { balancer } from '../lib/balancer.js';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  initialize,
  request,
  sleep,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { untilStatus } from '../lib/outages.js';
import { PeerClient, PeerServer } from './peers.js';

const PATIENCE = 60_000;
const PATIENT = { timeout: 600_000 };

const start = (lab, peer, transport) => lab.start(PeerServer, peer, { peer, transport });
const whoami = () => sessionless('tools/call', { name: 'whoami', arguments: {} });

/** Calls without end. advance() waits for some more calls, and throws if any has failed. */
function repeat(lab, call) {
  let [running, count, failure] = [true, 0];
  lab.closeFirst(() => (running = false));
  const done = (async () => {
    for (; running && !failure; count++) {
      await call().catch((error) => (failure = error));
      await sleep(100);
    }
  })();
  return {
    async advance() {
      const goal = count + 6;
      await waitFor(() => failure || count >= goal, 'more calls', PATIENCE);
      assert.ifError(failure);
    },
    async finish() {
      running = false;
      await done;
      assert.ifError(failure);
    },
  };
}

test('three replicas go from Python SDK 1 to 2 and back', PATIENT, async (lab) => {
  const servers = await times(3, () => start(lab, 'python1', 'sessions'));
  const redis = (await lab.redis()).patient;
  const location = 'keepalive_timeout 0;';
  const upstream = 'mcp_recover on;';
  const edges = await adminEdges(lab, 2, { servers, redis, upstream, location, keepalive: 0 });
  const { url } = await balancer(lab, edges);
  const peers = await Promise.all(
    ['python2', 'typescript2', 'go-sdk'].map((peer) => lab.start(PeerClient, peer, { peer })),
  );

  const clients = (transport) =>
    Promise.all(
      peers.map(async (peer) => {
        const command = (fields) => peer.command({ name: transport, ...fields }, PATIENCE);
        await command({ op: 'connect', url, transport });
        return repeat(lab, () => command({ op: 'call', tool: 'whoami' }));
      }),
    );
  const all = (loads, step) => Promise.all(loads.map((load) => load[step]()));

  // The drain only spares the calls in flight, which any kill would fail.
  async function replace(server, peer, loads) {
    await api(edges[0], 'drain', { server: server.address, move: true });
    await untilStatus(edges, server, { drain: 'moving' });
    const stoppable = async () => (await serverStatus(edges[0], server)).stoppable;
    await waitFor(stoppable, `${server.name} to be stoppable`, PATIENCE);
    await server.kill();
    server.options.peer = peer;
    await server.start();
    await api(edges[0], 'undrain', { server: server.address });
    await untilStatus(edges, server, { drain: 'serving' });
    await all(loads, 'advance');
  }

  const old = await clients('sessions');
  await replace(servers[0], 'python2', old);

  const young = await clients('sessionless');
  const both = [...old, ...young];
  await all(both, 'advance');

  // Only the first serves the new revision so far, and at the end only the last.
  for (const server of servers.slice(1)) await replace(server, 'python2', both);
  for (const server of servers.slice(0, 2)) await replace(server, 'python1', both);

  await all(young, 'finish');
  await replace(servers[2], 'python1', old);
  await all(old, 'finish');

  const { status, message } = await request(edges[0], sessionless('server/discover'));
  assert.deepEqual([status, message.error.message], [400, 'Bad Request: Missing session ID']);
  await Promise.all(peers.map((peer) => peer.kill())); // their streams would keep nginx
});

test('a replica that is replaced with no drain is found, and left', PATIENT, async (lab) => {
  const servers = await times(3, () => start(lab, 'python1', 'sessions'));
  const edge = await lab.edge({ servers, keepalive: 0 });
  const young = new Set();

  for (const [peer, server] of ['python2', 'python1'].flatMap((to) =>
    servers.map((s) => [to, s]),
  )) {
    const check = async () => {
      const answer = await request(edge, whoami());
      if (young.size) assert.ok(young.has(answer.value.server));
      else assert.equal(answer.status, 400);
    };

    await server.kill();
    young.delete(server.name);
    await times(3, check, 1);

    server.options.peer = peer;
    await server.start();
    if (peer === 'python2') young.add(server.name);
    await times(6, check, 1);
  }
});

test("each SDK's refusal is known", PATIENT, async (lab) => {
  const both = await start(lab, 'typescript2', 'sessionless');
  const behind = (server) => lab.edge({ servers: [server, `${both.address} backup`] });
  const older = { body: toolCall(), headers: { 'mcp-protocol-version': '2025-11-25' } };
  const check = async (server, sent) => {
    const edge = await behind(server);
    assert.equal((await request(edge, sent)).value.server, both.name, server.name);
    await edge.stop();
  };

  for (const peer of ['typescript1', 'go-sdk', 'java', 'spring']) {
    const server = await start(lab, peer, 'sessions');
    await check(server, whoami());
    await check(server, older);
    await server.kill();
  }
  for (const peer of ['python2', 'mcp-go', 'rust']) {
    await check(await start(lab, peer, 'sessions'), older);
  }

  const newOnly = await start(lab, 'java', 'sessionless');
  await check(newOnly, older);
  assert.equal((await (await initialize(await behind(newOnly))).whoami()).server, both.name);
});
