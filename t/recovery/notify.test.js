// mcp_recover notify: which calls get the notice, after each way of losing state.
import http from 'node:http';
import { once } from 'node:events';
import { json } from 'node:stream/consumers';
import { api, withAdmin } from '../lib/admin.js';
import { notification, rpc, toolCall } from '../lib/client.js';
import { assert, initialize, request, shared, test, times, waitFor } from '../lib/harness.js';
import { assertNotice, NOTICE, unusedSession, wipes } from '../lib/notice.js';
import { untilQueued } from '../lib/outages.js';
import { scrape } from '../lib/prometheus.js';
import { loseSessions, received, reloadAll } from '../lib/recovery.js';
import { bothStores, MEMORY, testOn } from '../lib/stores.js';

const stores = bothStores((options) => withAdmin({ http: 'mcp_recover notify;', ...options }));
const onBothStores = testOn(stores);
const onOneStore = testOn({ [MEMORY]: stores[MEMORY] });

const workers = shared((lab) => times(2, () => lab.typescript()));
const forget = (servers) => Promise.all(servers.map((server) => server.control('forget', {})));

async function staged(edges) {
  const session = await initialize(edges);
  return Object.assign(session, { home: (await session.call('use_env')).value });
}

/** Sends a request's header. The returned function sends its body, and resolves to the response. */
async function begin(lab, edge, session) {
  const slow = http.request(edge.url, {
    method: 'POST',
    agent: false,
    headers: {
      accept: 'application/json, text/event-stream',
      'content-type': 'application/json',
      'mcp-session-id': session.id,
      expect: '100-continue',
    },
  });
  lab.closeFirst(() => slow.destroy());
  await once(slow, 'continue');
  return async (body) => (await once(slow.end(JSON.stringify(body)), 'response'))[0];
}

async function assertToldOnce(session, servers) {
  const answer = await session.call('wipe');
  assertNotice(answer);
  assert.equal((await answer.logged()).mcp_outcome, 'notified');
  assert.equal((await session.call('use_env')).value.env, 'staging');
  assert.equal((await session.call('wipe')).value.wiped, 'staging');
  assert.equal(wipes(servers, 'production'), 0);
}

onBothStores('only a tool call is told of a restart, and only once', async (lab, start) => {
  const servers = await workers();
  const edges = await start({ servers, upstream: 'mcp_call_metrics on;' });
  const session = await staged(edges);

  await forget(servers);
  await assertToldOnce(session, servers);

  for (let round = 0; round < 2; round++) {
    await forget(servers);
    assert.ok((await session.post(rpc('tools/list'))).message.result.tools);
  }
  await assertToldOnce(session, servers);

  const pages = await Promise.all(edges.map((edge) => scrape(edge)));
  const total = (...sample) => pages.reduce((sum, page) => sum + page.value(...sample), 0);
  assert.equal(total('notices_total'), 2);
  assert.equal(total('requests_total', { outcome: 'notified' }), 2);
  for (const edge of edges) {
    const { text } = await request(edge, { path: '/metrics' });
    assert.match(text, /call_duration_seconds_count/);
    assert.doesNotMatch(text, /result="tool_error"/);
  }
});

onBothStores('a session that has called no tool recovers silently', async (lab, start) => {
  const servers = await workers();
  const edges = await start({ servers, workers: 1 });
  const [direct, listed] = await times(2, () => unusedSession(edges));

  await forget(servers);
  await listed.post(rpc('tools/list'));
  for (const session of [direct, listed]) assert.ok((await session.call('use_env')).value);

  // that first call counts, and a notice leaves nothing to tell of
  await forget(servers);
  for (const session of [direct, listed]) assertNotice(await session.call('wipe'));
  await forget(servers);
  for (const session of [direct, listed]) assert.ok((await session.call('use_env')).value);
});

onBothStores('a drain with "move" is told', async (lab, start) => {
  const servers = await workers();
  const edges = await start({ servers });
  const session = await staged(edges);
  const home = servers.find(({ name }) => name === session.home.server);
  await api(edges[0], 'drain', { server: home.address, move: true });
  await waitFor(() => home.ledger.deletes(session.home.session).length, 'the DELETE');
  await assertToldOnce(session, servers);
});

onBothStores('an eviction is told', async (lab, start) => {
  const servers = await workers();
  const edges = await start({ servers, upstream: 'mcp_max_sessions per_client=1 evict;' });
  const session = await staged(edges);
  const other = await waitFor(() => initialize(edges[0]).catch(() => null), 'an eviction');
  await other.delete();
  await reloadAll(edges, { upstream: '' });
  await assertToldOnce(session, servers);
});

onBothStores("a server's own new id is told", async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server] });
  const session = await staged(edges);
  server.handler = (x) => x.result({}, { 'Mcp-Session-Id': 'renamed' });
  await (await session.post(rpc('ping'), { via: edges[0] })).logged();
  server.handler = (x) => x.normal();
  const pinged = async (via) => {
    await session.post(rpc('ping'), { via });
    return received(server, 'ping').at(-1).session === 'renamed';
  };
  for (const edge of edges) await waitFor(() => pinged(edge), 'the new id');

  assertNotice(await session.call('wipe'));
  assert.equal((await session.whoami()).session, 'renamed');
});

onBothStores(
  "each client of a shared daemon is told of the daemon's restart",
  async (lab, start) => {
    const daemon = await lab.typescript({ daemon: true });
    const edges = await start({ servers: [daemon], affinity: 'shared', workers: 1 });
    const [first, second] = await times(2, () => staged(edges), 1);
    const unused = await unusedSession(edges);

    await daemon.restart();
    await assertToldOnce(first, [daemon]);
    await second.post(rpc('tools/list'));
    await assertToldOnce(second, [daemon]);
    assert.ok((await unused.call('whoami')).value);
  },
);

onBothStores('every call that arrived before the notice went out gets it', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server], upstream: 'mcp_queue 100;' });
  const session = await staged(edges);

  // this one's body comes only after the others have been answered
  const finish = await begin(lab, edges.at(-1), session);

  loseSessions(server);
  await server.kill();
  const calls = edges.map((via) => times(4, () => session.call('wipe', {}, { via }), 4));
  for (const edge of edges) await untilQueued(edge, 4);
  await server.start();
  (await Promise.all(calls)).flat().forEach(assertNotice);

  const response = await finish(toolCall('wipe'));
  assert.match((await json(response)).result.content[0].text, NOTICE);

  for (const via of edges) assert.ok((await session.whoami({ via })).server);
  const sent = received(server, 'tools/call').filter((x) => x.session !== session.home.session);
  assert.ok(sent.every(({ message }) => message.params.name === 'whoami'));
});

onBothStores(
  'a call that ends on the old server after the notice is told of',
  async (lab, start) => {
    const servers = await times(2, () => lab.scripted());
    const edges = await start({ servers, keepalive: 0, workers: 1 });
    const session = await staged(edges);
    const home = servers.find(({ name }) => name === session.home.server);

    // as at SIGTERM, the server finishes what it has and takes nothing more
    home.handler = () => {};
    const late = session.call('use_env', {}, { via: edges[0] });
    const running = await waitFor(() => received(home, 'tools/call')[1]);
    home.server.close();
    assertNotice(await session.call('wipe', {}, { via: edges.at(-1) }));
    running.normal();
    assert.equal((await late).value.server, home.name);
    await (await late).logged();

    // these follow the worker's read of the record, and its write, on one connection to Redis
    await times(2, () => api(edges[0], 'lookup', { id: session.id }), 1);

    assertNotice(await session.call('wipe', {}, { via: edges[0] }));
    assert.notEqual((await session.whoami({ via: edges[0] })).server, home.name);
  },
);

onBothStores('a move to a server that keeps no session is told', async (lab, start) => {
  const [server, stateless] = [(await workers())[0], await lab.typescript({ stateless: true })];
  const edges = await start({ servers: [server] });
  const session = await staged(edges);
  await reloadAll(edges, { servers: [`${server.address} down`, stateless] });

  assertNotice(await session.call('wipe'));
  assert.equal((await session.whoami()).server, stateless.name);
  assert.equal(wipes([stateless], 'production'), 0);
});

onOneStore('a batch counts as a call, and none of it runs with a notice', async (lab, start) => {
  const server = await lab.scripted();
  const session = await initialize(await start({ servers: [server] }));
  await session.post([rpc('ping'), toolCall('use_env')]);
  loseSessions(server);

  assert.equal((await session.post([rpc('ping')])).status, 202);
  const before = server.requests.length;
  const answer = await session.post([
    toolCall('wipe', {}, 'a'),
    notification('notifications/progress'),
    rpc('ping', {}, 7),
    rpc('tools/call', { name: 'wipe', task: {} }, 8),
  ]);
  const [call, ...others] = JSON.parse(answer.text);
  assertNotice({ status: answer.status, message: call });
  assert.deepEqual(
    [call.id, ...others.map(({ id, error }) => [id, error.data.reason])],
    ['a', [7, 'notified'], [8, 'notified']],
  );
  assert.equal(server.requests.length, before);
  assert.ok((await session.whoami()).server);
});

onOneStore('a call is seen behind large parameters, and with no id', async (lab, start) => {
  const server = await lab.scripted();
  const session = await initialize(await start({ servers: [server] }));
  const params = { name: 'use_env', arguments: { text: 'x'.repeat(400_000) } };
  const late = { params, jsonrpc: '2.0', id: 1, method: 'tools/call' };
  assert.ok((await session.post(late)).value);
  loseSessions(server);
  await session.post(rpc('ping'));

  // nobody reads the answer to a notification
  assert.equal((await session.post(notification('tools/call', { name: 'wipe' }))).status, 202);
  assertNotice(await session.post(late));
  assert.equal(received(server, 'tools/call').length, 1);
});

onBothStores(
  'a call that the client cancels while it waits leaves the notice to the next',
  async (lab, start) => {
    const server = await lab.scripted();
    const [edge] = await start({ servers: [server], upstream: 'mcp_queue 100;' });
    const session = await staged(edge);
    loseSessions(server);
    await server.kill();

    const call = session.post(toolCall('wipe', {}, 'given-up'));
    await untilQueued(edge, 1);
    const cancel = session.post(notification('notifications/cancelled', { requestId: 'given-up' }));
    assert.equal((await (await call).logged()).mcp_outcome, 'cancelled');
    await server.start();
    await cancel;

    assertNotice(await session.call('wipe'));
  },
);

onOneStore('a notice that crosses its cancellation is given again', async (lab, start) => {
  const servers = await workers();
  const [edge] = await start({ servers, workers: 1 });
  const session = await staged(edge);
  await forget(servers);

  const finish = await begin(lab, edge, session);
  assertNotice(await session.post(toolCall('wipe', {}, 'given-up')));
  const response = await finish(notification('notifications/cancelled', { requestId: 'given-up' }));
  assert.equal(response.statusCode, 202);

  await assertToldOnce(session, servers);
});

onOneStore(
  'a call that its cancellation overtakes does not use up the notice',
  async (lab, start) => {
    const servers = await workers();
    const [edge] = await start({ servers, workers: 1 });
    const session = await staged(edge);
    await forget(servers);

    const finish = await begin(lab, edge, session);
    await session.post(notification('notifications/cancelled', { requestId: 'given-up' }));
    await once((await finish(toolCall('wipe', {}, 'given-up'))).resume(), 'end');

    await assertToldOnce(session, servers);
  },
);

onOneStore('a call under "on" is not forgotten when "notify" returns', async (lab, start) => {
  const servers = await workers();
  const [edge] = await start({ servers });
  const session = await initialize(edge);
  await edge.reload({ http: 'mcp_recover on;' });
  await session.call('use_env');
  await forget(servers);
  await session.post(rpc('ping'));
  await edge.reload({ http: 'mcp_recover notify;' });
  await assertToldOnce(session, servers);
});

test('without Redis, a restart of nginx keeps what each session is owed', async (lab) => {
  const servers = await workers();
  const [edge] = await stores[MEMORY](lab, { servers });
  const [owed, told] = await times(2, () => staged(edge));
  const unused = await initialize(edge);
  await forget(servers);
  await owed.post(rpc('ping'));
  await assertToldOnce(told, servers);

  await edge.restart();
  await assertToldOnce(owed, servers);
  assert.equal((await told.call('wipe')).value.wiped, 'staging');
  assert.ok((await unused.whoami()).server);
});
