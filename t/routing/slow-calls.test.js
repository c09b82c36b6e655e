// A call that has no header for mcp_heartbeat gets one of the module's, and its response as events.
import { gzipSync } from 'node:zlib';
import { PROBING, sessionless } from '../lib/generations.js';
import {
  assert,
  assertCleanRun,
  connect,
  initialize,
  initializeRequest,
  notification,
  open,
  proxyPass,
  request,
  rpc,
  test,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { observed, untilQueued } from '../lib/outages.js';
import { loseSessions, received } from '../lib/recovery.js';

const location = 'mcp_heartbeat 20ms;';
const result = (id, value = {}) => ({ jsonrpc: '2.0', id, result: value });

/** An edge and a session, whose server answers no call by itself. */
async function site(lab, options = {}) {
  const server = await lab.scripted((e) => e.rpc === 'tools/call' || e.normal());
  const edge = await lab.edge(observed({ servers: [server], location, ...options }));
  const session = await initialize(edge);

  /** Resolves once the client has a heartbeat and the server has the call. */
  async function slowCall(changes = {}) {
    const before = received(server, 'tools/call').length;
    const answer = await session.open({ body: toolCall('whoami', {}, 7), ...changes });
    await waitFor(() => answer.comments.length);
    return { answer, exchange: await waitFor(() => received(server, 'tools/call')[before]) };
  }

  return { server, edge, session, slowCall };
}

async function ended(answer) {
  assert.equal((await answer.done).state, 'ended');
  assert.equal(answer.messages.length, answer.events.length);
  return answer;
}

test('a tool that is silent for three times a balancer allows completes', async (lab) => {
  const servers = await Promise.all([lab.typescript({ sdk: 2 }), lab.typescript({ json: true })]);
  const args = { ms: 9000 };
  const pass = `${proxyPass()} proxy_read_timeout 3s;`;
  const behindBalancer = async (options) =>
    lab.edge({ plain: true, servers: [await lab.edge(options)], pass });

  const runs = servers.map(async (server, i) => {
    const front = await behindBalancer({ servers: [server], location: 'mcp_heartbeat 200ms;' });
    const control = await connect(await behindBalancer({ servers: [server], plain: true }));
    const probing = await connect(front, { sdk: 2, clientOptions: PROBING });
    const loads = ['typescript', 'typescript2', 'python'].map(async (sdk) => {
      const load = lab.load([front], { sdk, calls: 1, tool: 'sleep', args, terminate: i === 1 });
      assertCleanRun(await load.finish(), 1);
    });
    await Promise.all([
      ...loads,
      probing.call('sleep', args),
      assert.rejects(control.call('sleep', args), /504/),
    ]);
  });
  await Promise.all(runs);
});

for (const http2 of [false, true]) {
  test(`late JSON becomes one event, however it is written (HTTP/2: ${http2})`, async (lab) => {
    const { slowCall } = await site(lab, { server: 'add_header X-Edge yes; gzip on;' });

    for (const size of [1, 300_000, 6_000_000]) {
      const sent = result(7, { lines: Array(size < 9 ? 1 : 1000).fill('x'.repeat(size / 1000)) });
      const { answer, exchange } = await slowCall({
        http2,
        headers: { 'accept-encoding': 'gzip' },
      });
      const text = `\ufeff${JSON.stringify(sent, null, 1).replaceAll('\n', '\r\n')}\n`;
      exchange.reply(200, text, { 'Content-Type': 'Application/JSON; charset=utf-8' });

      assert.deepEqual((await ended(answer)).messages, [sent]);
      const { status, headers } = answer;
      assert.deepEqual(
        [status, headers['content-type'], headers['x-accel-buffering'], headers['x-edge']],
        [200, 'text/event-stream', 'no', 'yes'],
      );
      const entry = await answer.logged();
      assert.deepEqual([entry.status, entry.mcp_outcome], [200, 'routed']);
    }
  });
}

test('a late event stream follows, and the heartbeats go on', async (lab) => {
  const { answer, exchange } = await (await site(lab)).slowCall();
  const progress = notification('notifications/progress', { progressToken: 1, progress: 1 });
  exchange.stream();
  exchange.event(progress);
  await answer.waitForMessage(progress.method);
  const beats = answer.comments.length;
  await waitFor(() => answer.comments.length > beats);
  exchange.event(result(7));
  exchange.res.end();
  assert.deepEqual((await ended(answer)).messages, [progress, result(7)]);
});

test("a server's header does not end the silence while its body is awaited", async (lab) => {
  const { server, session } = await site(lab);
  server.handler = ({ res }) =>
    res.writeHead(200, { 'Content-Type': 'application/json' }).write('{');
  const answer = await session.open({ body: toolCall('whoami', {}, 7) });
  await waitFor(() => answer.comments.length && received(server, 'tools/call').length);
  server.requests.at(-1).res.end(JSON.stringify(result(7)).slice(1));
  assert.deepEqual((await ended(answer)).messages, [result(7)]);
});

test("a late failure becomes an error with the call's id", async (lab) => {
  const location = 'mcp_heartbeat 20ms; error_page 502 /page;';
  const { slowCall } = await site(lab, { location, server: 'location /page { return 200 x; }' });
  const error = { code: -32000, message: 'Too many', data: [1] };
  const json = { 'Content-Type': 'application/json' };

  const { answer, exchange } = await slowCall();
  exchange.reply(429, JSON.stringify({ jsonrpc: '2.0', id: null, error }, null, 2), json);
  assert.deepEqual((await ended(answer)).messages, [{ jsonrpc: '2.0', id: 7, error }]);

  for (const fail of [
    (e) => e.reply(500, '<h1>Oops</h1>\n\ndata: {}\n\n'),
    (e) => e.reply(401, { error: 'invalid_token' }),
    (e) => e.reply(200, 'not JSON'),
    (e) => e.reply(200, gzipSync('{}'), { ...json, 'Content-Encoding': 'gzip' }),
    (e) => e.reply(202),
    (e) => e.reply(204),
    (e) => e.drop(),
    (e) => (e.stream(), e.drop()),
  ]) {
    const { answer, exchange } = await slowCall();
    fail(exchange);
    const [{ id }, ...others] = (await ended(answer)).messages;
    assert.deepEqual([id, answer.reason, others], [7, 'server_failed', []], String(fail));
    assert.equal((await answer.logged()).mcp_outcome, 'server_failed');
  }
});

test('a large late result that breaks off is followed by an error', async (lab) => {
  const { answer, exchange } = await (await site(lab)).slowCall();
  exchange.res.writeHead(200, { 'Content-Type': 'application/json' });
  exchange.res.write(`{"jsonrpc":"2.0","id":7,"result":"${'x'.repeat(400_000)}`);
  await waitFor(() => answer.body.length > 400_000);
  exchange.drop();
  assert.deepEqual([(await answer.done).message.id, answer.reason], [7, 'server_failed']);
});

test('a late redirect inside nginx is answered in the same stream', async (lab) => {
  const body = JSON.stringify(result(7), null, 1);
  const server = `location /done { default_type application/json; return 200 '${body}'; }`;
  const { edge, slowCall } = await site(lab, { server });
  const { answer, exchange } = await slowCall();
  exchange.reply(200, {}, { 'X-Accel-Redirect': '/done' });
  assert.deepEqual((await ended(answer)).messages, [result(7)]);
  assert.equal((await request(edge, { path: '/done' })).text, body);
});

test('a call is kept alive in the queue and through its replay', async (lab) => {
  const { server, edge, session } = await site(lab, { upstream: 'mcp_recover on; mcp_queue 9;' });
  await server.kill();
  const answer = await session.open({ body: toolCall('whoami', {}, 7) });
  await untilQueued(edge, 1);

  const replay = new Promise((resolve) =>
    loseSessions(server, (e) => (e.rpc === 'initialize' ? resolve(e) : e.normal())),
  );
  await server.start();
  const held = await replay;
  const beats = answer.comments.length;
  await waitFor(() => answer.comments.length > beats);
  held.normal();
  assert.equal((await ended(answer)).value.server, server.name);
  assert.equal((await answer.logged()).mcp_outcome, 'recovered');
});

test("a slow call's session that turns out lost is an error with its id", async (lab) => {
  const { answer, exchange } = await (await site(lab)).slowCall();
  exchange.reply(404, 'Session not found');
  assert.deepEqual([(await ended(answer)).message.id, answer.reason], [7, 'session_lost']);
});

test('the filters apply to a late response', async (lab) => {
  const shared = await site(lab, { affinity: 'shared' });
  const { answer, exchange } = await shared.slowCall();
  assert.notEqual(exchange.message.id, 7);
  exchange.result({});
  assert.deepEqual((await ended(answer)).messages, [result(7)]);

  const { server, edge } = await site(lab, {
    upstream: 'mcp_call_metrics on;',
    log: ['mcp_result'],
  });
  const asking = await open(edge, sessionless('tools/call', { name: 'ask' }));
  const call = await waitFor(() => received(server, 'tools/call')[0]);
  call.result({ resultType: 'input_required', requestState: 'mine' }, { 'Mcp-Session-Id': 'late' });
  assert.match((await ended(asking)).message.result.requestState, /^ngx-mcp\./);
  assert.equal((await asking.logged()).mcp_result, 'input_required');
  await waitFor(() => server.deletes().find(({ session }) => session === 'late'));
});

test('other requests wait for the server, and keep its status', async (lab) => {
  const server = `location /streams { mcp workers; mcp_heartbeat 20ms streams; ${proxyPass()} }`;
  const { edge, session, slowCall, ...rest } = await site(lab, { server });
  rest.server.handler = () => {};
  const before = rest.server.requests.length;

  const answers = [
    request(edge, { body: initializeRequest() }),
    request(edge, sessionless('server/discover')),
    session.post([rpc('ping')]),
    session.post(notification('notifications/x')),
    session.post(result(1)),
    session.post(rpc('ping'), { headers: { accept: 'application/json' } }),
    session.post(rpc('ping'), { headers: { 'sec-fetch-site': 'cross-site' } }),
    session.post(rpc('ping'), { path: '/streams' }),
  ];
  await waitFor(() => rest.server.requests.length === before + answers.length);

  // A later call has had several heartbeats, so the time of the others is over.
  const { answer } = await slowCall();
  await waitFor(() => answer.comments.length > 3);
  rest.server.requests.slice(before).forEach((exchange) => exchange.reply(418));
  for (const { status } of await Promise.all(answers)) assert.equal(status, 418);
});

test("a call's own event stream is not buffered by a proxy in front", async (lab) => {
  const edge = await lab.edge({ servers: [await lab.scripted((e) => (e.stream(), e.res.end()))] });
  const answer = await request(edge, sessionless('tools/call', { name: 'a' }));
  assert.equal(answer.headers['x-accel-buffering'], 'no');
});

test('a late 200 with no Content-Type fails the call', async (lab) => {
  const { answer, exchange } = await (await site(lab)).slowCall();
  exchange.res.end('done');
  assert.equal((await ended(answer)).messages[0].error.data.reason, 'server_failed');
});
