// Events reach the client whole, in order and at once, and no faster than it reads.
import { once } from 'node:events';
import http from 'node:http';
import * as types from '@modelcontextprotocol/sdk/types.js';
import { assert, connect, initialize, shared, test, toolCall } from './lib/harness.js';
import { beats, heard, logMessage, oneEdge, scriptedGets } from './lib/streams.js';
import { range, sleep, waitFor } from './lib/util.js';

const worker = shared((lab) => lab.typescript());

const GZIP = 'gzip on; gzip_types *; gzip_min_length 0; gzip_proxied any; proxy_buffering on;';
const headers = { 'accept-encoding': 'gzip' };
const capabilities = { sampling: {}, elicitation: {}, roots: {} };

const QUESTIONS = {
  sample: {
    method: 'sampling/createMessage',
    schema: types.CreateMessageRequestSchema,
    result: { model: 'none', role: 'assistant', content: { type: 'text', text: 'pong' } },
  },
  elicit: {
    method: 'elicitation/create',
    schema: types.ElicitRequestSchema,
    result: { action: 'accept', content: { name: 'x' } },
  },
  roots: {
    method: 'roots/list',
    schema: types.ListRootsRequestSchema,
    result: { roots: [{ uri: 'file:///tmp' }] },
  },
};

/** Relays a real server, its GET stream byte by byte, with other line ends and no buffering hint. */
function dribbling(lab, server, lineEnd) {
  return lab.scripted(async ({ method, headers, body, res }) => {
    const request = http.request(server.url, { method, headers, agent: false });
    res.on('close', () => request.destroy());
    try {
      const [answer] = await once(request.end(body), 'response');
      delete answer.headers['x-accel-buffering'];
      res.writeHead(answer.statusCode, answer.headers).flushHeaders();
      if (method !== 'GET') return answer.pipe(res);
      for await (const chunk of answer) {
        for (const byte of Buffer.from(chunk.toString().replaceAll('\n', lineEnd))) {
          res.write(Buffer.of(byte));
          await sleep(1);
        }
      }
    } catch {
      res.destroy();
    }
  });
}

async function dribblingEdge(lab, lineEnd) {
  const server = await worker();
  const servers = [await dribbling(lab, server, lineEnd)];
  const [edge] = await oneEdge(lab, { servers, location: `${GZIP} mcp_heartbeat 20ms;` });
  return { server, edge };
}

for (const [name, lineEnd] of Object.entries({ LF: '\n', CR: '\r', CRLF: '\r\n' })) {
  for (const http2 of [false, true]) {
    test(`${name} events split at every byte, HTTP/${http2 ? 2 : 1.1}`, async (lab) => {
      const { edge } = await dribblingEdge(lab, lineEnd);
      const session = await initialize(edge, { http2, headers, params: { capabilities } });
      const stream = await session.listen();
      await session.call('notify', { text: 'é€', count: 2 });

      for (const [tool, { method, result }] of Object.entries(QUESTIONS)) {
        const call = session.call(tool, { standalone: true });
        const { id } = await stream.waitForMessage(method);
        await session.post({ jsonrpc: '2.0', id, result });
        assert.deepEqual((await call).value.answer, result);
      }
      assert.deepEqual(
        heard(stream),
        range(2).map((index) => ({ text: 'é€', index })),
      );
      assert.deepEqual(
        stream.events.slice(2).map(({ data }) => JSON.parse(data).method),
        Object.values(QUESTIONS).map(({ method }) => method),
      );
      assert.ok(stream.comments.length > 0);
      assert.ok(stream.events.every((event) => event.event === 'message' && !event.comment));
    });
  }

  test(`the official client answers requests in split ${name} events`, async (lab) => {
    const { server, edge } = await dribblingEdge(lab, lineEnd);
    const setup = (client) =>
      Object.values(QUESTIONS).forEach(({ schema, result }) =>
        client.setRequestHandler(schema, () => result),
      );
    const peer = await connect(edge, { setup, clientOptions: { capabilities } });
    await waitFor(() => server.ledger.streams().total);
    for (const [tool, { result }] of Object.entries(QUESTIONS)) {
      assert.deepEqual((await peer.call(tool, { standalone: true })).answer, result);
    }
    assert.deepEqual(peer.errors, []);
  });
}

test('gzip and buffers delay no header or event, and JSON is still compressed', async (lab) => {
  const server = await lab.scripted((x) => (x.rpc === 'tools/call' ? x.stream() : x.normal()));
  const edge = await lab.edge({ servers: [server], location: `${GZIP} mcp_heartbeat off;` });
  const session = await initialize(edge);
  const ping = await session.post({ jsonrpc: '2.0', id: 1, method: 'ping' }, { headers });
  assert.equal(ping.headers['content-encoding'], 'gzip');

  for (const options of [{}, { body: toolCall() }]) {
    const stream = await session.open({ ...options, headers });
    assert.equal(stream.headers['content-encoding'], undefined);
    server.requests.at(-1).event(logMessage('now'));
    await stream.waitForMessage();
    assert.deepEqual(stream.comments, []);
  }
});

test("a call's own stream gets heartbeats, between events only", async (lab) => {
  const server = await lab.scripted((x) => (x.rpc === 'tools/call' ? x.stream() : x.normal()));
  const session = await initialize(await oneEdge(lab, { servers: [server] }));
  const call = await session.open({ body: toolCall('whoami', {}, 1) });
  const { res } = server.requests.at(-1);
  res.write('data: {"jsonrpc":"2.0",\n');
  await beats(call);
  res.end('data: "id":1,"result":{}}\n\n');
  assert.deepEqual((await call.done).events, [{ data: '{"jsonrpc":"2.0",\n"id":1,"result":{}}' }]);
});

test('a quiet stream outlasts proxy_read_timeout and send_timeout', async (lab) => {
  const server = await scriptedGets(lab);
  const location = 'proxy_read_timeout 500ms; send_timeout 500ms;';
  const session = await initialize(await oneEdge(lab, { servers: [server], location }));
  const stream = await session.listen();
  for (const data of [1, 2]) {
    await beats(stream, 10);
    server.gets[0].event(logMessage(data));
    await waitFor(() => heard(stream).includes(data));
  }
  assert.equal(server.gets.length, 1);
});

test('an event over 4 MiB passes in pieces, with no heartbeat inside', async (lab) => {
  const server = await scriptedGets(lab);
  const edges = await oneEdge(lab, { servers: [server] });
  const stream = await (await initialize(edges)).listen();
  const clock = await (await initialize(edges)).listen();
  const text = 'x'.repeat(5 << 20);
  const event = `data: ${JSON.stringify(logMessage(text))}\n\n`;

  server.gets[0].res.write(event.slice(0, -10));
  await waitFor(() => stream.body.length > text.length);
  await beats(clock);
  server.gets[0].res.write(event.slice(-10));
  server.gets[0].event(logMessage('next'));
  await waitFor(() => stream.text.includes('"next"'));
  assert.ok(heard(stream)[0] === text);
});

/** Writes numbered events of 32 KiB as fast as they are taken; `sent` counts them. */
function flood(exchange, count) {
  const padding = 'x'.repeat(32 << 10);
  const pump = () => {
    while (exchange.sent < count && !exchange.res.writableNeedDrain) {
      exchange.event({ ...logMessage(exchange.sent++), padding });
    }
  };
  exchange.sent = 0;
  exchange.res.on('drain', pump);
  pump();
}

for (const http2 of [false, true]) {
  const protocol = `HTTP/${http2 ? 2 : 1.1}`;

  test(`a client that stops reading loses its slot at send_timeout, ${protocol}`, async (lab) => {
    const server = await scriptedGets(lab);
    const edges = await oneEdge(lab, {
      servers: [server],
      upstream: 'mcp_max_streams per_server=1;',
      location: 'send_timeout 1s;',
    });
    const stuck = await (await initialize(edges, { http2 })).listen();
    const waiting = await (await initialize(edges)).listen();
    stuck.source.pause();
    flood(server.gets[0], 8192);

    (await server.get(1)).event(logMessage('next'));
    await waiting.waitForMessage();
    await edges[0].waitForLog('client timed out');
    assert.ok(server.gets[0].sent < 2048, `${server.gets[0].sent} events were taken`);
  });

  test(`a client that pauses holds the server up and loses nothing, ${protocol}`, async (lab) => {
    const server = await scriptedGets(lab);
    const edges = await oneEdge(lab, { servers: [server] });
    const stream = await (await initialize(edges, { http2 })).listen();
    const clock = await (await initialize(edges)).listen();
    stream.source.pause();
    flood(server.gets[0], 1024);
    await beats(clock, 5);
    assert.ok(server.gets[0].sent < 1024);

    stream.source.resume();
    await waitFor(() => server.gets[0].sent === 1024);
    await waitFor(() => stream.body.includes('"data":1023'));
    assert.deepEqual(heard(stream), range(1024));
  });
}
