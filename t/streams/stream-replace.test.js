// A session's new GET: replacing the older one, or resuming a call.
import http from 'node:http';
import { assert, connect, initialize, shared, test, toolCall, waitFor } from '../lib/harness.js';
import { setUpRelayed } from '../lib/store-faults.js';
import { stored } from '../lib/stored.js';
import {
  beats,
  ended,
  FOR_GOOD,
  heard,
  HEARTBEAT,
  Listener,
  logMessage,
  onBothStores,
  oneEdge,
  scriptedGets,
} from '../lib/streams.js';

const worker = shared((lab) => lab.typescript({ tokens: ['old', 'new'], eventStore: true }));

const token = 'old';

/** Starts a call that the server pauses; resolves to the headers that resume it. */
async function pausedCall(session, tag) {
  const answer = await session.post(toolCall('pause', { tag }));
  assert.deepEqual([answer.state, answer.messages], ['ended', []]);
  return { 'last-event-id': answer.events.at(-1).id };
}

for (const [what, upstream] of [
  ['with no cap', ''],
  ['in the only slot', 'mcp_max_streams per_server=1;'],
]) {
  onBothStores(`a new GET replaces a dead one ${what}`, async (lab, start) => {
    const server = await worker();
    const edges = await start({ servers: [server], upstream });
    const listener = await Listener.start(server, edges[0], { token });
    for (const via of [edges.at(-1), edges[0]]) {
      const { stream, attachments } = listener;
      await listener.listen({ via });
      assert.equal(await ended(stream, 'stream_replaced'), FOR_GOOD);
      await waitFor(() => listener.attachments > attachments);
      await listener.hears();
    }
  });
}

async function listenThrice(session) {
  let older = await session.listen();
  for (let i = 0; i < 2; i++) {
    const newer = await session.listen();
    await ended(older, 'stream_replaced');
    older = newer;
  }
  older.close();
}

/** A session of one edge, which another that is `behind` a relay has served too. */
async function besideRelay(lab, server, { token, upstream } = {}) {
  const site = { backend: server, upstream, server: HEARTBEAT };
  const { relay, near: behind, far } = await setUpRelayed(lab, '5s', site);
  const session = await initialize(far, { token });
  await stored(lab, (await session.whoami()).session);
  await session.whoami({ via: behind });
  return { relay, behind, session };
}

const refusingFirst = (status) => (exchange, i) => (i ? exchange.stream() : exchange.reply(status));

for (const [what, onGet, upstream] of [
  ['is attached'],
  ['is parked', undefined, 'mcp_max_streams per_server=0;'],
  ['has met a 409', refusingFirst(409)],
  ['has met a 503', refusingFirst(503)],
]) {
  test(`a GET that follows the 200 of one that ${what} is the newer`, async (lab) => {
    const server = await scriptedGets(lab, onGet);
    const { relay, behind, session } = await besideRelay(lab, server, { upstream });

    let opened = false;
    const claim = relay.hold('put');
    const opening = session.listen({ via: behind }).finally(() => (opened = true));
    await claim.reached();
    await session.whoami({ via: behind });
    assert.equal(opened, false, 'it has its 200 before it has its number');

    claim.release();
    const older = await opening;
    const newer = await session.listen();
    assert.equal(await ended(older, 'stream_replaced'), FOR_GOOD);
    assert.equal(newer.state, 'open');
  });
}

test('a GET whose client leaves before its 200 does not replace the next', async (lab) => {
  const server = await scriptedGets(lab);
  const { relay, behind, session } = await besideRelay(lab, server);
  const catchUp = relay.delay();
  const agent = new http.Agent();
  const left = assert.rejects(session.listen({ via: behind, agent }));
  await server.get(0);
  await session.whoami({ via: behind });
  agent.destroy();
  await left;
  await waitFor(() => server.gets[0].closed, 'the first GET to end');

  const stream = await session.listen();
  catchUp();
  await beats(stream, 15);
});

test('a GET that began without Redis is not sent away for good by an older one', async (lab) => {
  const { relay, behind: cutOff, session } = await besideRelay(lab, await scriptedGets(lab));

  relay.cut();
  await cutOff.waitForLog('is down');
  await listenThrice(session);

  const stream = await session.listen({ via: cutOff });
  relay.mend();
  const retry = await ended(stream, 'stream_replaced');
  assert.ok(retry > 0 && retry <= 1000, `retry: ${retry}`);
});

test('nor is one that began on a rebuilt record, once the real one is back', async (lab) => {
  const servers = [await scriptedGets(lab)];
  const redis = await lab.redis();
  const [edge, other] = await lab.edges(2, { servers, redis: redis.patient });
  const session = await initialize(edge);
  await listenThrice(session);

  edge.freeze();
  await redis.command('FLUSHALL');
  const stream = await session.listen({ via: other });
  await waitFor(async () => (await redis.keys('*:s:*')).length, 'the rebuilt record');
  edge.thaw();
  assert.notEqual(await ended(stream, 'stream_replaced'), FOR_GOOD);
});

test('nor is one with a new token, on an edge that had yet to hear of the older', async (lab) => {
  const server = await scriptedGets(lab, (exchange, i) => i === 0 && exchange.stream());
  const { relay, behind, session } = await besideRelay(lab, server, { token });

  const catchUp = relay.delay();
  await session.listen();
  const opening = session.listen({ via: behind, token: 'new' });
  await server.get(1);
  catchUp();
  const retry = await ended(await opening, 'stream_replaced');
  assert.ok(retry > 0 && retry <= 1000, `retry: ${retry}`);
});

onBothStores('a GET with a new token replaces after a 409', async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server] });
  const listener = await Listener.start(server, edges[0], { token });
  const { stream } = listener;
  await listener.listen({ via: edges.at(-1), token: 'new' });
  await ended(stream, 'stream_replaced');
  await waitFor(() => listener.attachments === 2);
  await listener.hears();
});

onBothStores('a GET with a new token replaces after a 200', async (lab, start) => {
  const server = await scriptedGets(lab);
  const edges = await start({ servers: [server] });
  const session = await initialize(edges[0], { token });
  const old = await session.listen();
  const stream = await session.listen({ via: edges.at(-1), token: 'new' });
  await ended(old, 'stream_replaced');
  await waitFor(() => server.gets[0].closed);
  server.gets[1].event(logMessage('new'));
  await stream.waitForMessage();
});

onBothStores('a GET that the server has not accepted replaces nothing', async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server], upstream: 'mcp_max_streams per_server=2;' });
  const listener = await Listener.start(server, edges[0], { token });
  const stranger = listener.session.with({ via: edges.at(-1), token: 'wrong' });
  assert.equal((await stranger.listen()).status, 401);

  await (await Listener.start(server, edges[0], { token })).hears();
  await beats(await stranger.listen(), 12);
  await listener.hears();
  assert.equal(listener.attachments, 1);
});

onBothStores("resuming a call leaves the session's stream alone", async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server] });
  const listener = await Listener.start(server, edges[0], { token });
  const headers = await pausedCall(listener.session, listener.id);
  const resumed = await listener.session.listen({ via: edges.at(-1), headers });
  await beats(resumed, 12);

  server.release(listener.id);
  await ended(resumed, 'stream_ended');
  assert.equal(resumed.value.session, listener.id);
  await listener.hears();
  assert.equal(listener.attachments, 2);
});

onBothStores('a resuming GET replaces the stream after a 409', async (lab, start) => {
  const server = await scriptedGets(lab, (x, i) =>
    i && !server.gets[0].closed ? x.reply(409, 'Conflict') : x.stream(),
  );
  const edges = await start({ servers: [server] });
  const session = await initialize(edges[0]);
  const old = await session.listen();
  const stream = await session.listen({ via: edges.at(-1), headers: { 'last-event-id': '4' } });
  assert.equal(stream.status, 200);
  await ended(old, 'stream_replaced');

  const taken = await waitFor(() => server.gets.slice(1).find(({ res }) => res.statusCode === 200));
  assert.equal(taken.headers['last-event-id'], '4');
  taken.event(logMessage('resumed'));
  await stream.waitForMessage();
});

onBothStores("a resuming GET takes the quietest listener's slot", async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server], upstream: 'mcp_max_streams per_server=2;' });
  const busy = await Listener.start(server, edges.at(-1), { token });
  const quiet = await Listener.start(server, edges[0], { token });
  const caller = await Listener.create(server, edges.at(-1), { token });
  await beats(quiet.stream);
  await busy.hears();
  await beats(quiet.stream, 15);

  const headers = await pausedCall(caller.session, caller.id);
  await caller.listen({ headers });
  await caller.untilAttached();
  await waitFor(() => !quiet.attached, 'the server to see the quiet stream close');
  assert.equal(busy.attached, true);

  server.release(caller.id);
  await ended(caller.stream, 'stream_ended');
  assert.equal(caller.stream.value.session, caller.id);
  await quiet.hears();
  assert.equal(busy.attachments, 1);
});

onBothStores('an official client gets a paused call through a full cap', async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server], upstream: 'mcp_max_streams per_server=1;' });
  await (await Listener.start(server, edges[0], { token })).hears();
  const client = await connect(edges, { token });
  const { session } = await client.call();
  const call = client.call('pause', { tag: session });
  await waitFor(() => server.ledger.events('stream-open', { session }).length);
  server.release(session);
  assert.equal((await call).session, session);
  assert.deepEqual(client.errors, []);
});

test('a server with an event store makes up for what a parked stream missed', async (lab) => {
  const server = await worker();
  const edges = await oneEdge(lab, { servers: [server], upstream: 'mcp_stream_idle_timeout 1s;' });
  const listener = await Listener.start(server, edges, { token });
  await listener.hears('before');
  await listener.untilParked();
  await listener.notify('meanwhile');
  await listener.session.whoami();
  await listener.hears('after');
  assert.deepEqual(heard(listener.stream), ['before', 'meanwhile', 'after']);
});

test('a resumed stream that has carried its result is ended, not parked', async (lab) => {
  const server = await worker();
  const edges = await oneEdge(lab, { servers: [server], upstream: 'mcp_stream_idle_timeout 1s;' });
  const caller = await Listener.create(server, edges, { token });
  server.release(caller.id);
  await caller.listen({ headers: await pausedCall(caller.session, caller.id) });
  await ended(caller.stream, 'stream_ended');
  assert.equal(caller.stream.value.session, caller.id);
});

test('a resumed call that outlasts mcp_stream_idle_timeout gets its result', async (lab) => {
  const server = await worker();
  const edges = await oneEdge(lab, { servers: [server], upstream: 'mcp_stream_idle_timeout 1s;' });
  const caller = await Listener.create(server, edges, { token });
  await caller.listen({ headers: await pausedCall(caller.session, caller.id) });
  await caller.untilParked();
  server.release(caller.id);
  await caller.stream.waitForMessage(({ result }) => result);
});

onBothStores('two resumed calls share the only slot, ahead of a listener', async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server], upstream: 'mcp_max_streams per_server=1;' });
  await Listener.start(server, edges[0], { token });
  const callers = [];
  for (const edge of [edges[0], edges.at(-1)]) {
    const caller = await Listener.create(server, edge, { token });
    callers.unshift(await caller.listen({ headers: await pausedCall(caller.session, caller.id) }));
  }
  for (const { id, stream } of callers) {
    server.release(id);
    await stream.waitForMessage(({ result }) => result);
  }
});

test('a call that is paused again and again keeps its claim to a slot', async (lab) => {
  const server = await scriptedGets(lab, (exchange) => {
    const id = Number(exchange.headers['last-event-id']);
    exchange.stream();
    if (id < 3) exchange.res.end(`id: ${id + 1}\ndata:\n\n`);
    if (id === 3) exchange.event({ jsonrpc: '2.0', id: 1, result: {} });
  });
  const edges = await oneEdge(lab, {
    servers: [server],
    upstream: 'mcp_max_streams per_server=1;',
  });
  await (await initialize(edges)).listen();
  const resumed = await (await initialize(edges)).listen({ headers: { 'last-event-id': '0' } });
  await resumed.waitForMessage(({ result }) => result);
});
