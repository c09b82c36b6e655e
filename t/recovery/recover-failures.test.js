// Recoveries that cannot succeed, or not yet.
import {
  assert,
  assertFailedCall,
  assertNotFound,
  initialize,
  rpc,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import {
  logged,
  logLines,
  loseSessions,
  onBothStores,
  onOneStore,
  placed,
  received,
  sayLost,
  twoEdges,
  untilServed,
} from '../lib/recovery.js';
import { endsStored, stored } from '../lib/stored.js';

const call = (session, options) => session.post(toolCall('whoami', {}, 'call-7'), options);

const onInitialize = (handler) => (exchange) =>
  exchange.rpc === 'initialize' ? handler(exchange) : exchange.normal();

const stray = { 'Mcp-Session-Id': 'stray' };

const refusals = {
  'a 403': [(exchange) => exchange.reply(403, 'no', stray), 'refused the initialize'],
  'a JSON-RPC error': [
    (exchange) => {
      const error = { code: -32602, message: 'no' };
      exchange.reply(200, { jsonrpc: '2.0', id: exchange.message.id, error }, stray);
    },
    'refused the initialize',
  ],
  'another protocol version': [
    (exchange) => exchange.result({ protocolVersion: '2025-03-26', capabilities: {} }, stray),
    'negotiated another protocol version',
  ],
};

for (const [name, [refuse, reason]] of Object.entries(refusals)) {
  onBothStores(`${name} for the replay gives 404, and keeps the record`, async (lab, start) => {
    const server = await lab.scripted();
    const edges = await start({ servers: [server] });
    const session = await initialize(edges);

    loseSessions(server, onInitialize(refuse));
    await assertNotFound(await call(session), 'recovery_refused');
    await logged(edges, new RegExp(`mcp recovery failed: the server ${reason}`));
    await waitFor(() => server.deletes().some((request) => request.session === 'stray'));

    loseSessions(server);
    assert.equal((await untilServed(session)).server, server.name);
  });
}

onBothStores('a 401 for the replay is relayed, and a new token works', async (lab, start) => {
  const servers = await times(2, () => lab.typescript({ tokens: ['old'] }));
  const edges = await start({ servers, location: 'mcp_owner alice;' });
  const { session, home, others } = await placed(edges, servers, { token: 'old' });

  await others[0].control('configure', { tokens: ['new'] });
  await home.kill();
  for (const answer of await times(4, () => call(session))) {
    assert.equal(answer.status, 401);
    assert.equal(answer.headers['www-authenticate'], 'Bearer error="invalid_token"');
    assert.equal(answer.headers['content-type'], 'application/json');
    assert.equal(answer.message.error.message, 'Unauthorized');
  }
  assert.equal((await session.whoami({ token: 'new' })).server, others[0].name);
});

onBothStores('after a failed recovery, the session waits a second', async (lab, start) => {
  const server = await lab.scripted();
  const session = await initialize(await start({ servers: [server] }));

  loseSessions(server, (exchange) => exchange.reply(500));
  await waitFor(async () => {
    for (const answer of await times(4, () => call(session))) {
      await assertFailedCall(answer, 'call-7', 'recovery_failed');
    }
    return received(server, 'initialize').length >= 4;
  }, 'three attempts');

  const [, ...attempts] = received(server, 'initialize').map(({ time }) => time);
  attempts.slice(1).forEach((time, i) => assert.ok(time - attempts[i] >= 950, `${attempts}`));
});

onBothStores('a request gets one recovery', async (lab, start) => {
  const server = await lab.scripted();
  const session = await initialize(await start({ servers: [server] }));

  server.handler = (exchange) =>
    exchange.rpc === 'tools/call' ? sayLost(exchange) : exchange.normal();
  await assertFailedCall(await call(session), 'call-7', 'recovery_failed');
  assert.equal(received(server, 'initialize').length, 2);
  assert.equal(received(server, 'tools/call').length, 2);
});

onBothStores('a handshake that breaks halfway leaves nothing behind', async (lab, start) => {
  const server = await lab.scripted();
  const session = await initialize(await start({ servers: [server] }));

  loseSessions(server, (exchange) => {
    if (exchange.rpc === 'initialize') return exchange.open('half');
    return exchange.method === 'DELETE' ? exchange.normal() : exchange.drop();
  });
  await assertFailedCall(await call(session), 'call-7', 'recovery_failed');
  await waitFor(() => server.deletes().some((request) => request.session === 'half'));
});

onOneStore('a subscription that is now refused is left out', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server] });
  const session = await initialize(edges);
  const uris = ['forbidden', 'unknown', 'fine'];
  for (const uri of uris) await session.post(rpc('resources/subscribe', { uri }));
  await stored(lab, ...uris);

  loseSessions(server, (exchange) => {
    const { id, params } = exchange.message;
    if (params?.uri === 'forbidden') return exchange.reply(403);
    if (params?.uri !== 'unknown') return exchange.normal();
    return exchange.reply(200, { jsonrpc: '2.0', id, error: { code: -32002, message: 'no' } });
  });
  await session.whoami();
  assert.equal(received(server, 'resources/subscribe').length, 2 * uris.length);
  assert.equal(logLines(edges, 'refused a log level or a subscription').length, 2);
});

onBothStores('calls fail cleanly only while no server is up', async (lab, start) => {
  const server = await lab.scripted();
  const { session, backendId } = await placed(await start({ servers: [server] }), [server]);

  await server.kill();
  await assertFailedCall(await call(session), 'call-7', 'recovery_failed');
  loseSessions(server);
  await server.start();
  assert.notEqual((await session.whoami()).session, backendId);
});

onBothStores('a DELETE during the handshake is final', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server] });
  const session = await initialize(edges);

  loseSessions(
    server,
    onInitialize(() => {}),
  );
  const waiting = call(session, { via: edges[0] });
  const replay = await waitFor(() => received(server, 'initialize')[1]);
  assert.equal((await session.delete({ via: edges.at(-1) })).status, 200);
  await endsStored(lab);

  replay.open('late');
  await assertNotFound(await waiting, 'session_deleted');
  await waitFor(() => server.deletes().some((request) => request.session === 'late'));
});

onBothStores('a worker that dies in a handshake does not block it', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server], workers: 1 });
  const session = await initialize(edges);

  loseSessions(server, () => {});
  const cut = assert.rejects(call(session, { via: edges[0] }));
  await waitFor(() => received(server, 'initialize')[1]);
  await edges[0].killWorker();
  await cut;

  loseSessions(server);
  assert.equal((await session.whoami({ via: edges.at(-1) })).server, server.name);
});

const padded = (length, mark = '') => ({ params: { _meta: { pad: mark.padEnd(length, 'x') } } });

onBothStores('an initialize past 256 KiB routes, but is not recovered', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server] });
  const within = await placed(edges, [server], padded(255 * 1024));
  const beyond = await placed(edges, [server], padded(256 * 1024));
  await logged(edges, 'its initialize body is larger than 256 KiB');

  loseSessions(server);
  assert.notEqual((await within.session.whoami()).session, within.backendId);
  await assertNotFound(await call(beyond.session), 'not_recoverable');
});

onBothStores("one client's initialize bodies take 1/16 of the zone", async (lab, start) => {
  const server = await lab.scripted();
  const [edge] = await start({
    servers: [server],
    affinity: 'size=4m',
    location: 'mcp_owner $http_x_user;',
  });
  const open = (user, mark) =>
    initialize(edge, { ...padded(100_000, mark), headers: { 'x-user': user } });
  const greedy = await times(3, (i) => open('greedy', `${i}`), 1);
  const modest = await open('modest', 'own');
  assert.equal(logLines([edge], 'past a sixteenth of the zone').length, 1);

  loseSessions(server);
  for (const session of [greedy[0], greedy[1], modest]) await session.whoami();
  await assertNotFound(await call(greedy[2]), 'not_recoverable');
});

test('while Redis is down nothing is recovered, and calls fail cleanly', async (lab) => {
  const [server, redis] = await Promise.all([lab.scripted(), lab.redis()]);
  const edges = await twoEdges(lab, { servers: [server], redis });
  const { session, backendId } = await placed(edges, [server]);

  await redis.kill();
  loseSessions(server);
  for (const via of edges) {
    await assertFailedCall(await call(session, { via }), 'call-7', 'store_unavailable');
  }
  assert.equal(received(server, 'initialize').length, 1);

  await redis.start();
  assert.notEqual((await untilServed(session)).session, backendId);
});
