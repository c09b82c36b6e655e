// What clients and servers of other SDKs need when a GET ends, is refused or goes on after a gap.
import {
  assert,
  assertNotFound,
  assertOutcome,
  connect,
  initialize,
  parseEvents,
  shared,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { loseSessions, received } from '../lib/recovery.js';
import {
  beats,
  ended,
  FOR_GOOD,
  heard,
  logMessage,
  oneEdge,
  onBothStores,
  REOPENER,
  scriptedGets,
} from '../lib/streams.js';

const JAVA = { 'user-agent': 'Java-http-client/17.0.15' };
const worker = shared((lab) => lab.typescript({ eventStore: true }));

const resuming = (stream) => ({ headers: { 'last-event-id': stream.events.at(-1).id } });
const send = (exchange, id, data = id) =>
  exchange.res.write(`id: ${id}\ndata: ${JSON.stringify(logMessage(data))}\n\n`);
const hears = (stream, data) => stream.waitForMessage(({ params }) => params?.data === data);

async function scripted(lab, onGet, options) {
  const server = await scriptedGets(lab, onGet);
  const [edge] = await oneEdge(lab, { servers: [server], ...options });
  return { server, edge, session: await initialize(edge, REOPENER) };
}

onBothStores(
  'each end of a GET brings a new event id, which no server gets',
  async (lab, start) => {
    const server = await scriptedGets(lab);
    const edges = await start({ servers: [server] });
    const session = await initialize(edges, REOPENER);
    const ids = new Set();
    let stream = await session.listen();
    for (let i = 1; i <= 4; i++) {
      await server.get(i - 1);
      if (i % 2) await stream.target.reload();
      else await session.listen().then(async (newer) => (await stream.done, newer.close()));
      await ended(stream, i % 2 ? 'stream_shutdown' : 'stream_replaced');
      assert.equal(ids.add(stream.events.at(-1).id).size, i);
      stream = await session.listen(resuming(stream));
    }
    assert.deepEqual(
      server.gets.filter(({ headers }) => 'last-event-id' in headers),
      [],
    );
  },
);

test("the server's own last id comes back to it from within the module's", async (lab) => {
  const { server, edge, session } = await scripted(lab);
  const first = await session.listen();
  send(server.gets[0], 'e 7');
  await hears(first, 'e 7');
  await edge.reload();
  await first.done;
  await session.listen(resuming(first));
  assert.equal((await server.get(1)).headers['last-event-id'], 'e 7');
});

for (const status of [400, 404, 405]) {
  test(`a reopened GET is held open, where a first one gets the ${status}`, async (lab) => {
    const { server, edge, session } = await scripted(lab);
    const first = await session.listen();
    server.onGet = (exchange) => exchange.reply(status);
    await edge.reload();
    await first.done;
    const again = await session.listen(resuming(first));
    assert.equal(again.status, 200);
    await beats(again);
    assert.equal((await session.listen()).status, status);
  });
}

test('a reopened GET gets its 401, but not at once', async (lab) => {
  const { server, edge, session } = await scripted(lab);
  const first = await session.listen();
  server.onGet = (exchange) => exchange.reply(401, 'expired');
  await edge.reload();
  await first.done;
  const began = Date.now();
  const { status, text } = await (await session.listen(resuming(first))).done;
  assert.deepEqual([status, text, Date.now() - began >= 490], [401, 'expired', true]);
});

test('overflow=refuse sends a reopened GET away without a 405', async (lab) => {
  const { edge, session } = await scripted(lab);
  const first = await session.listen();
  await edge.reload({ upstream: 'mcp_max_streams per_server=0 overflow=refuse;' });
  await first.done;
  assert.equal(await ended(await session.listen(resuming(first)), 'stream_limit'), FOR_GOOD);
});

for (const [who, headers, location] of [
  ['the Java client', JAVA, ''],
  ['the AI SDK', { 'user-agent': 'ai-sdk/2.0.108 runtime/node.js/20' }, ''],
  ['any client, with mcp_keep_streams', {}, 'mcp_keep_streams on;'],
]) {
  test(`a reload leaves the GET open for ${who}`, async (lab) => {
    const { server, edge, session } = await scripted(lab, undefined, { location });
    const stream = await session.listen({ headers });
    await times(2, () => edge.reload(), 1);
    await beats(stream, 15);
    send(server.gets[0], 1);
    await hears(stream, 1);
    assert.equal(server.gets.length, 1);
  });
}

test('the Java client is sent no retry field', async (lab) => {
  const { session } = await scripted(lab);
  const stream = await session.listen({ headers: JAVA });
  await session.listen({ headers: JAVA });
  assert.equal(await ended(stream, 'stream_replaced'), undefined);
});

for (const [how, deaf] of [
  ['200 and nothing', (exchange) => exchange.stream()],
  ['not even a header', () => {}],
]) {
  test(`a stream hears again from a server that gives Last-Event-ID ${how}`, async (lab) => {
    const { server, session } = await scripted(
      lab,
      (x) => (x.headers['last-event-id'] ? deaf(x) : x.stream()),
      { upstream: 'mcp_max_streams per_server=1;' },
    );
    const stream = await session.listen();
    send(server.gets[0], 1);
    server.gets[0].res.end();
    send(await server.get(2), 2);
    await hears(stream, 2);
    assert.deepEqual([server.gets[1].headers['last-event-id'], server.gets[1].closed], ['1', true]);
  });
}

test('events that a server repeats on a GET without an id are not passed twice', async (lab) => {
  const { server, session } = await scripted(lab, (x, i) => {
    x.stream();
    if (!x.headers['last-event-id']) [1, 2, 3].slice(0, i ? 3 : 2).forEach((id) => send(x, id));
    if (i === 0) x.res.end();
  });
  const stream = await session.listen();
  await hears(stream, 3);
  assert.deepEqual([heard(stream), server.gets.length], [[1, 2, 3], 3]);
});

test('an attachment that has made up for the gap is kept', async (lab) => {
  const { server, session } = await scripted(lab, (x, i) => (x.stream(), send(x, i)));
  const stream = await session.listen();
  server.gets[0].res.end();
  await hears(stream, 1);
  await beats(stream, 25);
  assert.equal(server.gets.length, 2);
});

onBothStores('a second GET that the server refuses leaves the first alone', async (lab, start) => {
  const refusal = {
    error: {
      code: -32000,
      message:
        'Bad Request: This server does not support multiple GET requests. Start a new session to get a new GET SSE response.',
    },
  };
  const server = await scriptedGets(lab, (x, i) => (i ? x.reply(400, refusal) : x.stream()));
  const session = await initialize(await start({ servers: [server] }));
  const stream = await session.listen();
  assert.equal((await session.listen()).status, 400);
  await beats(stream, 15);
  send(server.gets[0], 1);
  await hears(stream, 1);
});

for (const http of ['', 'mcp_recover on;']) {
  test(
    `a server with no route for GET keeps its sessions ${http && 'under recovery'}`.trim(),
    async (lab) => {
      const { server, session } = await scripted(lab, (x) => x.reply(404), { http });
      const home = await session.whoami();
      const answer = await (await session.listen()).done;
      assert.deepEqual([answer.status, answer.text], [404, '']);
      await assertOutcome(answer, 'backend_404');
      assert.deepEqual(await session.whoami(), home);
      assert.equal(received(server, 'initialize').length, 1);
    },
  );
}

for (const [status, words] of [
  [404, 'Session not found'],
  [400, 'Bad Request: No valid session ID provided'],
  [401, 'Unauthorized: Session not found'],
]) {
  for (const http of ['', 'mcp_recover on;']) {
    test(`a GET refused with ${status} "${words}" proves no loss ${http}`.trim(), async (lab) => {
      const { server, edge, session } = await scripted(lab, undefined, { http });
      const home = await session.whoami();
      const first = await session.listen();
      server.onGet = (x) => x.reply(status, words);
      await edge.reload();
      await first.done;
      const answer = await (await session.listen()).done;
      assert.deepEqual([answer.status, answer.text], [status, words]);
      assert.equal((await session.listen(resuming(first))).status, status === 401 ? 401 : 200);
      assert.deepEqual(await session.whoami(), home);
      assert.equal(received(server, 'initialize').length, 1);
    });
  }
}

test('a ping that is answered in an event stream can prove a loss', async (lab) => {
  const http = 'mcp_recover on; mcp_lost_session status=200 "no such session";';
  const { server, session } = await scripted(lab, undefined, { http });
  loseSessions(server, undefined, (x) => {
    if (x.method === 'GET') return x.reply(404, 'Session not found');
    x.stream();
    x.event({ jsonrpc: '2.0', id: x.message.id, error: { code: 1, message: 'no such session' } });
    x.res.end();
  });
  assert.equal((await session.listen()).status, 200);
  assert.equal(received(server, 'initialize').length, 2);
});

test("a ping confirms that a GET's bare 404 meant a lost session", async (lab) => {
  const server = await lab.scripted();
  const [edge] = await oneEdge(lab, { servers: [server] });
  const forget = () =>
    loseSessions(server, undefined, (x) =>
      x.reply(404, x.method === 'GET' ? '' : 'Session not found'),
    );
  const doomed = await initialize(edge);
  forget();
  await assertNotFound(await (await doomed.listen()).done, 'session_lost');

  await edge.reload({ http: 'mcp_recover on;' });
  const session = await initialize(edge);
  forget();
  assert.equal((await session.listen()).status, 200);
  assert.equal(received(server, 'initialize').length, 3);
});

test('a paused call is resumed although a limit has sent its stream away', async (lab) => {
  const server = await worker();
  const [edge] = await oneEdge(lab, {
    servers: [server],
    upstream: 'mcp_max_streams per_client=1;',
  });
  const client = await connect(edge);
  const { session } = await client.call();
  await waitFor(() => server.ledger.events('stream-open', { session }).length);
  await (await initialize(edge)).listen();
  await edge.logged({ mcp_outcome: 'stream_limit' });
  // The SDK loses track of this timer, which would keep the process alive.
  (await waitFor(() => client.transport._reconnectionTimeout)).unref();
  server.release(session);
  assert.equal((await client.call('pause', { tag: session })).session, session);
});

test("a paused call gets a short retry, unless it has the server's own", async (lab) => {
  const server = await lab.scripted();
  const session = await initialize(await lab.edge({ servers: [server] }));
  for (const [own, expected] of [
    ['', ['1000']],
    ['retry: 20\n', ['20']],
  ]) {
    server.handler = (x) => (x.stream(), x.res.end(`id: 1\n${own}data:\n\n`));
    const { text } = await session.post(toolCall());
    assert.deepEqual(
      parseEvents(text).flatMap(({ retry }) => retry ?? []),
      expected,
    );
  }
});

test('a resumed call that a limit ends is not told to wait for minutes', async (lab) => {
  const { edge, session } = await scripted(lab, undefined, {
    upstream: 'mcp_max_streams per_client=1;',
  });
  const resumed = await session.listen({ headers: { 'last-event-id': '4' } });
  await beats(resumed);
  await (await initialize(edge)).listen();
  assert.equal(await ended(resumed, 'stream_limit'), 5000);
});
