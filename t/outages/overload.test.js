// mcp_queue with servers that are full: who gets a connection next, and that none is left free.
import { serverStatus, upstreamStatus } from '../lib/admin.js';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  assertFailedCall,
  assertRefusal,
  initialize,
  initializeRequest,
  range,
  request,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { observed, queueInTurn, sessionsOn, untilQueued } from '../lib/outages.js';
import { gauges } from '../lib/prometheus.js';
import { loseSessions, received } from '../lib/recovery.js';

const upstream = 'mcp_recover on; mcp_queue 500 timeout=2m;';
const zone = 'zone peers 1m;';

const tagOf = ({ headers }) => headers['x-tag'];
const tagged = (tag) => ({ headers: { 'x-tag': tag } });
const plainCall = (edge, options) =>
  request(edge, sessionless('tools/call', { name: 'whoami', arguments: {} }, options));

/** Makes a server keep its requests unanswered, in the array that this returns. */
function hold(server) {
  const held = [];
  server.handler = (exchange) => held.push(exchange);
  return held;
}

/** From now on it answers at once, and first what it has held. */
function letGo(server, held) {
  server.handler = (exchange) => exchange.normal();
  held.splice(0).forEach((exchange) => exchange.normal());
}

const capped = (servers, conns) => servers.map(({ address }) => `${address} max_conns=${conns}`);

test('each connection that comes free is taken at once, on every server', async (lab) => {
  const servers = await times(2, () => lab.scripted());
  const edge = await lab.edge(observed({ servers: capped(servers, 20), upstream, workers: 1 }));
  const sessions = await sessionsOn(edge, 80);
  const halves = [0, 20].map((from) =>
    servers.flatMap(({ name }) =>
      sessions.filter(({ server }) => server === name).slice(from, from + 20),
    ),
  );
  const held = servers.map(hold);

  const first = Promise.all(halves[0].map((session) => session.call()));
  await waitFor(() => held.flat().length === 40);
  const second = Promise.all(halves[1].map((session) => session.whoami()));
  await untilQueued(edge, 40);

  held.forEach((list) => list.splice(0).forEach((exchange) => exchange.normal()));
  for (const answer of await first) await answer.logged();
  for (const server of servers) {
    const { calls, queued } = await serverStatus(edge, server);
    assert.deepEqual({ calls, queued }, { calls: 20, queued: 0 });
  }

  servers.forEach((server, i) => letGo(server, held[i]));
  assert.equal((await second).length, 40);
});

/** Queues 48 requests for one connection, as `send(edge, sessions, i)` makes them. */
async function assertOrderOfArrival(lab, options, send) {
  const server = await lab.scripted();
  const servers = capped([server], 1);
  const edge = await lab.edge(observed({ servers, upstream, balancer: zone, ...options }));
  const sessions = await times(5, () => initialize(edge), 1);
  await untilQueued(edge, 0);
  const held = hold(server);
  const running = sessions[0].call();
  await waitFor(() => held.length);
  await untilQueued(edge, 0);

  const sends = range(48).map((i) => () => send(edge, sessions, i));
  const answers = await queueInTurn(edge, sends);

  letGo(server, held);
  for (const answer of await Promise.all([running, ...answers])) assert.ok(answer.message.result);
  assert.deepEqual(
    server.requests.flatMap((exchange) => tagOf(exchange) ?? []),
    range(48).map(String),
  );
}

function everyKind(edge, sessions, i) {
  const options = tagged(String(i));
  if (i % 3 === 0) return plainCall(edge, options);
  if (i % 3 === 1) return sessions[i % 5].call('whoami', {}, options);
  return request(edge, { body: initializeRequest(), ...options });
}

for (const workers of [1, 4]) {
  test(`requests of every kind go in order of arrival, over ${workers} workers`, (lab) =>
    assertOrderOfArrival(lab, { workers }, everyKind));

  test(`no later request passes a session's next call, over ${workers} workers`, (lab) =>
    assertOrderOfArrival(lab, { workers }, (edge, sessions, i) =>
      sessions[i % 4 ? 0 : 1].call('whoami', {}, tagged(String(i))),
    ));
}

test('no other worker takes the connection while a released request is being made', (lab) => {
  // The pattern backtracks for some milliseconds, between a request's turn and its connect().
  const http = `map ${'a'.repeat(17)}b $slow { ~^(a+)+$ 1; }`;
  const location = 'proxy_set_header X-Slow $slow;';
  return assertOrderOfArrival(lab, { workers: 4, http, location }, everyKind);
});

test("a session's waiting calls run side by side, as far as max_conns lets them", async (lab) => {
  const server = await lab.scripted();
  const options = { servers: capped([server], 3), upstream, workers: 4, balancer: zone };
  const edge = await lab.edge(observed(options));
  const session = await initialize(edge);
  const held = hold(server);

  const calls = times(9, () => session.whoami());
  for (const left of [6, 3, 0]) {
    await untilQueued(edge, left);
    await waitFor(() => held.length >= 3);
    assert.equal(held.length, 3);
    held.splice(0).forEach((exchange) => exchange.normal());
  }
  assert.equal((await calls).length, 9);
});

test("a replay has its client's place, and a full server does not fail it", async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge(observed({ servers: capped([server], 1), upstream, workers: 1 }));
  const session = await initialize(edge);
  const held = hold(server);
  const running = plainCall(edge);
  await waitFor(() => held.length);

  const others = range(6).map((i) => () => plainCall(edge, tagged(`other-${i}`)));
  const answers = await queueInTurn(edge, [() => session.call(), ...others]);

  loseSessions(server);
  held[0].normal();
  const [recovered] = await Promise.all([...answers, running]);
  assert.equal((await recovered.logged()).mcp_outcome, 'recovered');
  assert.equal(received(server, 'initialize').length, 2);
  assert.equal((await gauges(edge))('recoveries_total', { result: 'failed' }), 0);

  // Another call gets the connection only while the replay is between two of its requests.
  const sent = server.requests.findLastIndex(({ session: id }) => id);
  assert.ok(server.requests.slice(0, sent).filter(tagOf).length <= 3);
});

test("a session's first tool call keeps its place, though the store is told first", async (lab) => {
  const server = await lab.scripted();
  const settings = { servers: capped([server], 1), upstream: 'mcp_recover notify; mcp_queue 99;' };
  const edge = await lab.edge(observed({ ...settings, workers: 1 }));
  const session = await initialize(edge);
  const held = hold(server);
  const running = plainCall(edge);
  await waitFor(() => held.length);

  const others = range(6).map(() => () => plainCall(edge));
  const first = () => session.call('whoami', {}, tagged('first'));
  const answers = await queueInTurn(edge, [first, ...others]);
  const before = server.requests.length;
  letGo(server, held);
  await Promise.all([running, ...answers]);
  assert.ok(server.requests.findIndex(tagOf) - before <= 1);
});

test('replays that hang hold up no other request that waits', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge(observed({ servers: [server], upstream, workers: 1 }));
  const sessions = await times(6, () => initialize(edge), 1);
  await server.kill();
  const sends = [...sessions.map((session) => () => session.whoami()), () => plainCall(edge)];
  const answers = await queueInTurn(edge, sends);

  const held = [];
  loseSessions(server, (exchange) =>
    exchange.rpc === 'initialize' ? held.push(exchange) : exchange.normal(),
  );
  let plain;
  answers.at(-1).then((answer) => (plain = answer));
  await server.start();
  await waitFor(() => plain && held.length === 6, 'the call behind the replays');
  assert.equal(plain.value.server, server.name);

  letGo(server, held);
  await Promise.all(answers);
});

test('calls that wait behind a hanging server go to one that returns later', async (lab) => {
  const [hung, sound] = await times(2, () => lab.scripted());
  const servers = [hung, `${sound.address} backup`];
  const edge = await lab.edge(observed({ servers, upstream, workers: 1 }));
  const sessions = await times(20, () => initialize(edge), 1);
  await Promise.all([hung.kill(), sound.kill()]);
  const served = [];
  const calls = Promise.all(sessions.map(async (session) => served.push(await session.whoami())));
  await untilQueued(edge, 20);

  const held = [];
  loseSessions(hung, (exchange) => held.push(exchange));
  await hung.start();
  await waitFor(() => held.length === 16 && received(hung, 'tools/call').length === 20);
  await sound.start();
  await waitFor(() => served.length >= 4);
  assert.deepEqual(edge.errorLog('has not answered a replay'), []);
  letGo(hung, held);
  await calls;
});

for (const [name, recover] of [
  ['any server', 'on'],
  ['its own server', 'off'],
]) {
  test(`a call that waits for ${name} fails when a reload replaces that`, async (lab) => {
    const [old, replacement] = await times(2, () => lab.scripted());
    const settings = {
      servers: [old],
      upstream: `mcp_recover ${recover}; mcp_queue 9 timeout=20s;`,
    };
    const edge = await lab.edge(observed(settings));
    const session = await initialize(edge);
    await old.kill();
    const call = session.post(toolCall('whoami', {}, 7));
    await untilQueued(edge, 1);

    await edge.reload({ servers: [replacement] });
    await assertFailedCall(await call, 7, 'server_unreachable');
    const next = recover === 'on' ? session : await initialize(edge);
    assert.equal((await next.whoami()).server, replacement.name);
    await waitFor(() => edge.allWorkers().length === 2, 'the old workers to exit');
  });
}

test('a zone with no room for another waiter says so, once', async (lab) => {
  const server = await lab.scripted();
  const options = { servers: [server], upstream: 'mcp_queue 10000;', affinity: 'size=256k' };

  const edge = await lab.edge(observed({ ...options, workers: 1 }));
  await server.kill();

  const refused = [];
  const send = () => plainCall(edge).then((answer) => answer.reason && refused.push(answer));
  const calls = [];
  while (refused.length < 2) {
    calls.push(...range(50).map(send));
    await waitFor(
      async () => (await upstreamStatus(edge)).queued + refused.length === calls.length,
    );
  }

  assert.deepEqual([...new Set(refused.map(({ reason }) => reason))], ['queue_full']);
  assert.equal(edge.errorLog(/mcp queue is full: the zone .* raise size=/).length, 1);
  await server.start();
  await Promise.all(calls);
});

test("the queue's errors are 503 wherever a status tells them", async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge(
    observed({ servers: [server], upstream: 'mcp_queue 5 timeout=50ms;' }),
  );
  const session = await initialize(edge);
  await server.kill();

  const reply = await session.post({ jsonrpc: '2.0', id: 1, result: {} });
  await assertRefusal(reply, 503, 'queue_timeout');
  await assertRefusal(await request(edge, sessionless('server/discover')), 503, 'queue_timeout');
});

test('a request that waits twice adds each wait to the total once', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge(observed({ servers: [server], upstream, workers: 1 }));
  const session = await initialize(edge);
  await server.kill();
  const call = session.call();
  await untilQueued(edge, 1);

  const held = hold(server);
  await server.start();
  await untilQueued(edge, 0);
  let stopped;
  loseSessions(server, () => (stopped = server.kill()));
  await waitFor(() => held.length);
  server.handler(held[0]);
  await untilQueued(edge, 1);
  await stopped;
  letGo(server, []);
  await server.start();

  const { mcp_queue_time: waited } = await (await call).logged();
  assert.equal((await gauges(edge))('queue_seconds_total'), Number(waited));
});
