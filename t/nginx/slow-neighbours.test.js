// A slow call's early header, and the module's own cancellation, beside nginx's other directives.
import { connect as dial } from 'node:net';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  initialize,
  notification,
  proxyPass,
  request,
  test,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { observed, untilQueued } from '../lib/outages.js';
import { received } from '../lib/recovery.js';

const BEAT = 'mcp_heartbeat 20ms;';
const call = toolCall('whoami', {}, 7);
const result = { jsonrpc: '2.0', id: 7, result: {} };
const holdsCalls = (exchange) => exchange.rpc === 'tools/call' || exchange.normal();
const firstCall = (server) => waitFor(() => received(server, 'tools/call')[0]);

async function site(lab, options) {
  const server = await lab.scripted(holdsCalls);
  const edge = await lab.edge(observed({ servers: [server], ...options }));
  return { server, edge, session: await initialize(edge) };
}

test('with sendfile, a late result from a file is still one event', async (lab) => {
  const file = lab.file('done.json', `\ufeff${JSON.stringify(result, null, 1)}\n`);
  const { server, session } = await site(lab, {
    location: BEAT,
    server: `sendfile on; location = /done { default_type application/json; alias ${file}; }`,
  });
  const answer = await session.open({ body: call });
  await waitFor(() => answer.comments.length);
  (await firstCall(server)).reply(200, {}, { 'X-Accel-Redirect': '/done' });
  assert.deepEqual((await answer.done).messages, [result]);
});

for (const [version, directive] of [
  ['1.0', ''],
  ['1.1', 'chunked_transfer_encoding off;'],
]) {
  test(`without chunks, a slow call ends with its connection (HTTP/${version})`, async (lab) => {
    const location = `mcp_heartbeat 200ms; keepalive_timeout 1h; ${directive}`;
    const { server, edge, session } = await site(lab, { location });
    const [body, json] = [call, result].map((message) => JSON.stringify(message));
    server.handler = ({ res }) =>
      res.writeHead(200, { 'Content-Type': 'application/json' }).write(json[0]);

    const { hostname, port } = new URL(edge.url);
    const socket = dial(port, hostname);
    let text = '';
    socket.on('data', (bytes) => (text += bytes));
    socket.write(
      `POST /mcp HTTP/${version}\r\nHost: a\r\nConnection: keep-alive\r\n` +
        `Accept: text/event-stream\r\nMcp-Session-Id: ${session.id}\r\n` +
        `Content-Length: ${body.length}\r\n\r\n${body}`,
    );
    await waitFor(() => text.includes(': ping'));
    (await firstCall(server)).res.end(json.slice(1));

    await waitFor(() => socket.readableEnded, 'the end').finally(() => socket.destroy());
    assert.ok(text.endsWith(`data: ${json}\n\n`), text);
  });
}

for (const http2 of [false, true]) {
  test(`with proxy_ignore_client_abort, a slow call outlives its client (HTTP/2: ${http2})`, async (lab) => {
    const { server, session } = await site(lab, {
      location: `${BEAT} proxy_ignore_client_abort on;`,
    });
    const answer = await session.open({ body: call, http2 });
    const exchange = await firstCall(server);
    answer.close();

    // Once a later call has had several heartbeats, those of the first have failed.
    const later = await session.open({ body: toolCall('whoami', {}, 8) });
    await waitFor(() => later.comments.length > 5);
    await waitFor(() => received(server, 'tools/call').length === 2);
    const { closed } = exchange;
    received(server, 'tools/call').forEach((each) => each.result({}));
    assert.equal(closed, false);
    assert.equal((await answer.logged()).upstream_status, '200');
  });
}

test('a sessionless call that may become a stream is asked for uncompressed', async (lab) => {
  const server = await lab.scripted();
  const upstream = 'mcp_tasks off; mcp_request_state off;';
  const edge = await lab.edge({ servers: [server], upstream });
  const sent = sessionless('tools/call', { name: 'whoami' });
  await request(edge, { ...sent, headers: { ...sent.headers, 'accept-encoding': 'gzip' } });
  assert.equal((await firstCall(server)).headers['accept-encoding'], 'identity');
});

test("a timeout's cancellation gets a connection at max_conns, though calls wait", async (lab) => {
  const server = await lab.scripted(holdsCalls);
  const edge = await lab.edge(
    observed({
      servers: [`${server.address} max_conns=1`],
      workers: 1,
      upstream: 'mcp_queue 9 timeout=60s;',
      server: `location /quick { mcp workers; ${proxyPass()} proxy_read_timeout 200ms; }`,
    }),
  );
  const session = await initialize(edge);
  const answers = [session.post(toolCall('whoami', {}, 6))];
  const blocker = await firstCall(server);
  await untilQueued(edge, answers.push(session.post(call, { path: '/quick' })) - 1);
  await untilQueued(edge, answers.push(session.post(toolCall('whoami', {}, 8))) - 1);

  server.handler = (exchange) => exchange.message.id === 7 || exchange.normal();
  blocker.normal();
  assert.equal((await Promise.all(answers))[1].reason, 'server_timeout');
  const told = await waitFor(() => received(server, 'notifications/cancelled')[0]);
  assert.equal(told.message.params.requestId, 7);
});

test('a shared call that holds the last of max_conns is cancelled on its server', async (lab) => {
  const daemon = await lab.scripted(holdsCalls);
  const servers = [`${daemon.address} max_conns=1`];
  const session = await initialize(await lab.edge({ servers, workers: 1, affinity: 'shared' }));
  const answer = session.post(call);
  const { id } = (await firstCall(daemon)).message;

  await session.post(notification('notifications/cancelled', { requestId: 7 }));
  assert.equal((await answer).reason, 'cancelled');
  const told = await waitFor(() => received(daemon, 'notifications/cancelled')[0]);
  assert.equal(told.message.params.requestId, id);
});
