// Servers of different generations in one upstream.
import { api, serverStatus, stores, withAdmin } from '../lib/admin.js';
import { PROBING, sessionless } from '../lib/generations.js';
import {
  assert,
  assertFailedCall,
  connect,
  initialize,
  open,
  request,
  rpc,
  shared,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { testOn } from '../lib/stores.js';
import { freePort } from '../lib/util.js';

const NEW = '2026-07-28';
const OLD = '2025-11-25';

const real = shared(async (lab) => {
  const [python, typescript, stateless, both, newOnly] = await Promise.all([
    lab.python(),
    lab.typescript(),
    lab.typescript({ stateless: true }),
    lab.typescript({ sdk: 2 }),
    lab.typescript({ sdk: 2, handler: { legacy: 'reject' } }),
  ]);
  return { python, typescript, stateless, both, newOnly };
});

const start = (lab, servers, options) => lab.edge(withAdmin({ servers, workers: 1, ...options }));

const call = (args = {}, options) =>
  sessionless('tools/call', { name: 'whoami', arguments: args }, options);
const listen = () =>
  sessionless('subscriptions/listen', { notifications: { toolsListChanged: true } });

/** The servers of so many calls, one after the other. */
const places = (edge, count, options) =>
  times(count, async () => (await request(edge, call({}, options))).value.server, 1);

const refusal = (code, message, id = null) => ({ jsonrpc: '2.0', id, error: { code, message } });
const refuse = (exchange) =>
  exchange.reply(400, refusal(-32000, 'Bad Request: Server not initialized'));
const serve = (exchange) => exchange.normal();

const known = async (edge, server) => (await serverStatus(edge, server)).revisions;
const marks = async (edge, server) => (await known(edge, server)).filter(({ served }) => !served);
const asked = (servers) => servers.reduce((sum, { requests }) => sum + requests.length, 0);

/** A marked server, and one that serves. */
async function marked(lab, options) {
  const [old, young] = [await lab.scripted(refuse), await lab.scripted()];
  const edge = await start(lab, [old, young], options);
  assert.deepEqual(await places(edge, 4), Array(4).fill(young.name));
  assert.equal(old.requests.length, 1);
  return { old, young, edge };
}

test('calls find the one server of their revision, and the status says so', async (lab) => {
  const { python, typescript, stateless, both } = await real();
  const edge = await start(lab, [python, typescript, stateless, both]);

  const large = await request(edge, call({ tag: 'once', padding: 'x'.repeat(200_000) }));
  assert.equal(large.value.server, both.name);
  assert.equal(large.headers['mcp-session-id'], undefined);
  assert.equal((await large.logged()).mcp_outcome, 'passed');
  assert.equal(both.ledger.calls({ tag: 'once' }).length, 1);

  assert.deepEqual(await places(edge, 8), Array(8).fill(both.name));
  for (const server of [python, typescript, stateless, both]) {
    assert.deepEqual(await known(edge, server), [
      { revision: NEW, request: 'sessionless', served: server === both },
    ]);
  }
  assert.equal(python.ledger.requests({ method: 'POST' }).length, 1);

  // Python opens a session for a request that it refuses
  await waitFor(() => python.ledger.deletes().length === 1, 'a DELETE');

  const homes = await times(8, async () => (await initialize(edge)).id !== undefined, 1);
  assert.ok(homes.includes(true), 'a marked server still opens sessions');
});

test('a probing client and its listen stay with the new revision', async (lab) => {
  const { python, typescript, both } = await real();
  const edge = await start(lab, [python, typescript, both]);

  const stream = await open(edge, listen());
  await stream.waitForMessage(({ method }) => method.endsWith('/acknowledged'));
  stream.close();
  assert.equal((await marks(edge, python)).length, 1);

  const fresh = await start(lab, [python, typescript, both]);
  const client = await connect(fresh, { sdk: 2, clientOptions: PROBING });
  for (let i = 0; i < 3; i++) assert.equal((await client.call('whoami')).server, both.name);
});

test('an older call with no session finds a server that needs none', async (lab) => {
  const { python, typescript, both } = await real();
  for (const headers of [{ 'mcp-protocol-version': OLD }, {}]) {
    const edge = await start(lab, [python, typescript, both]);
    assert.equal((await request(edge, { body: toolCall(), headers })).value.server, both.name);
  }
});

test('an initialize finds a server that takes it', async (lab) => {
  const { newOnly, typescript } = await real();
  const edge = await start(lab, [newOnly, typescript], {
    upstream: 'mcp_max_sessions per_server=4;',
  });

  for (let i = 0; i < 4; i++) {
    assert.equal((await (await initialize(edge)).whoami()).server, typescript.name);
  }
  assert.equal(newOnly.ledger.requests({ method: 'POST' }).length, 1);
  assert.deepEqual(await known(edge, newOnly), [
    { revision: OLD, request: 'initialize', served: false },
  ]);
  assert.deepEqual(await places(edge, 2), [newOnly.name, newOnly.name]);
});

testOn(stores)('a session leaves a server that no longer has sessions', async (lab, begin) => {
  const { newOnly, typescript } = await real();
  const home = await lab.scripted();
  const older = await lab.scripted((exchange) =>
    exchange.result({ protocolVersion: '2025-03-26', capabilities: {} }),
  );
  const options = { servers: [home], upstream: 'mcp_recover on;', workers: 1 };
  const edges = await begin(options);
  const session = await initialize(edges[0]);

  home.handler = async (exchange) => {
    const { body, headers, method } = exchange;
    const answer = await request(newOnly, { body, method, headers: { ...headers } });
    exchange.reply(answer.status, answer.text, { 'Content-Type': 'application/json' });
  };
  const servers = [home, older, `${typescript.address} backup`];
  await Promise.all(edges.map((edge) => edge.reload({ servers })));

  assert.equal((await session.whoami()).server, typescript.name);
  assert.deepEqual(await marks(edges[0], older), []);
});

test('where no server serves it, the client gets the refusal as it was', async (lab) => {
  const text = ' {"error" : {"message":"Bad Request: Missing session ID","code":-32600}}\n';
  const servers = await times(2, () =>
    lab.scripted((exchange) => exchange.reply(400, text, { 'X-Own': 'yes' })),
  );
  const dead = `127.0.0.1:${await freePort()} backup`;

  for (const location of ['', 'proxy_next_upstream off;']) {
    const edge = await start(lab, [...servers, dead], { location, upstream: 'mcp_queue 10;' });
    for (const sent of [sessionless('server/discover'), call(), listen()]) {
      const { status, headers, text: got } = await request(edge, sent);
      assert.deepEqual([status, headers['x-own'], got], [400, 'yes', text]);
    }
    for (const server of servers) assert.deepEqual(await known(edge, server), []);
  }
});

test('a probing client falls back among old servers', async (lab) => {
  const { python, typescript } = await real();
  const edge = await start(lab, [python, typescript]);
  const client = await connect(edge, { sdk: 2, clientOptions: PROBING });
  assert.ok((await client.call('whoami')).session);
});

test('with many servers a request makes a few tries', async (lab) => {
  const servers = await times(20, () => lab.scripted(refuse));
  const edge = await start(lab, servers);
  const tries = async () => {
    const before = asked(servers);
    const { status } = await request(edge, call());
    return [status, asked(servers) - before];
  };

  assert.deepEqual(await tries(), [400, 8]);
  await times(2, tries, 1);
  assert.deepEqual(await tries(), [400, 3]);

  servers[19].handler = serve;
  await waitFor(async () => (await tries())[0] === 200, 'a call to come upon the new server');
  for (let i = 0; i < 20; i++) {
    const [status, count] = await tries();
    assert.ok(status === 200 && count <= 2, `${status} after ${count} tries`);
  }
});

test('the refusals of the SDKs are sent on, and what a tool may have said is not', async (lab) => {
  const unsupported = (requested) => ({
    ...refusal(-32022, 'no', 1),
    error: { code: -32022, message: 'no', data: { requested } },
  });
  const java = { jsonRpcError: { message: 'Session ID missing' }, stackTrace: 'x'.repeat(20_000) };
  const cases = [
    [true, 400, unsupported(NEW)],
    [true, 400, refusal(-32000, 'Bad Request: No valid session ID provided')],
    [true, 400, refusal(-32600, 'Bad Request: Unsupported protocol version', 'server-error')],
    [true, 400, java],
    [true, 400, 'Bad Request: Session ID is required'],
    [true, 404, 'Invalid session ID\n'],
    [true, 422, 'Unexpected message, expect initialize request'],
    [false, 400, unsupported('2030-01-01')],
    [false, 400, refusal(-32600, 'Missing session ID', 1)],
    [false, 400, refusal(-32602, 'Unknown tool: Missing session ID')],
    [false, 400, refusal(-32020, 'Header mismatch', 1)],
    [false, 404, refusal(-32601, 'Method not found', 1)],
    [false, 200, unsupported(NEW)],
    [false, 500, refusal(-32000, 'Unsupported protocol version')],
  ];
  const servers = await times(2, () => lab.scripted());
  const edge = await start(lab, servers);

  for (const [again, status, body] of cases) {
    const before = asked(servers);
    for (const server of servers) server.handler = (exchange) => exchange.reply(status, body);
    const answer = await request(edge, call());
    assert.equal(answer.text, typeof body === 'string' ? body : JSON.stringify(body));
    assert.equal(asked(servers) - before, again ? 2 : 1, answer.text.slice(0, 100));
  }
});

test('a bad request marks no server, even if another serves it', async (lab) => {
  const [strict, lenient] = [await lab.scripted(refuse), await lab.scripted()];
  const edge = await start(lab, [strict, `${lenient.address} backup`]);
  const headers = { 'mcp-protocol-version': NEW };

  for (const sent of [
    { body: toolCall(), headers },
    call({}, { headers: { 'mcp-protocol-version': OLD } }),
    call({}, { headers: { 'mcp-name': 'another' } }),
    call({}, { headers: { 'mcp-protocol-version': [NEW, OLD] } }),
    { body: rpc('initialize', { protocolVersion: OLD }), headers },
  ]) {
    assert.equal((await request(edge, sent)).status, 200);
    assert.deepEqual(await known(edge, strict), []);
  }
});

test('a mark is forgotten after a drain, a failure and a lost session', async (lab) => {
  const { old, edge } = await marked(lab);
  const markAgain = async () => {
    assert.deepEqual(await known(edge, old), []);
    old.handler = refuse;
    await places(edge, 4);
    assert.equal((await marks(edge, old)).length, 1);
  };
  const sessionOnOld = async () => {
    old.handler = serve;
    const sessions = await times(2, () => initialize(edge), 1);
    return (await sessions[0].whoami()).server === old.name ? sessions[0] : sessions[1];
  };

  await api(edge, 'drain', { server: old.address });
  await api(edge, 'undrain', { server: old.address });
  await markAgain();

  const session = await sessionOnOld();
  await old.kill();
  await session.post(toolCall());
  await old.start();
  await edge.reload({ servers: edge.options.servers }); // nginx forgets the failure
  await markAgain();

  old.handler = (exchange) => exchange.reply(404, refusal(-32001, 'Session not found'));
  assert.equal((await session.post(toolCall())).status, 404);
  assert.deepEqual(await known(edge, old), []);
});

test('a marked server is asked once no other is left', async (lab) => {
  const { old, young, edge } = await marked(lab);
  old.handler = serve;
  await young.kill();
  assert.deepEqual(await places(edge, 2), [old.name, old.name]);
  assert.deepEqual(await marks(edge, old), []);
});

test('a call gets no refusal while the server of its revision is only busy', async (lab) => {
  const [old, young] = [await lab.scripted(refuse), await lab.scripted()];
  const edge = await start(lab, [old, `${young.address} max_conns=1`]);
  await places(edge, 1);

  young.handler = () => {};
  const held = request(edge, call());
  await waitFor(() => young.requests.length === 2, 'the call to arrive');
  const sent = call();
  await assertFailedCall(await request(edge, sent), sent.body.id, 'server_busy');
  young.requests[1].normal();
  assert.equal((await held).status, 200);
});

test('a probe does not wait again for a server that hangs', async (lab) => {
  const [old, hung] = [await lab.scripted(refuse), await lab.scripted(() => {})];
  const edge = await start(lab, [old, `${hung.address} backup`]);
  const probe = () => request(edge, sessionless('server/discover'));

  const first = probe();
  await waitFor(() => hung.requests.length, 'the probe to arrive');
  hung.requests[0].drop();
  await first;

  assert.equal((await probe()).status, 400);
  assert.equal(hung.requests.length, 1);
});

test('a key moves to the server that has served it, and not before', async (lab) => {
  const servers = await times(3, () => lab.scripted());
  const edge = await start(lab, servers, { location: 'mcp_key $http_x_key;' });
  const keyed = { headers: { 'x-key': 'a' } };
  const [first] = await places(edge, 1, keyed);

  for (const server of servers) server.handler = refuse;
  assert.equal((await request(edge, call({}, keyed))).status, 400);
  for (const server of servers) server.handler = serve;
  assert.deepEqual(await places(edge, 3, keyed), Array(3).fill(first));

  const home = servers.find(({ name }) => name === first);
  home.handler = refuse;
  const before = home.requests.length;
  assert.equal(new Set(await places(edge, 6, keyed)).size, 1);
  assert.equal(home.requests.length, before + 1);
});

test('an open listen outlasts a restart of the only server of its revision', async (lab) => {
  const acknowledge = (exchange) => {
    exchange.stream();
    const method = 'notifications/subscriptions/acknowledged';
    exchange.event({ jsonrpc: '2.0', method, params: { notifications: {} } });
  };
  const [old, young] = [await lab.scripted(refuse), await lab.scripted(acknowledge)];
  const stream = await open(await start(lab, [young, old]), listen());
  await stream.waitForMessage(({ method }) => method.endsWith('/acknowledged'));

  await young.kill();
  await waitFor(() => old.requests.length > 2, 'the listen to be tried again');
  await young.start();
  await waitFor(() => young.requests.length === 2, 'the listen to come back');
  young.requests[1].event({ jsonrpc: '2.0', method: 'notifications/back' });
  await stream.waitForMessage(({ method }) => method === 'notifications/back');
  stream.close();
});
