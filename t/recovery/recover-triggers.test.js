// What starts a recovery, and what must not.
import { once } from 'node:events';
import net from 'node:net';
import {
  assert,
  assertFailedCall,
  assertNotFound,
  assertOutcome,
  initialize,
  range,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { Process } from '../lib/process.js';
import {
  loseSessions,
  onBothStores,
  onOneStore,
  placed,
  received,
  sayLost,
} from '../lib/recovery.js';
import { Service } from '../lib/service.js';
import { endsStored } from '../lib/stored.js';

for (const kind of ['typescript', 'python']) {
  onBothStores(`the call after a restart of a ${kind} server succeeds`, async (lab, start) => {
    const server = await lab[kind]();
    const edges = await start({ servers: [server] });
    const { session, backendId } = await placed(edges, [server]);

    await server.restart();
    const answer = await session.call('whoami', { tag: 'first' });
    await assertOutcome(answer, 'recovered');
    assert.notEqual(answer.value.session, backendId);
    assert.equal(answer.sessionId ?? session.id, session.id);

    for (const later of await times(4, () => session.whoami(), 1)) {
      assert.equal(later.session, answer.value.session);
    }
    assert.equal(server.ledger.calls({ tag: 'first' }).length, 1);
    assert.deepEqual(server.ledger.live(), [answer.value.session]);
  });
}

onBothStores('a session leaves a server that refuses connections', async (lab, start) => {
  const servers = await times(3, () => lab.scripted());
  const edges = await start({ servers, location: 'proxy_next_upstream off;' });
  const { session, home, others } = await placed(edges, servers);

  await Promise.all([home.kill(), others[0].kill()]);
  assert.equal((await session.whoami()).server, others[1].name);
  loseSessions(home);
  await home.start();
  for (const via of edges) assert.equal((await session.whoami({ via })).server, others[1].name);
});

/** Once it is frozen and its short backlog is full, a connect to it gets no answer. */
class Deaf extends Service {
  spawn() {
    const script = `net.createServer().listen(${this.port}, '127.0.0.1', 1)`;
    return new Process(process.execPath, ['-e', script], { log: this.log });
  }
}

onOneStore('a session leaves a server that lets a connect time out', async (lab, start) => {
  const servers = await times(2, () => lab.scripted());
  const edges = await start({ servers, keepalive: 0, location: 'proxy_connect_timeout 500ms;' });
  const { session, home, others } = await placed(edges, servers);

  await home.kill();
  (await lab.start(Deaf, 'deaf', { port: home.port })).freeze();
  const fillers = range(4).map(() => net.connect(home.port, '127.0.0.1').on('error', () => {}));
  lab.closeFirst(() => fillers.forEach((socket) => socket.destroy()));
  await once(fillers[0], 'connect');

  assert.equal((await session.whoami({ via: edges[0] })).server, others[0].name);
  await edges[0].waitForLog(/timed out .* while connecting to upstream/);
});

onOneStore('each way of saying that a session is lost is a trigger', async (lab, start) => {
  const error = (message) => ({ jsonrpc: '2.0', id: null, error: { code: -32000, message } });
  const wordings = [
    [400, error('Bad Request: No valid session ID provided')],
    [400, error('Bad Request: Server not initialized')],
    [404, error('Not Found: Session has been terminated')],
    [404, 'session not found\n'],
    [401, 'Unauthorized: Session not found'],
    [400, 'Conversation expired'],
  ];
  const server = await lab.scripted();
  const edges = await start({ servers: [server], upstream: 'mcp_lost_session "tion expired";' });
  const { session, backendId } = await placed(edges, [server]);
  const ids = new Set([backendId]);

  for (const [status, body] of wordings) {
    loseSessions(server, undefined, (exchange) => exchange.reply(status, body));
    ids.add((await session.whoami()).session);
  }
  assert.equal(ids.size, wordings.length + 1);
});

onOneStore('any other 400 or 404 passes through, and nothing is replayed', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server] });
  const { session, backendId } = await placed(edges, [server]);
  const answers = [
    [404, '<html>\r\n<h1>404 Not Found</h1>\r\n</html>\r\n'],
    [404, '{"jsonrpc":"2.0", "id":1, "error":{"code":-32601,"message":"Method not found"}}'],
    [400, 'Bad Request: Unsupported protocol version'],
    [503, 'Session not found'],
  ];

  for (const [status, body] of answers) {
    server.handler = (exchange) => exchange.reply(status, body);
    const answer = await session.call();
    assert.deepEqual([answer.status, answer.text], [status, body]);
  }
  server.handler = (exchange) => exchange.normal();
  assert.equal((await session.whoami()).session, backendId);
  assert.equal(received(server, 'initialize').length, 1);
});

onOneStore('a call that may have run is not sent again', async (lab, start) => {
  const servers = await times(2, () => lab.scripted());
  const edges = await start({
    servers,
    location: 'proxy_read_timeout 1s; proxy_next_upstream error timeout non_idempotent;',
  });
  const { session, backendId, home, others } = await placed(edges, servers);
  const dropMidStream = (exchange) => {
    exchange.stream();
    exchange.drop();
  };
  const faults = [
    ['server_timeout', () => {}],
    ['server_failed', (exchange) => exchange.drop()],
    ['server_failed', dropMidStream],
  ];

  for (const [outcome, fault] of faults) {
    const before = home.requests.length;
    home.handler = fault;
    await assertFailedCall(await session.post(toolCall('whoami', {}, 7)), 7, outcome);
    const cancels = outcome === 'server_timeout' ? ['notifications/cancelled'] : [];
    await waitFor(() => home.requests.length > before + cancels.length);
    assert.deepEqual(
      home.requests.slice(before).map(({ message }) => message.method),
      ['tools/call', ...cancels],
    );
  }
  home.handler = (exchange) => exchange.normal();
  assert.equal((await session.whoami()).session, backendId);
  assert.deepEqual(others[0].requests, []);
});

onOneStore('a busy server keeps its session', async (lab, start) => {
  const servers = await times(2, () => lab.scripted());
  const edges = await start({
    servers: servers.map(({ address }) => `${address} max_conns=1`),
    balancer: 'zone workers 64k;',
  });
  const { session, home, others } = await placed(edges, servers, { via: edges[0] });

  home.handler = () => {};
  const slow = session.call();
  const held = await waitFor(() => received(home, 'tools/call')[1]);
  await assertFailedCall(await session.post(toolCall('whoami', {}, 7)), 7, 'server_busy');
  held.normal();
  assert.equal((await slow).value.server, home.name);
  assert.deepEqual(others[0].requests, []);
});

onBothStores('with recovery off, a lost session stays lost', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server], upstream: 'mcp_recover off;' });
  const session = await initialize(edges);

  server.handler = sayLost;
  await assertNotFound(await session.call(), 'session_lost');
  assert.equal(received(server, 'initialize').length, 1);
});

onBothStores('a DELETE of a lost session ends it without a replay', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server] });
  const session = await initialize(edges);

  loseSessions(server);
  assert.equal((await session.delete()).status, 200);
  await endsStored(lab);
  await assertNotFound(await session.call(), 'session_deleted');
  assert.equal(received(server, 'initialize').length, 1);
});
