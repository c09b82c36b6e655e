// The GET of a stateless server's client, which has no session.
import { legacyGet } from '../lib/generations.js';
import {
  assert,
  assertOutcome,
  connect,
  PROTOCOL_VERSION,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import {
  beats,
  ended,
  logMessage,
  onBothStores,
  oneEdge,
  REOPENER,
  scriptedGets,
} from '../lib/streams.js';

const listen = (edge, headers) =>
  legacyGet(edge, { headers: { 'mcp-protocol-version': PROTOCOL_VERSION, ...headers } });

onBothStores('such GETs are counted and parked, and take a slot in turn', async (lab, start) => {
  const server = await scriptedGets(lab);
  const edges = await start({ servers: [server], upstream: 'mcp_max_streams per_server=1;' });
  const streams = await times(4, (i) => listen(edges[i % edges.length]), 1);
  await Promise.all(streams.map((stream) => beats(stream)));
  assert.equal(server.gets.length, 1);
  streams.shift().close();
  (await server.get(1)).event(logMessage('next'));
  await waitFor(() => streams.some(({ messages }) => messages.length));
});

test('the official clients of a stateless server keep to its limit', async (lab) => {
  const server = await lab.typescript({ stateless: true });
  const edges = await oneEdge(lab, {
    servers: [server],
    upstream: 'mcp_max_streams per_server=1;',
  });
  const clients = await times(4, () => connect(edges));
  await waitFor(() =>
    clients.every(({ fetch }) => fetch.requests.some(({ method }) => method === 'GET')),
  );
  await Promise.all(clients.map((client) => client.call()));
  assert.equal(server.ledger.requests({ method: 'GET' }).length, 1);
  assert.deepEqual(
    clients.flatMap(({ errors }) => errors),
    [],
  );
});

for (const version of [PROTOCOL_VERSION, undefined]) {
  test(`one outlasts proxy_read_timeout, with the version ${version}`, async (lab) => {
    const server = await scriptedGets(lab);
    const [edge] = await oneEdge(lab, { servers: [server], location: 'proxy_read_timeout 1s;' });
    await beats(await listen(edge, { 'mcp-protocol-version': version }), 20);
    assert.deepEqual([server.gets.length, server.gets[0].closed], [1, false]);
  });
}

test('one outlasts its server, and ends cleanly at a reload', async (lab) => {
  const server = await scriptedGets(lab);
  const [edge] = await oneEdge(lab, {
    servers: [server],
    upstream: 'mcp_max_sessions per_client=1;',
  });
  const streams = await times(2, () => listen(edge, REOPENER.headers), 1);
  server.gets[0].drop();
  (await server.get(2)).event(logMessage('again'));
  await streams[0].waitForMessage();
  await edge.reload();
  for (const stream of streams) assert.ok((await ended(stream, 'stream_shutdown')) <= 1000);
});

test("a server's refusal is relayed, and overflow=refuse gives 405", async (lab) => {
  const server = await scriptedGets(lab);
  const [edge] = await oneEdge(lab, { servers: [server] });
  for (const status of [400, 401, 404, 405, 409, 503]) {
    server.onGet = (exchange) => exchange.reply(status, 'no');
    const answer = await (await listen(edge)).done;
    assert.deepEqual([answer.status, answer.text], [status, 'no']);
  }
  await edge.reload({ upstream: 'mcp_max_streams per_server=0 overflow=refuse;' });
  const refused = await (await listen(edge)).done;
  assert.equal(refused.status, 405);
  await assertOutcome(refused, 'stream_refused');
});

test('the GET that the AI SDK sends before its initialize is not parked', async (lab) => {
  const [edge] = await oneEdge(lab, {
    servers: [await scriptedGets(lab)],
    upstream: 'mcp_max_streams per_server=0;',
  });
  assert.equal((await listen(edge, { 'user-agent': 'ai-sdk/2.0.108' })).status, 405);
});
