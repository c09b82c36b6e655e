// notifications/cancelled: what is never sent, what ends, and what the server is told.
import { serverStatus } from '../lib/admin.js';
import {
  assert,
  assertFailedCall,
  connect,
  initialize,
  notification,
  proxyPass,
  range,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { deploy, observed, onBothStores, tagsRun, untilStatus } from '../lib/outages.js';
import { gauges } from '../lib/prometheus.js';
import { loseSessions, received } from '../lib/recovery.js';

const upstream = 'mcp_recover on; mcp_queue 500; mcp_call_metrics on;';

const cancel = (session, requestId, options) =>
  session.post(notification('notifications/cancelled', { requestId }), options);

const holdsCalls = (exchange) => exchange.rpc === 'tools/call' || exchange.normal();
const logged = (edges, filter) => edges.flatMap((edge) => edge.accessLog(filter));

/** Starts calls of an official client. Returns the function that cancels them. */
function startCalls({ client }, count, name, sdk = 1) {
  const abort = new AbortController();
  const options = [...(sdk === 1 ? [undefined] : []), { signal: abort.signal }];
  const calls = range(count).map((i) =>
    client.callTool({ name, arguments: { tag: `${name}-${i}` } }, ...options),
  );
  return () => (abort.abort(), Promise.all(calls.map((call) => assert.rejects(call))));
}

onBothStores(
  '100 calls that are cancelled in the queue never reach the server',
  async (lab, start) => {
    const server = await lab.typescript();
    const edges = await start({ servers: [server], upstream, workers: 2 });
    const peer = await connect(edges);
    await times(edges.length, () => peer.call(), 1);
    await server.kill();

    const cancelAll = startCalls(peer, 100, 'whoami');
    await waitFor(async () => {
      const lengths = edges.map(async (edge) => (await gauges(edge))('queue_length'));
      return (await Promise.all(lengths)).reduce((a, b) => a + b) === 100;
    });
    // One more request shifts the turns, so that each cancellation goes through the other edge.
    const kept = peer.call('whoami', { tag: 'kept' });
    await cancelAll();
    await waitFor(() => logged(edges, { mcp_outcome: 'cancelled' }).length === 100);
    for (const edge of edges) assert.ok(logged([edge], { mcp_outcome: 'cancelled' }).length);

    await server.start();
    await kept;
    assert.deepEqual(tagsRun([server]), ['kept']);
  },
);

test('a call that is cancelled while it waits for a replay is never sent', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge(observed({ servers: [server], upstream: 'mcp_recover on;' }));
  const session = await initialize(edge);
  const replay = new Promise((resolve) =>
    loseSessions(server, (e) => (e.rpc === 'initialize' ? resolve(e) : e.normal())),
  );
  const call = session.post(toolCall('whoami', {}, 7));
  const held = await replay;

  const told = cancel(session, 7);
  await assertFailedCall(await call, 7, 'cancelled');
  held.normal();
  assert.equal((await told).status, 202);
  await session.whoami();
  assert.equal(received(server, 'tools/call').filter(({ message }) => message.id === 7).length, 1);
});

for (const json of [false, true]) {
  onBothStores(`a deploy goes past cancelled calls (JSON: ${json})`, async (lab, start) => {
    const server = await lab.typescript({ json });
    const location = 'mcp_health_check interval=200ms;';
    const edges = await start({ servers: [server], upstream, location, log: ['mcp_result'] });
    const peer = await connect(edges);
    const cancelAll = startCalls(peer, 3, 'block');
    await waitFor(() => tagsRun([server]).length === 3);
    await cancelAll();

    const ended = { mcp_outcome: 'cancelled', mcp_result: 'cancelled' };
    await waitFor(() => logged(edges, ended).length === 3);
    await untilStatus(edges, server, { calls: 0, health: 'up' });

    const { code, output } = await deploy(lab, `http://${edges[0].address}/admin`, () =>
      server.restart(),
    );
    assert.equal(code, 0, output);
    assert.equal((await peer.call()).pid, server.process.pid);
  });
}

test('each TypeScript client goes on after the end of a call that it has cancelled', async (lab) => {
  await times(2, async (json) => {
    const server = await lab.typescript({ json: Boolean(json) });
    const edge = await lab.edge({ servers: [server] });

    for (const sdk of [1, 2]) {
      const peer = await connect(edge, { sdk });
      const cancelAll = startCalls(peer, 1, 'block', sdk);
      await waitFor(() => tagsRun([server]).length === sdk);
      await cancelAll();
      assert.match((await waitFor(() => peer.errors[0])).message, /unknown message ID.*-32800/);
      assert.equal(
        (await peer.call()).session,
        server.ledger.calls({ tool: 'block' }).at(-1).session,
      );
      assert.equal(peer.errors.length, 1);
    }
  });
});

test("a cancellation ends its own session's call alone, once the server accepts it", async (lab) => {
  const server = await lab.scripted(holdsCalls);
  const location = 'mcp_owner $http_x_user;';
  const edge = await lab.edge(observed({ servers: [server], upstream, location, workers: 2 }));
  const as = (user) => ({ headers: { 'x-user': user } });
  const [ann, bob] = await Promise.all(['ann', 'bob'].map((user) => initialize(edge, as(user))));
  const call = (session, id) => session.post(toolCall('whoami', {}, id));
  const kept = [call(ann, 1), call(ann, 2), call(ann, '3'), call(bob, 3)];
  const cancelled = call(ann, 3);
  await waitFor(() => received(server, 'tools/call').length === 5);

  assert.equal((await cancel(ann, 1, as('bob'))).status, 404);
  server.handler = (exchange) => exchange.reply(403);
  assert.equal((await cancel(ann, 2)).status, 403);
  server.handler = holdsCalls;
  assert.equal((await cancel(ann, 3)).status, 202);

  await assertFailedCall(await cancelled, 3, 'cancelled');
  await waitFor(() => received(server, 'tools/call').filter(({ closed }) => closed).length === 1);
  received(server, 'tools/call').forEach((exchange) => exchange.closed || exchange.normal());
  for (const answer of await Promise.all(kept)) assert.ok(answer.value);
});

test("a Python server's own answer to a cancelled call passes, and is no failure", async (lab) => {
  const server = await lab.python();
  const edge = await lab.edge(observed({ servers: [server], upstream, log: ['mcp_result'] }));
  const session = await initialize(edge);
  const call = session.post(toolCall('block', { tag: 'never' }, 7));
  await waitFor(() => tagsRun([server]).length);
  await cancel(session, 7);

  assert.equal((await call).message.id, 7);
  assert.equal((await (await call).logged()).mcp_result, 'cancelled');
  await session.whoami();
});

test('a stream that is left open after its result ends', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge(observed({ servers: [server] }));
  const session = await initialize(edge);
  server.handler = (e) => (e.stream(), e.event({ jsonrpc: '2.0', id: 7, result: {} }));

  const answer = await session.open({ body: toolCall('whoami', {}, 7) });
  await waitFor(() => answer.state !== 'open' && server.requests.at(-1).closed);
  assert.deepEqual([answer.state, answer.messages.length], ['ended', 1]);
  assert.equal((await answer.logged()).mcp_outcome, 'routed');
  assert.equal((await serverStatus(edge, server)).calls, 0);
});

for (const [name, affinity, begin] of [
  ['with no header', '', () => {}],
  ['in its stream', '', (exchange) => exchange.stream()],
  ['in a shared session', 'shared', () => {}],
]) {
  test(`a call that times out ${name} is cancelled on its server`, async (lab) => {
    const server = await lab.scripted((e) => (e.rpc === 'tools/call' ? begin(e) : e.normal()));
    const quick = `location /quick { mcp workers; ${proxyPass()} proxy_read_timeout 200ms; }`;
    const edge = await lab.edge({ servers: [server], affinity, server: quick });
    const session = await initialize(edge, { token: 'ann' });

    const answer = await session.post(toolCall('whoami', {}, 'a"b'), { path: '/quick' });
    assert.equal(answer.reason, 'server_timeout');
    const told = await waitFor(() => received(server, 'notifications/cancelled')[0]);
    const [call] = received(server, 'tools/call');
    assert.deepEqual(
      [told.message.params.requestId, told.session, told.headers.authorization],
      [call.message.id, call.session, 'Bearer ann'],
    );
  });
}

test('two calls with one id in a shared session each get their own result', async (lab) => {
  const daemon = await lab.typescript({ daemon: true });
  const edge = await lab.edge({ servers: [daemon], affinity: 'shared' });
  const session = await initialize(edge);
  const blocked = session.post(toolCall('block', { tag: 'first' }, 7));
  await waitFor(() => tagsRun([daemon]).length);

  const echoed = await session.post(toolCall('echo', { text: 'second' }, 7));
  assert.equal(echoed.value.text, 'second');
  let first;
  blocked.then((answer) => (first = answer));
  daemon.release('first');
  await waitFor(() => first);
  assert.deepEqual([first.message.id, first.value.text], [7, undefined]);
});

test('a shared call is cancelled after its client has closed its connection', async (lab) => {
  const daemon = await lab.scripted((e) => (e.rpc === 'tools/call' ? e.stream() : e.normal()));
  const edge = await lab.edge(observed({ servers: [daemon], affinity: 'shared' }));
  const session = await initialize(edge);
  const answer = await session.open({ body: toolCall('whoami', {}, 7) });
  answer.close();
  await answer.logged();

  assert.equal((await cancel(session, 7)).status, 202);
  const told = await waitFor(() => received(daemon, 'notifications/cancelled')[0]);
  assert.equal(told.message.params.requestId, received(daemon, 'tools/call')[0].message.id);
});
