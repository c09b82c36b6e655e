// Servers that write unused members as null, or leave out the last blank line of a stream.
import { createTask, pollTask, sessionless } from '../lib/generations.js';
import {
  assert,
  assertNotFound,
  assertOutcome,
  connect,
  initialize,
  initializeRequest,
  PROTOCOL_VERSION,
  request,
  rpc,
  test,
} from '../lib/harness.js';

const NULLS = { method: null, params: null, error: null, result: null };

const FORMS = {
  'JSON with nulls': (x, message, headers) => x.reply(200, { ...NULLS, ...message }, headers),
  'events with nulls'(x, message, headers) {
    x.stream(headers);
    x.event({ ...NULLS, ...message });
    x.res.end();
  },
  ...Object.fromEntries(
    ['', '\n', '\r', '\r\n'].map((end) => [
      `a last event that ends with ${JSON.stringify(end)}`,
      (x, message, headers) => {
        x.stream(headers);
        x.res.end(`event: message\ndata: ${JSON.stringify(message)}${end}`);
      },
    ]),
  ),
};

const OPENED = {
  protocolVersion: PROTOCOL_VERSION,
  capabilities: {},
  serverInfo: { name: 'a', version: '1' },
};

/** It has the sessions in `known`, and its tools return their arguments as the response. */
async function serverOf(lab, write) {
  const known = new Set();
  const server = await lab.scripted((x) => {
    const answer = (rest, headers) =>
      write(x, { jsonrpc: '2.0', id: x.message.id, ...rest }, headers);

    if (x.method !== 'POST') return x.reply(405);
    if (x.rpc === 'initialize') {
      const id = `session-${server.requests.length}`;
      known.add(id);
      return answer(server.refusal ?? { result: OPENED }, { 'Mcp-Session-Id': id });
    }
    if (x.session && !known.has(x.session)) return x.reply(404, 'Session not found');
    if (x.message.id === undefined) return x.reply(202);
    return answer(x.message.params?.arguments ?? { result: {} });
  });
  return Object.assign(server, { known });
}

for (const [form, write] of Object.entries(FORMS)) {
  for (const affinity of ['', 'shared']) {
    test(`${form}: a session opens, serves and is recovered (${affinity})`, async (lab) => {
      const server = await serverOf(lab, write);
      const upstream = `mcp_call_metrics on; ${affinity ? '' : 'mcp_recover on;'}`;
      const edge = await lab.edge({ servers: [server], affinity, upstream, log: ['mcp_result'] });
      const session = await initialize(edge);

      for (const [response, result] of [
        [{ result: { a: 1 } }, 'ok'],
        [{ result: null }, 'ok'],
        [{ result: { text: 'x'.repeat(1 << 19) } }, 'ok'],
        [{ error: { code: -32000, message: 'No' } }, 'error'],
      ]) {
        const body = rpc('tools/call', { name: 'a', arguments: response });
        const answer = await session.post(body);
        assert.equal((await assertOutcome(answer, 'routed')).mcp_result, result);
        assert.deepEqual(
          answer.messages.map(({ id }) => id),
          [body.id],
        );
      }

      server.known.clear();
      await assertOutcome(await session.post(rpc('ping')), 'recovered');
    });
  }

  test(`${form}: a failed initialize opens no session`, async (lab) => {
    const server = await serverOf(lab, write);
    const edge = await lab.edge({ servers: [server] });
    server.refusal = { error: { code: -32602, message: 'No' } };

    const answer = await request(edge, { body: initializeRequest() });
    assert.deepEqual([answer.sessionId, answer.message.error], [undefined, server.refusal.error]);
  });

  test(`${form}: a task is pinned, and a state is wrapped`, async (lab) => {
    const upstream = 'mcp_tasks on; mcp_request_state on;';
    const edge = await lab.edge({ servers: [await serverOf(lab, write)], upstream });
    const call = (params) => request(edge, sessionless('tools/call', { name: 'a', ...params }));

    const id = await createTask(edge, { result: { task: null, resultType: 'task', taskId: 'a' } });
    await assertOutcome(await pollTask(edge, id), 'task_routed');

    const result = { resultType: 'input_required', requestState: 'a' };
    const { requestState } = (await call({ arguments: { result } })).message.result;
    await assertOutcome(await call({ requestState }), 'state_routed');
  });
}

test('the official client gets a result that lacks its blank line', async (lab) => {
  const server = await serverOf(lab, FORMS['a last event that ends with ""']);
  const { client } = await connect(await lab.edge({ servers: [server] }));

  assert.deepEqual(await client.ping(), {});
});

test('a last message that is cut short still fails its call', async (lab) => {
  const server = await lab.scripted((x) => {
    x.stream();
    x.res.end(`data: {"jsonrpc":"2.0","id":${x.message.id},"result":{}`);
  });
  const answer = await request(await lab.edge({ servers: [server] }), sessionless('tools/list'));

  assert.equal(answer.reason, 'server_failed');
});

test("another API's last event is left as it is", async (lab) => {
  const server = await lab.scripted((x) => (x.stream(), x.res.end('data: {}')));
  const answer = await request(await lab.edge({ servers: [server] }), { body: { a: 1 } });

  assert.equal(answer.text, 'data: {}');
});

test('each response to a batch counts, with nulls', async (lab) => {
  const server = await lab.scripted((x) => {
    if (!Array.isArray(x.message)) return x.normal();
    x.stream();
    for (const { id } of x.message) x.event({ ...NULLS, jsonrpc: '2.0', id, result: {} });
    x.res.end();
  });
  const session = await initialize(await lab.edge({ servers: [server] }));

  const answer = await session.post([rpc('ping'), rpc('ping')]);
  await assertOutcome(answer, 'routed');
  assert.equal(answer.messages.length, 2);
});

test('a null result hides no lost session, and is no loss by itself', async (lab) => {
  const server = await serverOf(lab, FORMS['JSON with nulls']);
  const upstream = 'mcp_lost_session status=200 vanished;';
  const session = await initialize(await lab.edge({ servers: [server], upstream }));

  await assertOutcome(await session.call('a', { note: 'vanished' }), 'routed');
  await assertNotFound(await session.call('a', { error: { message: 'vanished' } }), 'session_lost');
});

test('a null progress token does not ask a shared server for progress', async (lab) => {
  const server = await lab.scripted();
  const session = await initialize(await lab.edge({ servers: [server], affinity: 'shared' }));

  await session.post(rpc('ping', { _meta: { progressToken: null } }));
  assert.deepEqual(server.requests.at(-1).message.params, { _meta: { progressToken: null } });
});
