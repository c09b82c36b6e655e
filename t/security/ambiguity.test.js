// Requests that the module and a server could read differently.
import { gzipSync } from 'node:zlib';
import { legacySession, pythonServer } from '../lib/generations.js';
import {
  assert,
  assertNotFound,
  assertOutcome,
  assertRefusal,
  initialize,
  initializeRequest,
  notification,
  request,
  rpc,
  test,
  times,
  toolCall,
} from '../lib/harness.js';

test('mcp_inspect refuses a body that a server could decode to another name', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({
    servers: [server],
    location: 'mcp_inspect on; if ($mcp_name = forbidden) { return 403; }',
  });
  const call = (name) => JSON.stringify(toolCall(name));
  const typed = (type) => ({ body: call('+AGY-orbidden'), headers: { 'content-type': type } });

  for (const options of [
    typed('application/json; charset=utf-7'),
    typed('application/json;CHARSET="UTF-16LE"'),
    typed('application/json; charset=utf-8; charset=utf-7'),
    typed(['application/json', 'application/json; charset=utf-7']),
    typed('application/x-www-form-urlencoded'),
    { body: call('allowed'), headers: { 'content-encoding': 'br' } },
    { body: gzipSync(call('forbidden')), headers: { 'content-encoding': 'gzip' } },
    { body: call('allowed').replace('"arguments"', '"Name":"forbidden","arguments"') },
    { body: call('allowed').replace(/}$/, ',"paramſ":{"name":"forbidden"}}') },
    { body: rpc('tools/call', { name: ['forbidden'] }) },
    { body: rpc('tools/call', ['forbidden']) },
    { body: call('forbidden\0') },
    { body: call('forbidden'), method: 'PUT' },
  ]) {
    await assertRefusal(await request(edge, options), 400, 'unclassifiable');
  }
  assert.deepEqual(server.requests, []);

  for (const type of [
    'Application/JSON ; charset="UTF-8"',
    'application/json; charset=ISO-8859-1',
    undefined,
  ]) {
    assert.equal((await request(edge, typed(type))).status, 200, type);
  }
});

test('a mirrored header counts in any spelling', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({
    servers: [server],
    http: 'underscores_in_headers on;',
    location: 'mcp_inspect on;',
  });

  const answer = await request(edge, { body: toolCall('allowed'), headers: { Mcp_Name: 'other' } });
  await assertRefusal(answer, 400, 'header_mismatch');
});

for (const [name, http] of [
  ['Mcp_Session_Id', 'underscores_in_headers on;'],
  ['mcp-session_id', 'underscores_in_headers on;'],
  ['Mcp.Session.Id', 'ignore_invalid_headers off;'],
]) {
  test(`${name} does not lead into another PHP session`, async (lab) => {
    const php = await lab.php();
    const edge = await lab.edge({ servers: [php], pass: php.pass, http });
    const [alice, bob] = await times(2, () => initialize(edge));
    const headers = { [name]: (await alice.whoami()).session };

    await assertRefusal(
      await bob.call('whoami', { tag: 'bob' }, { headers }),
      400,
      'duplicate_header',
    );
    await assertNotFound(
      await request(edge, { headers, body: toolCall('whoami', { tag: 'bob' }) }),
      'id_malformed',
    );
    assert.deepEqual(php.ledger.calls({ tag: 'bob' }), []);
  });
}

test("a client cannot set an argument of the server's legacy endpoint", async (lab) => {
  const server = await pythonServer(lab, 'sse');
  const edge = await lab.edge({ servers: [server] });
  const victim = await legacySession(server);
  const [, victimId] = victim.endpoint.split('session_id=');
  const own = await legacySession(edge);

  for (const name of ['session_id', 'session%5Fid', 'a=1&session_id']) {
    const body = rpc('ping');
    await own.post({ path: `${own.endpoint}&${name}=${victimId}`, body });
    await own.stream.waitForMessage(({ id }) => id === body.id);
  }
  assert.deepEqual(victim.stream.messages, []);
});

test('a session id beside a legacy route is refused', async (lab) => {
  const server = await lab.scripted();
  const session = await initialize(await lab.edge({ servers: [server] }));

  const answer = await session.call('whoami', {}, { path: '?mcp_route=other' });
  await assertRefusal(answer, 400, 'duplicate_header');
});

/** Requests that a server could take for a call, or for `method`. */
function posing(method) {
  const call = JSON.stringify(toolCall('pay')).slice(1);
  return [call, call.replace('"method"', '"METHOD"'), `"id":0}{${call}`].map((rest) => ({
    body: `{"method":"${method}",${rest}`,
  }));
}

const STALE = { 'mcp-method': 'tools/call' };

test('a call that poses as a listen is sent once, as a call', async (lab) => {
  const server = await lab.scripted((exchange) => {
    exchange.stream();
    exchange.event(notification('notifications/subscriptions/acknowledged'));
    exchange.res.end();
  });
  const edge = await lab.edge({ servers: [server] });
  const method = 'subscriptions/listen';
  const requests = [...posing(method), { body: rpc(method, {}), headers: STALE }];

  for (const options of requests) {
    await assertOutcome(await request(edge, options), 'server_failed');
  }
  assert.equal(server.requests.length, requests.length);
});

test('a call that poses as an initialize passes, and is never replayed', async (lab) => {
  const server = await lab.scripted((exchange) =>
    exchange.session
      ? exchange.reply(404, 'Session not found')
      : exchange.reply(200, { jsonrpc: '2.0', id: 0, result: {} }, { 'Mcp-Session-Id': 'one' }),
  );
  const edge = await lab.edge({ servers: [server], upstream: 'mcp_recover on;' });

  for (const options of posing('initialize')) {
    const answer = await request(edge, options);
    await assertOutcome(answer, 'created');
    const headers = { 'mcp-session-id': answer.sessionId };
    await assertNotFound(await request(edge, { headers, body: rpc('ping') }), 'not_recoverable');
  }
  assert.equal(server.requests.filter(({ body }) => body.includes('pay')).length, 3);
  await edge.waitForLog(/cannot be recovered: its initialize body could be read as another/, 3);
});

test('an initialize with a stale Mcp-Method passes, and is recovered', async (lab) => {
  const server = await lab.typescript();
  const edge = await lab.edge({ servers: [server], upstream: 'mcp_recover on;', keepalive: 0 });
  const { sessionId } = await request(edge, { body: initializeRequest(), headers: STALE });
  await server.restart();

  const headers = { 'mcp-session-id': sessionId };
  await assertOutcome(await request(edge, { headers, body: toolCall('whoami') }), 'recovered');
  const replayed = server.ledger.requests({ rpc: 'initialize' }).at(-1);
  assert.equal(replayed.headers['mcp-method'], undefined);
});

test('mcp_require_session lets no call in that poses as an initialize', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({ servers: [server], location: 'mcp_require_session on;' });

  for (const options of posing('initialize')) {
    await assertRefusal(await request(edge, options), 400, 'unclassifiable');
  }
  const mirrored = { body: initializeRequest(), headers: STALE };
  await assertRefusal(await request(edge, mirrored), 400, 'header_mismatch');
  assert.deepEqual(server.requests, []);
});

test('a shared daemon gets no message without a session, and no DELETE', async (lab) => {
  const daemon = await lab.python({ daemon: true });
  const edge = await lab.edge({ servers: [daemon], affinity: 'shared' });
  const strays = [
    { body: [initializeRequest()] },
    { body: rpc('ping') },
    { method: 'DELETE' },
    { body: notification('notifications/initialized') },
    { body: JSON.stringify(initializeRequest()).replace('"method"', '"method":"ping","method"') },
  ];

  const sessions = [];
  for (let round = 0; round < 2; round++) {
    for (const options of strays) {
      assert.equal(
        (await assertOutcome(await request(edge, options), 'session_required')).status,
        400,
      );
    }
    sessions.push(await initialize(edge));
  }

  for (const session of sessions) await assertOutcome(await session.call(), 'routed');
  assert.equal(daemon.ledger.requests({ rpc: 'initialize' }).length, 1);
  assert.deepEqual(daemon.ledger.requests({ method: 'DELETE' }), []);
});

test("the id on a shared daemon's other responses is not ended", async (lab) => {
  const daemon = await lab.scripted((exchange) =>
    exchange.url === '/mcp'
      ? exchange.normal()
      : exchange.reply(200, 'ok', { 'Mcp-Session-Id': 'only' }),
  );
  const edge = await lab.edge({ servers: [daemon], affinity: 'shared' });

  const answer = await request(edge, { path: '/mcp/health' });
  assert.deepEqual([answer.status, answer.sessionId], [200, undefined]);
  await edge.stop();
  assert.deepEqual(daemon.deletes(), []);
});
