// Streams at a reload or a graceful stop.
import { nodeServer } from '../lib/generations.js';
import { assert, connect, shared, test, times, toolCall, waitFor } from '../lib/harness.js';
import {
  beats,
  ended,
  exited,
  Listener,
  onBothStores,
  oneEdge,
  REOPENER,
  Subscription,
} from '../lib/streams.js';

const worker = shared((lab) => lab.typescript({ eventStore: true }));
const sessionless = shared((lab) => nodeServer(lab, 'subscriptions'));

const upstream = 'mcp_max_streams per_server=2;';

async function assertSentAway({ stream }) {
  const retry = await ended(stream, 'stream_shutdown');
  assert.ok(retry > 0 && retry <= 1000, `retry: ${retry}`);
}

onBothStores('a reload ends streams cleanly, and lets calls finish', async (lab, start) => {
  const server = await worker();
  const [edge] = await start({ servers: [server], upstream });
  const listeners = await times(
    4,
    (i) => Listener.start(server, edge, { ...REOPENER, http2: i % 2 }),
    1,
  );
  const { id: tag, session } = listeners[0];
  const call = await session.open({ body: toolCall('progress', { block: true, tag }) });

  const old = await edge.reload();
  await Promise.all(listeners.map(assertSentAway));
  await beats(call);
  server.release(tag);
  assert.equal((await call.done).value.session, tag);
  await exited(edge, old);

  for (const listener of listeners.slice(2)) await (await listener.listen()).hears();
});

test('a graceful stop ends streams cleanly, with no heartbeat to wake them', async (lab) => {
  const server = await worker();
  const [edge] = await oneEdge(lab, { servers: [server], upstream, server: 'mcp_heartbeat off;' });
  const listeners = await times(3, () => Listener.start(server, edge, REOPENER), 1);
  assert.equal(await edge.stop(), true);
  await Promise.all(listeners.map(assertSentAway));
});

onBothStores('an official client listens again after each reload', async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server], upstream });
  const peer = await connect(edges);
  const { session } = await peer.call();
  for (const round of [1, 2, 3]) {
    await waitFor(() => server.ledger.events('stream-open', { session }).length === round);
    await server.control('notify', { session, data: round });
    await waitFor(() => peer.notifications.length === round);
    if (round < 3) await Promise.all(edges.map((edge) => edge.reload()));
  }
  assert.deepEqual(peer.errors, []);
});

test('a resumed call keeps its event id across a reload', async (lab) => {
  const server = await worker();
  const [edge] = await oneEdge(lab, { servers: [server] });
  const peer = await connect(edge);
  const { session } = await peer.call();
  const streams = (count) =>
    waitFor(() => server.ledger.events('stream-open', { session }).length >= count);
  const call = peer.call('pause', { tag: session });
  await streams(2);
  await edge.reload();
  await streams(4);
  server.release(session);
  assert.equal((await call).session, session);
});

onBothStores('a listen stream stays with its old worker, and counts', async (lab, start) => {
  const server = await sessionless();
  const [edge] = await start({ servers: [server], upstream: 'mcp_max_streams per_server=1;' });
  const [parked, holder] = await times(2, () => Subscription.acknowledged(server, edge), 1);
  const old = await edge.reload();
  await beats(holder.stream, 20);
  await holder.hears();

  const fresh = await Subscription.acknowledged(server, edge);
  await holder.untilParked();
  fresh.stream.close();
  await parked.hears();
  parked.stream.close();
  await holder.hears();
  holder.stream.close();
  await exited(edge, old);
});

test('worker_shutdown_timeout ends listen streams, attached or parked', async (lab) => {
  const server = await sessionless();
  const [edge] = await oneEdge(lab, {
    servers: [server],
    main: 'worker_shutdown_timeout 2s;',
    upstream: 'mcp_max_streams per_server=1;',
  });
  const all = await times(2, () => Subscription.acknowledged(server, edge), 1);
  const began = Date.now();
  const old = await edge.reload();
  await Promise.race(all.map(({ stream }) => stream.done));
  assert.ok(Date.now() - began >= 2000);
  await exited(edge, old);
  for (const { stream } of all)
    assert.equal((await stream.logged()).mcp_outcome, 'stream_shutdown');
  await (await Subscription.acknowledged(server, edge)).hears();
});
