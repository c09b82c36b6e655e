// mcp_affinity shared, on a daemon that has one transport of the official TypeScript SDK.
import {
  assert,
  assertCleanRun,
  assertFailedCall,
  assertNotFound,
  assertOutcome,
  assertRefusal,
  connect,
  initialize,
  initializeRequest,
  notification,
  request,
  rpc,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import {
  changedLists,
  LISTS_CHANGED,
  logged,
  onBothStores,
  placed,
  received,
  untilServed,
} from '../lib/recovery.js';

const SHARED = { affinity: 'shared', upstream: 'mcp_recover off;' };

async function behindEdges(lab, start, options) {
  const daemon = await lab.typescript({ daemon: true, ...options });
  return { daemon, edges: await start({ servers: [daemon], ...SHARED }) };
}

onBothStores('official clients work together and in turn', async (lab, start) => {
  const { daemon, edges } = await behindEdges(lab, start);

  for (const sdk of ['typescript', 'python', 'typescript2']) {
    const report = await lab.load(edges, { sdk, sessions: 10, concurrency: 5 }).finish();
    assertCleanRun(report, 10);
    assert.deepEqual(report.httpFailures, []);
  }
  const count = (fields) => daemon.ledger.requests(fields).length;
  assert.equal(count({ rpc: 'initialize' }), 1);
  assert.equal(count({ rpc: 'notifications/initialized' }), 1);
  assert.equal(count({ method: 'DELETE' }) + count({ method: 'GET' }), 0);

  const direct = await request(daemon, { body: initializeRequest() });
  assert.match(direct.text, /Server already initialized/);
});

for (const json of [false, true]) {
  const form = json ? 'JSON' : 'SSE';

  onBothStores(
    `ten clients with the same ids get their own ${form} results`,
    async (lab, start) => {
      const { daemon, edges } = await behindEdges(lab, start, { json });
      const sessions = await times(10, () => initialize(edges));
      const ids = [0, 1, '1', 'a "b" é', Number.MAX_SAFE_INTEGER];

      const ask = async (session, client, id) => {
        const tag = `${client}-${ids.indexOf(id)}`;
        const params = { name: 'progress', arguments: { tag, block: true, steps: client + 1 } };
        const answer = await session.post(
          rpc('tools/call', { ...params, _meta: { progressToken: id } }, id),
        );
        assert.ok(answer.message.result);
        assert.equal(answer.message.id, id);
        assert.deepEqual(
          answer.messages.slice(0, -1).map((m) => [m.params.progressToken, m.params.total]),
          Array(json ? 0 : client + 1).fill([id, client + 1]),
        );
      };
      const asked = sessions.flatMap((session, client) =>
        ids.map((id) => ask(session, client, id)),
      );
      await waitFor(() => daemon.ledger.calls().length === asked.length);

      await times(10, async (client) => {
        const answer = await sessions[client].post(toolCall('echo', { text: `${client}` }, 2));
        assert.deepEqual([answer.message.id, answer.value.text], [2, `${client}`]);
      });
      daemon.ledger.calls({ tool: 'progress' }).forEach(({ tag }) => daemon.release(tag));
      await Promise.all(asked);
    },
  );
}

onBothStores("a cancellation reaches its own call and nobody else's", async (lab, start) => {
  const daemon = await lab.scripted((exchange) => exchange.rpc === 'wait' || exchange.normal());
  const edges = await start({ servers: [daemon], ...SHARED });
  const sessions = await times(2, () => initialize(edges));
  const body = (client) => `{ "params": {"client": ${client}},\r\n"id" : 5, "method":"wait" }\n`;
  const calls = sessions.map((session, i) => session.post(body(i), { via: edges[0] }));
  await waitFor(() => received(daemon, 'wait').length === 2);

  const cancel = notification('notifications/cancelled', { requestId: 5 });
  assert.equal((await sessions[1].post(cancel, { via: edges.at(-1) })).status, 202);
  const { message: sent } = await waitFor(() => received(daemon, 'notifications/cancelled')[0]);
  const { requestId } = sent.params;
  const hit = received(daemon, 'wait').filter(({ message }) => message.id === requestId);
  assert.deepEqual(
    hit.map(({ message }) => message.params.client),
    [1],
  );

  received(daemon, 'wait').forEach((exchange) => exchange.result(exchange.message.params));
  for (const [client, { message }] of (await Promise.all(calls)).entries()) {
    assert.deepEqual([message.id, message.result], [5, { client }]);
  }
  assert.equal(received(daemon, 'notifications/cancelled').length, 1);
});

onBothStores('GET, batches and DELETE stop at the edge', async (lab, start) => {
  const daemon = await lab.scripted();
  const edges = await start({ servers: [daemon], ...SHARED });
  const params = { capabilities: { sampling: {}, roots: {} } };
  const [leaver, stayer] = await times(2, () => initialize(edges, { params }), 1);
  assert.notEqual(leaver.id, stayer.id);
  assert.deepEqual(stayer.initializeAnswer.message.result, leaver.initializeAnswer.message.result);
  assert.deepEqual(daemon.requests[0].message.params.capabilities, {});

  assert.equal((await leaver.listen()).status, 405);
  for (const body of [[toolCall()], '{"id":1,"id":2,"method":"ping"}', 'not JSON']) {
    const { status } = await assertOutcome(await leaver.post(body), 'unclassifiable');
    assert.equal(status, 400);
  }
  assert.equal((await leaver.delete({ via: edges[0] })).status, 200);
  await assertNotFound(await leaver.call('whoami', {}, { via: edges[0] }), 'session_deleted');

  assert.equal(daemon.requests.length, 2);
  assert.equal((await stayer.whoami()).server, daemon.name);
});

onBothStores('an idle client does not take the daemon with it', async (lab, start) => {
  const daemon = await lab.scripted();
  const upstream = 'mcp_idle_timeout 3s; mcp_max_sessions per_client=1; mcp_recover off;';
  const edges = await start({ servers: [daemon], ...SHARED, upstream });
  const idler = await placed(edges, [daemon]);

  const admitted = async () => (await request(edges[0], { body: initializeRequest() })).sessionId;
  const id = await waitFor(admitted, 'the first session to end');
  assert.equal((await idler.session.with({ id }).whoami()).session, idler.backendId);
  await assertNotFound(await idler.session.call(), 'session_idle');
  assert.deepEqual(daemon.deletes(), []);
});

onBothStores("the daemon's restart costs one handshake and no call", async (lab, start) => {
  const { daemon, edges } = await behindEdges(lab, start);
  const peers = await times(10, () => connect(edges));

  await daemon.restart();
  await times(10, async (i) => {
    assert.equal((await peers[i].call('echo', { text: `${i}` })).text, `${i}`);
    await waitFor(() => changedLists(peers[i].notifications).length === LISTS_CHANGED.length);
  });
  assert.equal(daemon.ledger.requests({ rpc: 'initialize' }).length, 2);
  assert.equal(daemon.ledger.calls().length, 10);
});

onBothStores('each server has its own session, and stands in for another', async (lab, start) => {
  const servers = await times(2, () => lab.scripted());
  const edges = await start({ servers, ...SHARED });
  const clients = await times(6, () => placed(edges, servers), 1);
  for (const server of servers) assert.equal(received(server, 'initialize').length, 1);

  await servers[0].kill();
  for (const { session } of clients) assert.equal((await session.whoami()).server, servers[1].name);
  assert.equal(received(servers[1], 'initialize').length, 1);

  await servers[1].kill();
  await assertFailedCall(
    await clients[0].session.post(rpc('ping', {}, 7)),
    7,
    'server_unreachable',
  );
});

onBothStores('the one initialize is not wasted by a fault after it', async (lab, start) => {
  const daemon = await lab.scripted((exchange) =>
    exchange.rpc === 'notifications/initialized' ? exchange.drop() : exchange.normal(),
  );
  const session = await initialize(await start({ servers: [daemon], ...SHARED }));
  assert.equal((await session.whoami()).server, daemon.name);
  assert.equal(received(daemon, 'initialize').length, 1);
});

test('losing the store locks everyone out until the daemon restarts', async (lab) => {
  const daemon = await lab.typescript({ daemon: true });
  const forgetful = { http: 'mcp_state_path off;', secrets: [lab.secret()] };
  const edge = await lab.edge({ servers: [daemon], ...SHARED, ...forgetful });
  const session = await initialize(edge);

  await edge.reload();
  await session.whoami();
  await edge.restart();
  await assertRefusal(await request(edge, { body: initializeRequest() }), 503, 'servers_down');
  await logged([edge], 'the server refused the initialize');

  await daemon.restart();
  await untilServed(session);
  assert.equal((await (await initialize(edge)).whoami()).server, daemon.name);
});
