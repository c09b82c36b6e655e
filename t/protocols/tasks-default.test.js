// What mcp_tasks and mcp_request_state leave alone in a configuration that does not name them.
import { gzipSync } from 'node:zlib';
import { createTask, scriptedTasks, sessionless, workCall } from '../lib/generations.js';
import {
  assert,
  assertOutcome,
  initialize,
  open,
  request,
  rpc,
  test,
  waitFor,
} from '../lib/harness.js';

const OWNER = 'mcp_owner $http_authorization;';
const JSON_TYPE = { 'Content-Type': 'application/json' };

/** The headers of a client that knows nothing of MCP. */
const foreign = (headers) => ({ accept: '*/*', 'mcp-protocol-version': undefined, ...headers });

for (const location of ['', OWNER]) {
  test(`another API is served as by plain nginx (${location})`, async (lab) => {
    const server = await lab.scripted((x) =>
      x.reply(200, gzipSync('{}'), { ...JSON_TYPE, 'Content-Encoding': 'gzip' }),
    );
    const edge = await lab.edge({ servers: [server], location });

    for (const { headers, ...options } of [
      { body: '{"method":"card"}' },
      { body: '{"method":"card"}', method: 'PUT' },
      { body: '{"method":{"type":"card"},"Method":1}' },
      { body: '{"jsonrpc":"2.0","id":1,"method":"eth_call","params":[]}' },
      { body: '{"jsonrpc":"2.0","id":1,"method":"tasks/get","params":{"id":"a"}}' },
      { body: '[[1,2],[3]]' },
      { body: '{"a":1}\n{"a":2}\n', headers: { 'content-type': 'application/x-ndjson' } },
      { body: '{"a":1}', headers: { 'content-type': 'application/x-www-form-urlencoded' } },
      { body: gzipSync('{"a":1}'), headers: { 'content-encoding': 'gzip' } },
      { body: Buffer.alloc(512 << 10), headers: { 'content-type': 'application/octet-stream' } },
    ]) {
      const sent = { ...options, headers: foreign({ 'accept-encoding': 'gzip', ...headers }) };
      const answer = await request(edge, sent);
      await assertOutcome(answer, 'passed');
      assert.equal(answer.headers['content-encoding'], 'gzip');
      assert.equal(server.requests.at(-1).headers['accept-encoding'], 'gzip');
      assert.ok(server.requests.at(-1).body.equals(Buffer.from(options.body)));
    }
  });
}

test("another user's task is not named by posing as another API", async (lab) => {
  const server = await scriptedTasks(lab);
  const edge = await lab.edge({ servers: [server], location: OWNER });
  await createTask(edge, { id: 'secret' }, { token: 'alice' });
  const cancel = JSON.stringify(rpc('tasks/cancel', { taskId: 'secret' }));
  const escaped = cancel.replaceAll('task', '\\u0074a\\u0073k').replace('/', '\\/');
  const zipped = (headers) => ({
    body: gzipSync(cancel),
    headers: { 'content-encoding': 'gzip', ...headers },
  });
  const send = ({ headers, ...options }) =>
    request(edge, { ...options, token: 'bob', headers: foreign(headers) });

  for (const body of [cancel, escaped]) await assertOutcome(await send({ body }), 'task_foreign');
  for (const options of [
    { body: escaped.replace('"method"', '"method":"card","method"') },
    {
      body: '{"method":"a","params":{"_meta":{"io.modelcontextprotocol/related-task":{"TAſK_ID":"secret"}}}}',
    },
    { body: rpc('tasks/cancel', ['secret']) },
    { body: Buffer.from(cancel, 'utf16le') },
    { body: cancel, method: 'PUT' },
    zipped({ accept: 'application/json, text/event-stream' }),
    zipped({ 'mcp-protocol-version': '2026-07-28' }),
    zipped({ 'mcp-method': 'ping' }),
  ]) {
    await assertOutcome(await send(options), 'unclassifiable');
  }

  await edge.reload({ upstream: 'mcp_tasks on;' });
  await assertOutcome(await send(zipped()), 'unclassifiable');
  assert.equal(server.requests.length, 1);
});

test('without owners, a server judges an ambiguous request about a task', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({ servers: [server], upstream: 'mcp_tasks on;' });

  for (const options of [
    sessionless('tasks/get', { taskId: 'a' }, { headers: { 'mcp-name': 'b' } }),
    { body: rpc('tasks/get', ['a']) },
  ]) {
    await assertOutcome(await request(edge, options), 'passed');
  }
});

for (const type of ['application/json', 'text/event-stream']) {
  test(`a large result flows before its end has come (${type})`, async (lab) => {
    const result = { content: [{ type: 'text', text: `"taskId" ${'x'.repeat(1 << 20)}` }] };
    const text = JSON.stringify({ jsonrpc: '2.0', id: 1, result });
    const body = type.endsWith('json') ? text : `data: ${text}\n\n`;
    const server = await lab.scripted();
    const upstream = 'mcp_tasks on; mcp_request_state on;';
    const edge = await lab.edge({ servers: [server], upstream, location: OWNER });
    const session = await initialize(edge, { token: 'alice' });

    for (const headers of [{}, { 'Content-Length': body.length }]) {
      server.handler = ({ res }) =>
        res.writeHead(200, { 'Content-Type': type, ...headers }).write(body.slice(0, -10));

      for (const start of [
        () => open(edge, workCall({})),
        () => session.open({ body: workCall({}).body }),
      ]) {
        let answer;
        start().then((opened) => (answer = opened));
        await waitFor(() => answer?.text.length > 1 << 19, 'the first half');
        server.requests.at(-1).res.end(body.slice(-10));
        await answer.done;
        assert.ok(answer.text === body);
      }
    }
    server.handler = (x) => x.normal();
  });
}
