import {
  assert,
  assertNotFound,
  assertOutcome,
  connect,
  initialize,
  initializeRequest,
  request,
  test,
  times,
  toolCall,
} from '../lib/harness.js';
import { loseSessions } from '../lib/recovery.js';

const error = (code, message) => ({ jsonrpc: '2.0', id: null, error: { code, message } });

const WORDINGS = [
  [404, error(-32001, 'Session not found')],
  [400, error(-32000, 'Bad Request: No valid session ID provided')],
  [400, 'Invalid or missing session ID'],
  [400, error(-32000, 'Bad Request: Server not initialized')],
  [404, error(-32600, 'Not Found: Session has been terminated')],
  [400, 'Bad Request: No valid session ID provided'],
  [404, 'session not found\n'],
  [404, 'session is closing\n'],
  [404, 'Invalid session ID\n'],
  [400, 'Invalid session ID\n'],
  [404, 'Session terminated\n'],
  [404, 'Session not found: 5f0c'],
  [404, error(-32600, 'Session not found or has expired.')],
  [404, 'Not Found: Session not found'],
  [401, 'Unauthorized: Session not found'],
  [404, 'Invalid session'],
  [404, error(-32601, 'Session not found')],
  [404, { error: { code: -32601, message: 'Session not found' } }],
  [404, error(-32001, 'We have no record of that session here')],
  [404, { error: 'Session not found' }],
  [400, error(-32000, 'No active session')],
  [400, error(-32000, 'Bad Request: No valid session ID or not an initialize request')],
  [401, error(-32000, 'Unauthorized: No valid session ID provided')],
  [404, { detail: 'Session 5f0c-11 has expired' }],
  [404, { status: 404, error: 'Not Found', message: 'Unknown session' }],
];

const OTHER_ERRORS = [
  [404, '<html><h1>404 Not Found</h1></html>'],
  [404, error(-32601, 'Method not found')],
  [404, { ...error(-32601, 'Session not found'), id: 1 }],
  [404, ''],
  [404, `${'x'.repeat(100_000)} Session not found`],
  [400, error(-32700, 'Parse error')],
  [400, error(-32000, 'Bad Request: Unsupported protocol version')],
  [401, 'Unauthorized'],
  [403, 'Session not found'],
  [401, 'Your session has expired'],
  [400, error(-32000, 'Browser session not found')],
  [404, error(-32001, 'Resource not found')],
  [400, { jsonrpc: '2.0', id: 1, error: { code: -32602, message: 'Invalid session ID' } }],
  [200, error(-32001, 'Session not found')],
];

/** An edge whose backend gives the answer in `fault.reply`, if any, to requests in a session. */
async function faulty(lab, options) {
  const fault = {};
  const server = await lab.scripted((x) =>
    x.session && fault.reply ? x.reply(...fault.reply) : x.normal(),
  );
  const edge = await lab.edge({ servers: [server], ...options });
  const sessionThatGets = async (...reply) => {
    fault.reply = undefined;
    const session = await initialize(edge);
    fault.reply = reply;
    return session;
  };
  return { server, fault, sessionThatGets };
}

for (const [name, start] of Object.entries({
  TypeScript: (lab) => lab.typescript(),
  Python: (lab) => lab.python(),
  'one-transport TypeScript': (lab) => lab.typescript({ daemon: true }),
  PHP: (lab) => lab.php(),
})) {
  test(`a restarted ${name} server gives the one 404`, async (lab) => {
    const server = await start(lab);
    const edge = await lab.edge({ servers: [server], pass: server.pass, keepalive: 0 });
    const session = await initialize(edge);
    await server.restart();
    await assertNotFound(await session.call(), 'session_lost');

    const requests = server.ledger.requests().length;
    await assertNotFound(await session.call(), 'session_lost');
    assert.equal(server.ledger.requests().length, requests);
    await (await initialize(edge)).whoami();
  });
}

test('every known wording gives the one 404, to POST, GET and DELETE', async (lab) => {
  const { sessionThatGets } = await faulty(lab);
  const sends = [(s) => s.call(), async (s) => (await s.listen()).done, (s) => s.delete()];
  for (const [status, body] of WORDINGS) {
    for (const send of sends) {
      const headers = { 'Mcp-Session-Id': 'fresh', 'WWW-Authenticate': 'Bearer' };
      const answer = await send(await sessionThatGets(status, body, headers));
      assert.equal(answer.reason, 'session_lost', `${send}: ${status} ${JSON.stringify(body)}`);
      await assertNotFound(answer, 'session_lost');
      assert.equal(answer.sessionId, undefined);
      assert.match(answer.headers['content-type'], /^application\/json/);
    }
  }
});

test('an empty 404 means a lost session to DELETE', async (lab) => {
  const { sessionThatGets } = await faulty(lab);
  await assertNotFound(await (await sessionThatGets(404)).delete(), 'session_lost');
});

test('a wording that arrives in chunks of one byte is recognised', async (lab) => {
  const { server, sessionThatGets } = await faulty(lab);
  const session = await sessionThatGets();
  server.handler = async ({ res }) => {
    res.writeHead(400);
    for (const byte of 'Invalid or missing session ID')
      await new Promise((r) => res.write(byte, r));
    res.end();
  };
  await assertNotFound(await session.call(), 'session_lost');
});

test('the backend is asked not to compress, so that its wording can be read', async (lab) => {
  const { server, sessionThatGets } = await faulty(lab);
  const session = await sessionThatGets(404, 'Session not found');
  await session.call('whoami', {}, { headers: { 'accept-encoding': 'gzip, br' } });
  assert.equal(server.requests.at(-1).headers['accept-encoding'], 'identity');
});

test('other errors pass byte for byte, and keep the session', async (lab) => {
  const { fault, sessionThatGets } = await faulty(lab);
  for (const [status, body] of OTHER_ERRORS) {
    const session = await sessionThatGets(status, body, { 'X-From': 'backend' });
    const answer = await session.call();
    assert.deepEqual(
      [answer.status, answer.text, answer.headers['x-from']],
      [status, typeof body === 'string' ? body : JSON.stringify(body), 'backend'],
    );
    await assertOutcome(answer, status === 404 ? 'backend_404' : 'routed');
    fault.reply = undefined;
    await session.whoami();
  }
});

test('mcp_lost_session adds to the built-in wordings', async (lab) => {
  const upstream = 'mcp_lost_session "Sitzung \\d+ unbekannt"; mcp_lost_session ^gone$;';
  const { sessionThatGets } = await faulty(lab, { upstream });
  for (const body of [error(1, 'Sitzung 12 unbekannt'), 'gone', 'Session not found']) {
    await assertNotFound(await (await sessionThatGets(400, body)).call(), 'session_lost');
  }
  assert.equal((await (await sessionThatGets(400, 'Sitzung x unbekannt')).call()).status, 400);
});

const BY_STATUS =
  'mcp_lost_session status=200 "no such conversation"; mcp_lost_session status=503 ^gone;';
const inEvents = (exchange, message) => (
  exchange.stream(),
  exchange.event(message),
  exchange.res.end()
);

for (const [form, lost] of Object.entries({
  '200 in JSON': (x) => x.reply(200, error(1, 'No such conversation'), { 'Mcp-Session-Id': 'raw' }),
  '200 in an event': (x) => inEvents(x, error(1, 'No such conversation')),
  503: (x) => x.reply(503, 'Gone for good'),
})) {
  test(`mcp_lost_session status= recovers from a ${form}`, async (lab) => {
    const server = await lab.scripted();
    const session = await initialize(
      await lab.edge({ servers: [server], http: `mcp_recover on; ${BY_STATUS}` }),
    );
    const before = await session.whoami();
    loseSessions(server, undefined, lost);
    const answer = await session.call();
    assert.ok(![before.session, 'raw'].includes(answer.value.session));
    await assertOutcome(answer, 'recovered');
  });
}

test('mcp_lost_session status= takes no result, notification or other status', async (lab) => {
  const server = await lab.scripted();
  const session = await initialize(await lab.edge({ servers: [server], http: BY_STATUS }));
  const text = 'No such conversation';
  const result = { jsonrpc: '2.0', id: 1, error: null, result: { isError: true, text } };
  for (const handler of [
    (x) => x.reply(200, result),
    (x) => inEvents(x, result),
    (x) => (
      x.stream(),
      x.event({ params: { text }, method: 'm' }),
      x.event(error(1, text)),
      x.res.end()
    ),
    (x) => x.reply(400, text),
    (x) => x.reply(503, text),
  ]) {
    server.handler = handler;
    const answer = await session.call();
    assert.match(answer.text, /No such conversation/);
    await assertOutcome(answer, 'routed');
  }
});

test('with status=200, a slow call still gets its header and its result', async (lab) => {
  const server = await lab.scripted();
  const session = await initialize(await lab.edge({ servers: [server], http: BY_STATUS }));
  server.handler = (exchange) => exchange.stream();
  const answer = await session.open({ body: toolCall() });
  server.requests.at(-1).event({ jsonrpc: '2.0', id: 1, result: {} });
  await answer.waitForMessage(({ result }) => result);
});

test('nginx -t says what mcp_lost_session and mcp_foreign_ids take', async (lab) => {
  for (const [upstream, message] of [
    ['mcp_lost_session status=99 x;', /"status=" from 200 to 599/],
    ['mcp_lost_session status=503;', /and then one expression/],
    ['mcp_lost_session no session;', /in quotes/],
    ['mcp_foreign_ids drop;', /invalid value "drop"/],
  ]) {
    const { ok, output } = await lab.checkConfig({ servers: ['127.0.0.1:1'], upstream });
    assert.equal(ok, false);
    assert.match(output, message);
  }
});

test('error_page and proxy_intercept_errors do not hide a lost session', async (lab) => {
  const { sessionThatGets } = await faulty(lab, {
    server: 'location /oops { return 200 "oops"; }',
    location: 'proxy_intercept_errors on; error_page 400 404 = /oops;',
  });
  for (const status of [400, 404]) {
    const session = await sessionThatGets(status, 'Invalid session ID');
    await assertNotFound(await session.call(), 'session_lost');
  }
});

test("a proxy's 404 in between is logged as such; nothing ends or is replayed", async (lab) => {
  const server = await lab.typescript();
  const between = await lab.edge({ plain: true, servers: [server] });
  const edge = await lab.edge({ servers: [between], keepalive: 0, http: 'mcp_recover on;' });
  const client = await connect(edge);
  const home = await client.call();

  await between.reload({ location: 'if ($request_method = POST) { return 404; }' });
  await times(2, () => assert.rejects(client.call(), /404 Not Found/));
  const entry = await edge.logged({ status: 404 });
  assert.deepEqual(
    [entry.mcp_outcome, entry.upstream_status, entry.mcp_server],
    ['backend_404', '404', between.address],
  );
  assert.equal((await request(edge, { body: initializeRequest() })).status, 404);

  await between.reload({ location: '' });
  assert.deepEqual(await client.call(), home);
  assert.equal(between.accessLog({ status: 404 }).length, 3);
  assert.deepEqual(server.ledger.live(), [home.session]);
});
