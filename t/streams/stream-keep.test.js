// Which streams stay with an old worker, and what it still does for them.
import { legacySession, nodeServer } from '../lib/generations.js';
import { assert, initialize, shared, test, times, waitFor } from '../lib/harness.js';
import {
  beats,
  ended,
  exited,
  HEARTBEAT,
  Listener,
  onBothStores,
  oneEdge,
  REOPENER,
  scriptedGets,
  Subscription,
} from '../lib/streams.js';

const workers = shared((lab) => times(2, () => lab.typescript()));

const client = (agent, revision = '2025-11-25') => ({
  headers: { 'user-agent': agent, 'mcp-protocol-version': revision },
});

/** A stream looks at its worker once a second, which is 10 heartbeats. */
const stays = (stream) => beats(stream, 15);

test('a reload ends a GET only if its client is known to reopen it', async (lab) => {
  const [edge] = await oneEdge(lab, { servers: [await scriptedGets(lab)] });
  const listen = (all) => Promise.all(all.map(async (c) => (await initialize(edge, c)).listen()));
  const known = ['node', 'python-httpx/0.28.1', 'python-httpx2/2.1.0', 'Go-http-client/1.1'];
  const others = [undefined, 'ReactorNetty/1.2.9', 'node-fetch', 'app node', 'a python-httpx/1'];
  const leaving = await listen(known.map((agent) => client(agent)));
  const staying = await listen([
    ...others.map((agent) => client(agent)),
    ...known.map((agent) => client(agent, '2025-06-18')),
  ]);
  await edge.reload();
  for (const stream of leaving) await ended(stream, 'stream_shutdown');
  await Promise.all(staying.map(stays));
});

test('a GET stays if its server, as that of the C# SDK, would take no second one', async (lab) => {
  const server = await scriptedGets(lab, (x) => x.stream({ Server: 'Kestrel' }));
  const [edge] = await oneEdge(lab, { servers: [server] });
  const stream = await (await initialize(edge, REOPENER)).listen();
  await edge.reload();
  await stays(stream);
});

test('mcp_keep_streams off ends every GET', async (lab) => {
  const servers = [await scriptedGets(lab)];
  const [edge] = await oneEdge(lab, { servers, location: 'mcp_keep_streams off;' });
  const streams = await times(2, async (i) =>
    (await initialize(edge, client(i ? 'Java-http-client/17' : undefined))).listen(),
  );
  await edge.reload();
  for (const stream of streams) await ended(stream, 'stream_shutdown');
});

onBothStores('a client that has reopened a GET is known to', async (lab, start) => {
  const edges = await start({ servers: [await scriptedGets(lab)] });
  const clients = [client(), client('ReactorNetty/1.2.9'), client('node', '2025-06-18')];
  const [known, ...others] = await Promise.all(
    clients.map(async (options) => {
      const session = await initialize(edges, options);
      const first = await session.listen({ via: edges[0] });
      await stays(first);
      first.close();
      return session.listen({ via: edges.at(-1) });
    }),
  );
  await edges.at(-1).reload();
  await ended(known, 'stream_shutdown');
  await Promise.all(others.map(stays));
});

onBothStores('a kept GET hears, keeps its session, and is replaced', async (lab, start) => {
  const [server] = await workers();
  const edges = await start({ servers: [server], upstream: 'mcp_idle_timeout 3s;' });
  const listener = await Listener.start(server, edges);
  const kept = listener.stream;
  const old = await kept.target.reload();
  await kept.target.reload();
  const idle = await Listener.create(server, edges);
  await waitFor(() => server.ledger.deletes(idle.id).length, 'a later session to time out');
  await listener.hears();

  await server.control('closeStreams', { session: listener.id });
  await waitFor(() => listener.attachments === 2, 'the old worker to attach it again');
  await listener.hears();

  await listener.listen();
  await ended(kept, 'stream_replaced');
  await waitFor(() => listener.attachments === 3, 'the new stream to be attached');
  await listener.hears();
  await exited(kept.target, old);
});

test('an old worker recovers the session of a kept GET', async (lab) => {
  const [server] = await workers();
  const [edge] = await oneEdge(lab, { servers: [server], http: 'mcp_recover on;' });
  const listener = await Listener.start(server, edge);
  await edge.reload();
  await server.control('forget', { session: listener.id });
  await waitFor(() => server.ledger.opened().length === 2, 'a replay');
  listener.id = (await listener.session.whoami()).session;
  await listener.hears();
});

for (const keep of ['auto', 'on']) {
  onBothStores(`${keep}: a GET ends if its session moves to a new server`, async (lab, start) => {
    const [a, b] = await workers();
    const http = `mcp_recover on; mcp_keep_streams ${keep};`;
    const edges = await start({ servers: [a], http });
    const { stream, session } = await Listener.start(a, edges);
    await Promise.all(edges.map((edge) => edge.reload({ servers: [`${a.address} down`, b] })));
    await stays(stream);
    const home = await session.whoami();
    assert.equal(home.server, b.name);
    await ended(stream, 'stream_shutdown');
    assert.deepEqual([await session.whoami(), a.ledger.opened().length], [home, 1]);
  });
}

test('a stream ends once the servers that a reload took away are gone', async (lab) => {
  const [server, next] = await times(2, () => scriptedGets(lab));
  const listened = await nodeServer(lab, 'subscriptions');
  const [edge] = await oneEdge(lab, { servers: [server] });
  const [other] = await oneEdge(lab, { servers: [listened] });
  const streams = [
    await (await initialize(edge)).listen(),
    (await Subscription.acknowledged(listened, other)).stream,
  ];
  await Promise.all([edge, other].map((one) => one.reload({ servers: [next] })));
  await Promise.all(streams.map(stays));
  await Promise.all([server.kill(), listened.kill()]);
  for (const stream of streams) await ended(stream, 'stream_shutdown');
});

test('a kept GET waits for a server that is still listed', async (lab) => {
  const [server, added] = await times(2, () => scriptedGets(lab));
  const [edge] = await oneEdge(lab, { servers: [server] });
  const stream = await (await initialize(edge)).listen();
  await edge.reload({ servers: [server, added] });
  await server.kill();
  await stays(stream);
  await server.start();
  await server.get(1);
});

const secrets = (lab, ...names) => ({ secrets: names.map((name) => lab.secret(name)) });
const redis = async (lab) => ({ redis: (await lab.redis()).patient });
const resized = () => ({ affinity: 'size=3m' });
const none = () => ({});

for (const [what, before, after, kept] of [
  ['a new zone', none, resized, false],
  ['a new zone on the same Redis', redis, resized, true],
  ['a first Redis', none, redis, false],
  ['another Redis', redis, redis, false],
  ['a further secret', none, (lab) => secrets(lab, 'new', 'old'), true],
  ['another secret', none, (lab) => secrets(lab, 'new'), false],
]) {
  test(`a second reload, with ${what}, ${kept ? 'keeps' : 'ends'} a kept GET`, async (lab) => {
    const [server] = await workers();
    const options = { servers: [server], server: HEARTBEAT, ...secrets(lab, 'old') };
    const [edge] = await lab.edges(1, { ...options, ...(await before(lab)) });
    const listener = await Listener.start(server, edge);
    const { stream } = listener;
    await edge.reload();
    await stays(stream);
    await edge.reload(await after(lab));
    if (kept) {
      await stays(stream);
      await listener.hears();
      await listener.listen();
    }
    await ended(stream, kept ? 'stream_replaced' : 'stream_shutdown');
  });
}

for (const store of [none, redis]) {
  test(`a binary upgrade keeps a GET only with Redis: ${store.name}`, async (lab) => {
    const [server] = await workers();
    const options = { servers: [server], server: HEARTBEAT, upgradable: true };
    const [edge] = await lab.edges(1, { ...options, ...(await store(lab)) });
    const listener = await Listener.start(server, edge);
    await edge.upgrade();
    if (store === none) return void (await ended(listener.stream, 'stream_shutdown'));
    await stays(listener.stream);
    await listener.hears();
  });
}

test('a graceful stop waits for a kept GET', async (lab) => {
  const [server] = await workers();
  const [edge] = await oneEdge(lab, { servers: [server] });
  const kept = await Listener.start(server, edge);
  const other = await Listener.start(server, edge, REOPENER);
  const stopped = edge.stop();
  await ended(other.stream, 'stream_shutdown');
  await stays(kept.stream);
  await kept.hears();
  kept.stream.close();
  assert.equal(await stopped, true);
});

test('a cut by worker_shutdown_timeout is logged as one, unlike a client that leaves', async (lab) => {
  const [server] = await workers();
  const main = 'worker_shutdown_timeout 4s;';
  const [edge] = await oneEdge(lab, { servers: [server], main });
  const [other] = await oneEdge(lab, { servers: [await nodeServer(lab, 'legacy')], main });
  const all = await times(4, (i) => Listener.start(server, edge, { http2: i % 2 }));
  const streams = [...all, await legacySession(other)].map(({ stream }) => stream);
  await other.reload();
  await edge.reload();
  streams.slice(0, 2).forEach((stream) => stream.close());
  const entries = await Promise.all(streams.map((stream) => stream.logged()));
  assert.deepEqual(
    entries.map(({ mcp_outcome }) => mcp_outcome),
    [...Array(2).fill('stream_attached'), ...Array(3).fill('stream_shutdown')],
  );
});
