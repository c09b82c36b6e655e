// Streams over a cap are parked, and attached when a slot frees.
import { assert, initialize, shared, test, times, toolCall, waitFor } from '../lib/harness.js';
import { setUpRelayed } from '../lib/store-faults.js';
import { streamsCounted } from '../lib/stored.js';
import {
  attached,
  beats,
  ended,
  FOR_GOOD,
  heard,
  HEARTBEAT,
  Listener,
  onBothStores,
  oneEdge,
} from '../lib/streams.js';

const worker = shared((lab) => lab.typescript());

onBothStores('a parked stream is attached later, within one answer', async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server], upstream: 'mcp_max_streams per_server=1;' });
  const first = await Listener.start(server, edges[0]);
  await first.hears();

  const second = await Listener.start(server, edges.at(-1));
  assert.equal(second.stream.headers['content-type'], 'text/event-stream');
  await second.notify('while parked');
  await beats(second.stream);
  assert.match(second.stream.text, /^(: ping\n\n)+$/);
  assert.deepEqual(server.ledger.requests({ method: 'GET', session: second.id }), []);

  first.stream.close();
  await second.hears('once attached');
  assert.deepEqual(heard(second.stream), ['once attached']);
  assert.equal((await first.stream.logged()).mcp_outcome, 'stream_attached');
});

onBothStores("an edge's parked streams are attached in their order", async (lab, start) => {
  const server = await worker();
  const [edge] = await start({ servers: [server], upstream: 'mcp_max_streams per_server=1;' });
  const listeners = await times(8, () => Listener.start(server, edge), 1);

  const [leaver] = listeners.splice(3, 1);
  leaver.stream.close();
  assert.equal((await leaver.stream.logged()).mcp_outcome, 'stream_parked');

  for (const next of listeners) {
    await waitFor(() => attached(listeners).length);
    assert.equal(listeners.indexOf(attached(listeners)[0]), listeners.indexOf(next));
    next.stream.close();
    await next.untilParked();
  }
  assert.equal(leaver.attachments, 0);
});

test('they are, too, when another edge frees a slot while their workers ask', async (lab) => {
  const upstream = 'mcp_max_streams per_server=2;';
  const site = { backend: await worker(), upstream, server: HEARTBEAT, workers: 2 };
  const { server, relay, near, far } = await setUpRelayed(lab, '30s', site);
  await Listener.start(server, far);

  // Whether the two have different workers, and whose question Redis gets first, is chance.
  for (let round = 0; round < 12; round++) {
    const holder = await Listener.start(server, far);
    await holder.untilAttached();
    const parked = await times(2, () => Listener.start(server, near), 1);

    const catchUp = relay.delay();
    await beats(parked[0].stream, 4);
    holder.stream.close();
    await holder.untilParked();
    catchUp();
    await waitFor(() => attached(parked).length);
    assert.equal(parked.indexOf(attached(parked)[0]), 0);

    for (const { stream } of parked.reverse()) {
      stream.close();
      await stream.logged();
    }
  }
});

onBothStores('of 30 GETs at once exactly 3 are attached, and all stay open', async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server], upstream: 'mcp_max_streams per_server=3;' });
  const listeners = await times(30, () => Listener.create(server, edges), 4);
  await times(30, (i) => listeners[i].listen({ via: edges[i % edges.length] }));

  for (const total of [3, 6, 9]) {
    await waitFor(() => attached(listeners).length === 3);
    const open = listeners.filter(({ stream }) => stream.state === 'open');
    await Promise.all(open.map(({ stream }) => beats(stream, 5)));
    assert.equal(open.length, 33 - total);
    assert.equal(server.ledger.requests({ method: 'GET' }).length, total);

    const leaving = attached(listeners);
    leaving.forEach(({ stream }) => stream.close());
    await Promise.all(leaving.map((listener) => listener.untilParked()));
  }
});

test("per_server=0 parks every GET, and a call's own stream takes no slot", async (lab) => {
  const server = await worker();
  const upstream = 'mcp_max_streams per_server=0 per_client=1;';
  const { session, stream } = await Listener.start(
    server,
    await oneEdge(lab, { servers: [server], upstream }),
  );
  const call = await session.open({ body: toolCall('progress', { block: true, tag: 'own' }) });
  await call.waitForMessage('notifications/progress');
  await beats(stream);
  server.release('own');
  assert.equal((await call.done).value.server, server.name);
  assert.deepEqual(server.ledger.requests({ method: 'GET' }), []);
});

onBothStores("over per_client, that client's oldest stream is ended", async (lab, start) => {
  const server = await worker();
  const edges = await start({
    servers: [server],
    upstream: 'mcp_max_streams per_server=2 per_client=2;',
    location: 'mcp_owner $http_x_user;',
  });
  const listen = (user, edge) => Listener.start(server, edge, { headers: { 'x-user': user } });
  const other = await listen('b', edges[0]);
  const oldest = await listen('a', edges[0]);
  const parked = await listen('a', edges.at(-1));
  await beats(oldest.stream);

  const third = await listen('a', edges.at(-1));
  assert.equal(await ended(oldest.stream, 'stream_limit'), FOR_GOOD);
  await parked.hears();

  third.stream.close();
  await third.stream.logged();
  await streamsCounted(lab, 2);
  const fourth = await listen('a', edges.at(-1));
  await Promise.all([other, parked, fourth].map(({ stream }) => beats(stream, 10)));
});

test('without mcp_owner, per_client counts by address', async (lab) => {
  const server = await worker();
  const edges = await oneEdge(lab, {
    servers: [server],
    upstream: 'mcp_max_streams per_client=1;',
  });
  const from = (localAddress) => Listener.start(server, edges, { localAddress });
  const [oldest, other] = [await from('127.0.0.2'), await from('127.0.0.3')];
  const newest = await from('127.0.0.2');
  assert.equal(await ended(oldest.stream, 'stream_limit'), FOR_GOOD);
  await other.hears();
  await newest.hears();
});

onBothStores('over parked=N, the new stream is ended', async (lab, start) => {
  const server = await worker();
  const upstream = 'mcp_max_streams per_server=1 parked=2;';
  const edges = await start({ servers: [server], upstream });
  const [holder, ...parked] = await times(3, () => Listener.start(server, edges[0]), 1);
  const late = await Listener.start(server, edges.at(-1));
  assert.equal(await ended(late.stream, 'stream_limit'), FOR_GOOD);

  holder.stream.close();
  await parked[0].hears();
  await beats(parked[1].stream);
  await late.listen();
  await beats(late.stream);
});

onBothStores('a GET replaces its own parked stream at parked=N', async (lab, start) => {
  const server = await worker();
  const upstream = 'mcp_max_streams per_server=0 parked=1;';
  const edges = await start({ servers: [server], upstream });
  const listener = await Listener.start(server, edges[0]);
  const old = listener.stream;
  await listener.listen({ via: edges.at(-1) });
  await ended(old, 'stream_replaced');
  await beats(listener.stream);
});

onBothStores('replacing a stream costs its client no other one', async (lab, start) => {
  const server = await worker();
  const upstream = 'mcp_max_streams per_server=0 per_client=2;';
  const edges = await start({ servers: [server], upstream });
  const [other, listener] = await times(2, () => Listener.start(server, edges[0]), 1);
  const old = listener.stream;
  await listener.listen({ via: edges.at(-1) });
  await ended(old, 'stream_replaced');
  await beats(other.stream, 20);
});

test("by default, parked streams take at most half of a worker's connections", async (lab) => {
  const server = await worker();
  const upstream = 'mcp_max_streams per_server=0;';
  const edge = await lab.edge({ servers: [server], upstream, server: HEARTBEAT, connections: 40 });
  const listeners = await times(21, () => Listener.start(server, edge), 1);
  assert.equal(await ended(listeners.pop().stream, 'stream_limit'), FOR_GOOD);
  await Promise.all(listeners.map(({ stream }) => beats(stream)));
  await (await initialize(edge)).whoami();
});

onBothStores("a session's end ends its stream, parked or attached", async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server], upstream: 'mcp_max_streams per_server=1;' });
  const listeners = await times(2, () => Listener.start(server, edges[0]), 1);
  for (const { session, stream } of listeners.reverse()) {
    await session.delete({ via: edges.at(-1) });
    await ended(stream, 'session_deleted');
  }
});
