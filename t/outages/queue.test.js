// mcp_queue: what waits, in which order it goes on, and what is never sent.
import { api } from '../lib/admin.js';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  assertFailedCall,
  assertRefusal,
  assertTurnedAway,
  initialize,
  initializeRequest,
  notification,
  range,
  request,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { observed, onBothStores, queueInTurn, untilQueued, untilStatus } from '../lib/outages.js';
import { gauges } from '../lib/prometheus.js';
import { loseSessions, received } from '../lib/recovery.js';

const upstream = 'mcp_recover on; mcp_queue 100;';

const tagsAt = (server) =>
  received(server, 'tools/call').flatMap(({ message }) => message.params.arguments.tag ?? []);

/** One scripted server and its edge, with a session. */
async function lone(lab, options = {}, handler = undefined) {
  const server = await lab.scripted(handler);
  const { parameters = '' } = options;
  const servers = [`${server.address} ${parameters}`];
  const edge = await lab.edge(observed({ servers, upstream, ...options }));
  return { server, edge, session: await initialize(edge) };
}

onBothStores('every kind of request waits for a lone server to restart', async (lab, start) => {
  const server = await lab.typescript();
  const edges = await start({ servers: [server], upstream });
  const session = await initialize(edges);
  const via = edges.at(-1);
  await session.whoami({ via });
  await server.kill();

  const call = session.call('whoami', { tag: 'waited' }, { via });
  const newcomer = initialize(via);
  const discover = request(via, sessionless('server/discover'));
  await untilQueued(via, 3);
  await server.start();

  assert.equal((await call).value.pid, server.process.pid);
  const entry = await (await call).logged();
  assert.equal(entry.mcp_outcome, 'recovered');
  assert.ok(entry.mcp_queue_time > 0);
  await (await newcomer).whoami();
  await discover;
  assert.equal(server.ledger.requests({ rpc: 'server/discover' }).length, 1);
  assert.equal(server.ledger.calls({ tag: 'waited' }).length, 1);

  const value = await gauges(via);
  assert.deepEqual([value('queue_length'), value('queued_total')], [0, 3]);
  assert.ok(value('queue_seconds_total') > 0);
  assert.equal(value('recoveries_total', { result: 'failed' }), 0);
});

test('sessionless calls wait too, over HTTP/2 and with a body in a file', async (lab) => {
  const server = await lab.typescript({ sdk: 2 });
  const edge = await lab.edge(observed({ servers: [server], upstream: 'mcp_queue 10;' }));
  await server.kill();

  const text = 'x'.repeat(200_000);
  const params = { name: 'echo', arguments: { text } };
  const calls = [false, true].map((http2) =>
    request(edge, sessionless('tools/call', params, { http2 })),
  );
  await untilQueued(edge, 2);
  await server.start();
  for (const answer of await Promise.all(calls)) assert.equal(answer.value.text, text);
});

test('without recovery, a call waits for its own server and takes no other', async (lab) => {
  const servers = await times(2, () => lab.scripted());
  const edge = await lab.edge(observed({ servers, upstream: 'mcp_queue 10;' }));
  const session = await initialize(edge);
  const { server: name } = await session.whoami();
  const home = servers.find((server) => server.name === name);
  await home.kill();

  const call = session.whoami();
  await untilQueued(edge, 1);
  assert.notEqual((await (await initialize(edge)).whoami()).server, name);
  await home.start();
  assert.equal((await call).server, name);
});

test("a session's requests keep their order, over all workers", async (lab) => {
  const { server, edge, session } = await lone(lab, { workers: 4 });
  await server.kill();

  const tags = range(20).map(String);
  const sends = tags.map((tag) => () => session.call('whoami', { tag }));
  const answers = await queueInTurn(edge, sends);
  await server.start();
  await Promise.all(answers);
  assert.deepEqual(tagsAt(server), tags);
});

test("a queued call that runs long does not hold back its session's next request", async (lab) => {
  const { server, edge, session } = await lone(lab);
  await server.kill();
  server.handler = (exchange) => exchange.rpc === 'tools/call' || exchange.normal();

  const cancel = notification('notifications/cancelled', { requestId: 2 });
  const [call, cancelled] = await queueInTurn(edge, [
    () => session.post(toolCall('whoami', {}, 1)),
    () => session.post(cancel),
  ]);
  await server.start();
  assert.equal((await cancelled).status, 202);
  const methods = server.requests.slice(-2).map(({ rpc }) => rpc);
  assert.deepEqual(methods, ['tools/call', 'notifications/cancelled']);
  received(server, 'tools/call')[0].normal();
  assert.ok((await call).value);
});

for (const http2 of [false, true]) {
  test(`a client that leaves frees its place, and its call is not sent (HTTP/2: ${http2})`, async (lab) => {
    const { server, edge, session } = await lone(lab, { upstream: 'mcp_queue 1;' });
    await server.kill();

    let leave;
    const via = Object.create(edge, {
      lab: { value: { closeFirst: (close) => lab.closeFirst((leave = close)) } },
    });
    session.call('whoami', { tag: 'left' }, { via, http2 }).catch(() => {});
    await untilQueued(edge, 1);
    leave();
    await untilQueued(edge, 0);

    const next = session.call('whoami', { tag: 'stayed' });
    await untilQueued(edge, 1);
    await server.start();
    assert.ok((await next).value);
    assert.deepEqual(tagsAt(server), ['stayed']);
  });
}

test("a full queue counts all workers, and gives each kind of request today's error", async (lab) => {
  const { server, edge, session } = await lone(lab, { workers: 4, upstream: 'mcp_queue 5;' });
  await server.kill();
  const waiting = times(5, () => session.whoami());
  await untilQueued(edge, 5);

  await assertFailedCall(await session.post(toolCall('whoami', {}, 7)), 7, 'queue_full');
  await assertTurnedAway(await request(edge, { body: initializeRequest() }), 503, 'queue_full');
  await assertRefusal(await request(edge, sessionless('server/discover')), 503, 'queue_full');
  assert.equal((await session.post(notification('notifications/x'))).status, 202);

  await server.start();
  assert.equal((await waiting).length, 5);
});

test('a request that waits too long fails, and is never sent', async (lab) => {
  const { server, edge, session } = await lone(lab, { upstream: 'mcp_queue 5 timeout=300ms;' });
  await server.kill();

  const call = await session.post(toolCall('whoami', { tag: 'late' }, 7));
  assert.ok((await assertFailedCall(call, 7, 'queue_timeout')).mcp_queue_time >= 0.3);
  await assertTurnedAway(await request(edge, { body: initializeRequest() }), 503, 'queue_timeout');

  await server.start();
  await session.whoami();
  assert.deepEqual(tagsAt(server), []);
});

test('a call that the server had received fails, and is not sent again', async (lab) => {
  const { server, session } = await lone(lab);

  for (const end of ['end', 'destroy', 'resetAndDestroy']) {
    server.handler = (exchange) => exchange.normal();
    await session.whoami();
    server.handler = ({ req }) => req.socket[end]();
    const answer = await session.post(toolCall('whoami', { tag: end }, 7));
    await assertFailedCall(answer, 7, 'server_failed');
  }
  assert.deepEqual(tagsAt(server), ['end', 'destroy', 'resetAndDestroy']);
});

test('calls wait for a server at max_conns, and never exceed it', async (lab) => {
  const { server, edge, session } = await lone(lab, {
    parameters: 'max_conns=2',
    balancer: 'zone peers 1m;',
  });
  const others = await times(5, () => initialize(edge), 1);
  const held = [];
  server.handler = (exchange) => held.push(exchange);

  const calls = Promise.all([session, ...others].map((each) => each.whoami()));
  for (const left of [4, 2, 0]) {
    await untilQueued(edge, left);
    await waitFor(() => held.length >= 2);
    assert.equal(held.length, 2);
    held.splice(0).forEach((exchange) => exchange.normal());
  }
  assert.equal((await calls).length, 6);
});

test('calls that wait for a busy server go to another when it dies', async (lab) => {
  const [busy, spare] = await times(2, () => lab.scripted());
  const servers = [`${busy.address} max_conns=1`, `${spare.address} backup`];
  const edge = await lab.edge(observed({ servers, upstream, workers: 1 }));
  const sessions = await times(12, () => initialize(edge), 1);
  busy.handler = () => {};

  const first = sessions[0].call();
  await waitFor(() => received(busy, 'tools/call').length);
  const calls = Promise.all(sessions.slice(1).map((session) => session.whoami()));
  await untilQueued(edge, 11);
  await busy.kill();
  assert.equal((await first).reason, 'server_failed');
  for (const { server } of await calls) assert.equal(server, spare.name);
});

test('a call waits on when its server stops in the middle of the replay', async (lab) => {
  const { server, edge, session } = await lone(lab);
  let stopped;
  loseSessions(server, (exchange) => {
    if (stopped || exchange.rpc !== 'notifications/initialized') return exchange.normal();
    stopped = server.kill();
  });

  const call = session.whoami();
  await untilQueued(edge, 1);
  await stopped;
  await server.start();
  await call;
});

onBothStores('a lone server can be emptied, while its calls wait', async (lab, start) => {
  const server = await lab.typescript();
  const edges = await start({ servers: [server], upstream });
  const [edge] = edges;
  const session = await initialize(edges);
  await (await session.call('whoami', {}, { via: edge })).logged();

  await api(edge, 'drain', { server: server.address, move: true });
  // With Redis, calls go on to the server until all edges have had time to hear of the drain.
  if (edges.length > 1) await untilStatus(edges, server, { stoppable: true });
  const call = session.whoami({ via: edge });
  const newcomer = initialize(edge);
  await untilQueued(edge, 2);
  const notified = session.post(notification('notifications/x'), { via: edge });
  await untilStatus(edges, server, { stoppable: true });

  await server.restart();
  await api(edge, 'undrain', { server: server.address });
  assert.equal((await call).pid, server.process.pid);
  assert.equal((await notified).status, 202);
  await (await newcomer).whoami();
});

test('waiting calls do not poll the server, and reach it a few at a time', async (lab) => {
  const { server, edge } = await lone(lab, { workers: 1 });
  const sessions = await times(60, () => initialize(edge), 4);
  await server.kill();
  const calls = Promise.all(sessions.map((session) => session.whoami()));
  await untilQueued(edge, 60);
  const refusals = () => edge.errorLog(/connect\(\) failed/).length;
  const before = refusals();

  const waitingAtFirst = new Promise((resolve) => {
    server.handler = async (exchange) => {
      resolve((await gauges(edge))('queue_length'));
      exchange.normal();
    };
  });
  await server.start();
  assert.ok((await waitingAtFirst) > 30);
  assert.equal((await calls).length, 60);
  assert.equal(refusals(), before);
});

test('a queued call outlives a reload', async (lab) => {
  const { server, edge, session } = await lone(lab);
  await server.kill();
  const call = session.whoami();
  await untilQueued(edge, 1);
  await edge.reload();
  await server.start();
  assert.equal((await call).server, server.name);
  await waitFor(() => edge.allWorkers().length === 2, 'the old workers to exit');
});

test('the places of a killed worker come free', async (lab) => {
  const { server, edge, session } = await lone(lab, { workers: 1, upstream: 'mcp_queue 1;' });
  await server.kill();
  const lost = session.whoami().catch(() => 'cut');
  await untilQueued(edge, 1);
  await edge.killWorker(edge.workers()[0]);
  assert.equal(await lost, 'cut');
  await untilQueued(edge, 0);

  await server.start();
  await session.whoami();
});

test('a request that is not JSON-RPC does not wait', async (lab) => {
  const { server, edge } = await lone(lab);
  await server.kill();
  const answer = await request(edge, { method: 'OPTIONS' });
  assert.deepEqual([answer.status, answer.headers['content-type']], [502, 'text/html']);
});
