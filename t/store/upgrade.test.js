// Two zones of one nginx side by side, and an edge of the last release beside a new one.
import { api, upstreamStatus } from '../lib/admin.js';
import {
  createTask,
  legacySession,
  nodeServer,
  pollTask,
  scriptedTasks,
  sessionless,
} from '../lib/generations.js';
import {
  assert,
  assertNotFound,
  assertOutcome,
  eventually,
  initialize,
  initializeRequest,
  needsReleased,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { FIRST_RELEASE } from '../lib/nginx-conf.js';
import { untilStatus } from '../lib/outages.js';
import { loseSessions, placed, received } from '../lib/recovery.js';
import { endsStored, stored } from '../lib/stored.js';
import { deleted, PREFIX, setUp, untilKeys, untilMetric } from '../lib/store-faults.js';

for (const [name, change] of Object.entries({
  'a binary upgrade': (edge) => edge.upgrade(),
  'a reload that resizes the zone': (edge) => edge.reload({ affinity: 'size=2m' }),
})) {
  test(`a session in a call is neither evicted nor reaped across ${name}`, async (lab) => {
    const upstream = 'mcp_max_sessions per_server=3 evict; mcp_idle_timeout 2s;';
    const {
      server,
      edges: [edge],
    } = await setUp(lab, { count: 1, upgradable: true, upstream });
    server.handler = (exchange) => exchange.rpc === 'tools/call' || exchange.normal();
    const calls = times(3, async () => (await initialize(edge)).whoami());
    await waitFor(() => received(server, 'tools/call').length === 3);

    await change(edge);
    await untilStatus(edge, server, { sessions: 3 });
    for (let i = 0; i < 4; i++) {
      assert.equal((await request(edge, { body: initializeRequest() })).reason, 'servers_full');
    }
    assert.deepEqual(deleted(server), []);

    received(server, 'tools/call').forEach((exchange) => exchange.normal());
    await calls;
    await eventually(() => server.deletes().length, 3);
    await untilMetric(edge, 'edges', 1);
  });
}

test('an edge that stops gracefully leaves the list at once', async (lab) => {
  const { redis, edges } = await setUp(lab, { workers: 2 });
  await edges[0].stop();
  await eventually(() => redis.command('HLEN', `${PREFIX}edges`), 1);
});

test('an edge that is killed and started again takes its old place', async (lab) => {
  const {
    redis,
    edges: [edge],
  } = await setUp(lab, { count: 1 });
  const names = () => redis.command('HKEYS', `${PREFIX}edges`);
  const [old] = await names();
  await edge.kill();
  await edge.start();
  await eventually(async () => (await names()).map((name) => name === old), [false]);
});

/** Under a cap of two with `evict`: a session that lives, one that it has evicted and a deleted one. */
async function threeFates(server, edges) {
  const older = await times(2, () => placed(edges, [server]), 1);
  const live = await initialize(edges);
  const home = await live.whoami();
  const evicted = await waitFor(() => deleted(server)[0], 'the eviction');
  if (older[0].backendId !== evicted) older.reverse();
  const [dormant, ended] = older.map(({ session }) => session);
  await ended.delete();
  return { live, home, dormant, ended };
}

test(
  'what the first release has stored opens whole after an upgrade',
  needsReleased,
  async (lab) => {
    const upstream = 'mcp_recover on; mcp_tasks on; mcp_max_sessions per_client=2 evict;';
    const {
      redis,
      server,
      edges: [old],
      options,
    } = await setUp(lab, { count: 1, released: FIRST_RELEASE, upstream });
    const { live, home, dormant, ended } = await threeFates(server, old);
    const tasks = await scriptedTasks(lab);
    await old.reload({ servers: [tasks, `${server.address} backup`] });
    const taskId = await createTask(old, { id: 'task-1' });
    await untilKeys(redis, 's:*', 4);
    await old.stop();

    const [via] = await lab.edges(1, {
      ...options,
      released: false,
      servers: [server, `${tasks.address} backup`],
    });
    assert.deepEqual(await live.whoami({ via }), home);
    await assertNotFound(await ended.call('whoami', {}, { via }), 'session_deleted');
    await assertOutcome(await dormant.call('whoami', {}, { via }), 'recovered');
    await assertOutcome(await pollTask(via, taskId), 'task_routed');
    assert.equal(received(tasks, 'tasks/get').length, 1);

    loseSessions(server);
    await assertOutcome(await live.call('whoami', {}, { via }), 'recovered');
  },
);

/** Stops an edge of the last release, and starts this build on the same Redis. */
async function upgrade(lab, old, changes) {
  await old.stop();
  return (await lab.edges(1, { ...old.options, released: false, ...changes }))[0];
}

test(
  "the last release's live, dormant and ended sessions open whole",
  needsReleased,
  async (lab) => {
    const upstream = 'mcp_recover on; mcp_max_sessions per_client=2 evict;';
    const { redis, server, edges } = await setUp(lab, { count: 1, released: true, upstream });
    const { live, home, dormant, ended } = await threeFates(server, edges);
    await untilKeys(redis, 's:*', 3);
    await endsStored(lab);

    const via = await upgrade(lab, edges[0]);
    assert.deepEqual(await live.whoami({ via }), home);
    await assertNotFound(await ended.call('whoami', {}, { via }), 'session_deleted');
    await assertOutcome(await dormant.call('whoami', {}, { via }), 'recovered');
    loseSessions(server);
    await assertOutcome(await live.call('whoami', {}, { via }), 'recovered');

    const [original, ...others] = received(server, 'initialize').map(
      ({ message }) => message.params,
    );
    assert.deepEqual(others, Array(4).fill(original));
  },
);

test(
  "the last release's pending DELETEs and remembered headers are used",
  needsReleased,
  async (lab) => {
    const location = 'mcp_remember_headers Authorization X-Tenant;';
    // The shorter timeout below takes effect up to a twentieth of this one late.
    const upstream = 'mcp_idle_timeout 60s;';
    const { redis, server, edges } = await setUp(lab, {
      count: 1,
      released: true,
      location,
      upstream,
    });
    const open = (name) => initialize(edges, { token: name, headers: { 'x-tenant': name } });
    const [revoked, idle] = [await open('revoked'), await open('idle')];
    const homes = [await revoked.whoami(), await idle.whoami()];
    await untilKeys(redis, 's:*', 2);
    server.handler = (exchange) => exchange.reply(503);
    await api(edges[0], 'end', { id: revoked.id });
    await waitFor(() => server.deletes().length, 'a DELETE to fail');
    await edges[0].stop();

    const failed = server.deletes().length;
    server.handler = (exchange) => exchange.normal();
    await upgrade(lab, edges[0], { upstream: 'mcp_idle_timeout 1s;' });
    const sent = () => server.deletes().slice(failed);
    await waitFor(() => sent().length === 2, 'both DELETEs', 60_000);
    assert.deepEqual(
      Object.fromEntries(
        sent().map(({ session, headers }) => [
          session,
          [headers.authorization, headers['x-tenant']],
        ]),
      ),
      {
        [homes[0].session]: ['Bearer revoked', 'revoked'],
        [homes[1].session]: ['Bearer idle', 'idle'],
      },
    );
  },
);

test("the last release's tasks, keys and request states route", needsReleased, async (lab) => {
  const servers = await times(3, () =>
    lab.scripted((exchange) => {
      const { name, requestState, arguments: args } = exchange.message.params;
      const from = { server: exchange.backend.name, got: requestState };
      if (name === 'work')
        return exchange.result({ resultType: 'task', taskId: args.id, ttlMs: null, ...from });
      if (name === 'ask' && !requestState)
        return exchange.result({ resultType: 'input_required', requestState: 'one', ...from });
      return exchange.result({ resultType: 'complete', ...from });
    }),
  );
  const { redis, edges } = await setUp(lab, {
    count: 1,
    released: true,
    servers,
    upstream: 'mcp_tasks on; mcp_request_state on;',
    location: 'mcp_key $http_x_conversation;',
  });
  const call = (params, options) =>
    sessionless('tools/call', { arguments: {}, ...params }, options);
  const result = async (edge, sent) => (await request(edge, sent)).message.result;
  const keyed = (i) => call({ name: 'whoami' }, { headers: { 'x-conversation': `key ${i}` } });

  const tasks = await times(
    3,
    (i) => result(edges[0], call({ name: 'work', arguments: { id: `task-${i}` } })),
    1,
  );
  const keys = await times(6, (i) => result(edges[0], keyed(i)), 1);
  const asked = await times(3, () => result(edges[0], call({ name: 'ask' })), 1);
  await untilKeys(redis, 's:*', 9);

  // Whatever is not routed by what was stored goes to this one.
  const stray = await lab.scripted();
  const via = await upgrade(lab, edges[0], {
    servers: [stray, ...servers.map(({ address }) => `${address} backup`)],
  });
  for (const { taskId, server } of tasks) {
    assert.equal((await pollTask(via, taskId)).message.result.server, server);
  }
  assert.deepEqual(await times(6, (i) => result(via, keyed(i))), keys);
  for (const { requestState, server } of asked) {
    assert.deepEqual(await result(via, call({ name: 'ask', requestState })), {
      resultType: 'complete',
      server,
      got: 'one',
    });
  }
  assert.deepEqual(stray.requests, []);
});

test("the last release's legacy routes open", needsReleased, async (lab) => {
  const servers = await times(2, () => nodeServer(lab, 'legacy'));
  const { redis, edges, options } = await setUp(lab, { count: 1, released: true, servers });
  const sessions = await times(2, () => legacySession(edges), 1);
  await untilKeys(redis, 's:*', 2);

  const [via] = await lab.edges(1, { ...options, released: false });
  for (const { call } of sessions) assert.deepEqual(await call({ via }), await call());
});

test('an edge of the last release works beside a new one', needsReleased, async (lab) => {
  const upstream = 'mcp_recover on; mcp_idle_timeout 2s;';
  const {
    server,
    edges: [current],
    options,
  } = await setUp(lab, { count: 1, upstream });
  const [old] = await lab.edges(1, { ...options, released: true });

  for (const [one, other] of [
    [old, current],
    [current, old],
  ]) {
    const [listener, idle, ended] = await times(3, () => initialize(one));
    const stream = await listener.listen({ via: other });
    const [listening, first] = await Promise.all([listener.whoami(), idle.whoami({ via: other })]);
    await stored(lab, (await ended.whoami()).session);
    await api(other, 'end', { id: ended.id });
    await eventually(async () => (await ended.call()).reason, 'session_revoked');

    await waitFor(() => deleted(server).includes(first.session), 'the idle session to be reaped');
    const second = await idle.whoami({ via: other });
    assert.notEqual(second.session, first.session);
    assert.deepEqual(await idle.whoami(), second);
    assert.deepEqual(await listener.whoami(), listening);
    stream.close();
  }

  await eventually(() => server.deletes().length, received(server, 'initialize').length);
  assert.equal(new Set(deleted(server)).size, server.deletes().length);
  await eventually(async () => (await upstreamStatus(current)).reaps_pending, 0);
  await untilStatus(current, server, { reaps_pending: 0 });
});
