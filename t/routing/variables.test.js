// The module's variables, as the access log shows them.
import { adminEdges, api, upstreamStatus } from '../lib/admin.js';
import {
  assert,
  assertNotFound,
  eventually,
  initialize,
  initializeRequest,
  PROTOCOL_VERSION,
  request,
  rpc,
  Session,
  shared,
  test,
  times,
  toolCall,
} from '../lib/harness.js';

const worker = shared((lab) => lab.typescript());

const log = ['mcp_method', 'mcp_name', 'mcp_protocol_version', 'mcp_client_name'];

const named = (name) => ({ clientInfo: { name, version: '1' } });

/** A request's variables that are not empty, without their prefix. */
async function variables(answer) {
  const entries = Object.entries(await answer.logged());
  const ours = entries.filter(([name, value]) => name.startsWith('mcp_') && value);
  return Object.fromEntries(ours.map(([name, value]) => [name.slice(4), value]));
}

for (const inspect of ['off', 'on']) {
  for (const http2 of [false, true]) {
    const protocol = http2 ? 'HTTP/2' : 'HTTP/1.1';

    test(`a session from start to end: ${protocol}, mcp_inspect ${inspect}`, async (lab) => {
      const server = await worker();
      const edge = await lab.edge({ servers: [server], log, location: `mcp_inspect ${inspect};` });
      const headers = { 'mcp-protocol-version': undefined };
      const session = await initialize(edge, { http2, headers, params: named('editor') });
      const opened = await variables(session.initializeAnswer);
      const always = {
        session: opened.session,
        server: server.address,
        protocol_version: PROTOCOL_VERSION,
        client_name: 'editor',
      };

      assert.match(opened.session, /^[0-9a-f]{12}$/);
      assert.deepEqual(opened, { ...always, outcome: 'created', method: 'initialize' });

      for (const text of ['short', 'x'.repeat(200_000)]) {
        const answer = await session.post(rpc('tools/call', { arguments: { text }, name: 'echo' }));
        const expected = { ...always, outcome: 'routed', method: 'tools/call', name: 'echo' };
        assert.deepEqual(await variables(answer), expected);
      }
      await edge.waitForLog('buffered to a temporary file');

      const stream = await session.listen();
      stream.close();
      assert.deepEqual(await variables(stream), { ...always, outcome: 'stream_attached' });
      assert.deepEqual(await variables(await session.delete()), { ...always, outcome: 'deleted' });

      const late = await variables(await session.call('echo'));
      assert.deepEqual([late.outcome, late.session], ['session_deleted', opened.session]);
    });
  }
}

test('$mcp_method is found anywhere in a body that is held in several buffers', async (lab) => {
  const location = 'client_body_buffer_size 1m;';
  const session = await initialize(await lab.edge({ servers: [await worker()], log, location }));
  const params = { name: 'echo', arguments: { text: 'x'.repeat(200_000) } };

  // The first kilobyte is searched apart, so the method is put before, across and after its end.
  for (const length of [1, 990, 1000, 1010, 100_000]) {
    const message = { id: 'i'.repeat(length), method: 'tools/call', jsonrpc: '2.0', params };
    const { outcome, method, name } = await variables(await session.post(message));
    assert.deepEqual([outcome, method, name], ['routed', 'tools/call', 'echo'], `at ${length}`);
  }
});

test('$mcp_name is the tool, prompt, resource or task', async (lab) => {
  const session = await initialize(await lab.edge({ servers: [await worker()], log }));
  const params = { name: 'résumé', uri: 'file:///a b', taskId: 'task-1' };

  for (const [method, name] of Object.entries({
    'tools/call': params.name,
    'prompts/get': params.name,
    'resources/read': params.uri,
    'resources/subscribe': params.uri,
    'tasks/get': params.taskId,
    'tools/list': undefined,
  })) {
    const seen = await variables(await session.post(rpc(method, params)));
    assert.deepEqual([seen.method, seen.name], [method, name]);
  }
});

test('the method and the name come from the body, and the version from its header', async (lab) => {
  const session = await initialize(await lab.edge({ servers: [await worker()], log }));
  const headers = { 'mcp-method': 'ping', 'mcp-name': 'a', 'mcp-protocol-version': '2025-06-18' };
  const seen = await variables(await session.call('echo', {}, { headers }));

  assert.deepEqual(
    [seen.method, seen.name, seen.protocol_version],
    ['tools/call', 'echo', '2025-06-18'],
  );
});

test('a sessionless request is described by its _meta', async (lab) => {
  const server = await worker();
  const edge = await lab.edge({ servers: [server], log });
  const _meta = {
    'io.modelcontextprotocol/protocolVersion': '2026-07-28',
    'io.modelcontextprotocol/clientInfo': { name: 'agent', version: '1' },
  };
  const answer = await request(edge, { body: rpc('tools/call', { name: 'echo', _meta }) });

  assert.deepEqual(await variables(answer), {
    outcome: 'passed',
    server: server.address,
    method: 'tools/call',
    name: 'echo',
    protocol_version: '2026-07-28',
    client_name: 'agent',
  });
});

test('every edge describes a session alike, and no two sessions alike', async (lab) => {
  const redis = (await lab.redis()).patient;
  const [first, second] = await lab.edges(2, { servers: [await worker()], redis, log });
  const [ann, bob] = await times(2, (i) => initialize(first, { params: named(`client ${i}`) }));
  const describe = async (session, via) => variables(await session.call('echo', {}, { via }));

  await eventually(() => describe(ann, second), await describe(ann, first));
  assert.notEqual((await describe(ann, first)).session, (await describe(bob, first)).session);
});

test("a client's text is cut, and cannot break a header or a line", async (lab) => {
  const location = 'add_header X-Name $mcp_name always;';
  const edge = await lab.edge({ servers: [await worker()], log, location });
  const session = await initialize(edge, { params: named('a"\n\\b') });

  const answer = await session.call('one\r\nX-Two: 2');
  assert.deepEqual(
    [answer.headers['x-name'], answer.headers['x-two']],
    ['one??X-Two: 2', undefined],
  );
  assert.equal((await variables(answer)).client_name, 'a"?\\b');
  assert.equal((await variables(await session.call('n'.repeat(3000)))).name, 'n'.repeat(1024));
});

test("a 404 of nginx's own has no outcome", async (lab) => {
  const edge = await lab.edge({ servers: [await worker()], log });
  const session = await initialize(edge);
  const answer = await session.post(toolCall(), { path: '/elsewhere' });

  assert.equal(answer.status, 404);
  assert.deepEqual(await variables(answer), {});
});

test("a server's 404 to an initialize is logged as the server's", async (lab) => {
  const server = await lab.scripted((exchange) => exchange.reply(404, 'no such path'));
  const edge = await lab.edge({ servers: [server] });

  for (const body of [initializeRequest(), rpc('tools/list')]) {
    const entry = await (await request(edge, { body })).logged();
    assert.deepEqual(
      [entry.status, entry.upstream_status, entry.mcp_outcome, entry.mcp_server],
      [404, '404', 'backend_404', server.address],
    );
  }
});

test('a session whose end has been forgotten is logged as session_unknown', async (lab) => {
  const edge = await lab.edge({ servers: [await lab.scripted()], affinity: 'size=256k' });
  const ended = async () => {
    const { sessionId } = await request(edge, { body: initializeRequest() });
    const session = new Session(edge, { id: sessionId });
    await session.delete();
    return session;
  };
  const session = await ended();
  const { mcp_session } = await assertNotFound(await session.call(), 'session_deleted');

  for (let round = 0; round < 10 && (await session.call()).reason === 'session_deleted'; round++) {
    await times(300, ended, 10);
  }
  const entry = await assertNotFound(await session.call(), 'session_unknown');
  assert.equal(entry.mcp_session, mcp_session);
});

test('a drained session that nothing will restore is logged as session_drained', async (lab) => {
  const server = await worker();
  const [edge] = await adminEdges(lab, 1, { servers: [server], upstream: 'mcp_recover on;' });
  const session = await initialize(edge);

  await api(edge, 'drain', { server: server.address, move: true });
  await eventually(async () => (await upstreamStatus(edge)).dormant, 1);
  await edge.reload({ upstream: '' });
  await assertNotFound(await session.call(), 'session_drained');
});
