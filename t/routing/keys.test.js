// mcp_key.
import { api, OWNER, serverStatus, stores, upstreamStatus } from '../lib/admin.js';
import { createTask, pollTask, scriptedTasks, sessionless } from '../lib/generations.js';
import {
  assert,
  assertFailedCall,
  assertOutcome,
  eventually,
  initialize,
  range,
  request,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { untilQueued, untilStatus } from '../lib/outages.js';
import { scrape } from '../lib/prometheus.js';
import { MEMORY, REDIS, testOn } from '../lib/stores.js';
import { Subscription } from '../lib/streams.js';

const location = 'mcp_key $http_x_conversation;';
const onBothStores = testOn(stores);

const of = (key, user) => ({ headers: { 'x-conversation': key, 'x-user': user } });
const call = (key, user) =>
  sessionless('tools/call', { name: 'whoami', arguments: {} }, of(key, user));
const place = async (edge, key, user) => (await request(edge, call(key, user))).value.server;
const places = (edge, count) => times(count, (i) => place(edge, `key ${i}`), 4);
const scripted = (lab, count) => times(count, () => lab.scripted());

const countKeys = async (edge) =>
  (await upstreamStatus(edge)).servers.reduce((sum, { keys }) => sum + keys, 0);

onBothStores(
  'keys stay when servers are added, and only a drained one loses its own',
  async (lab, start) => {
    const servers = await scripted(lab, 5);
    const edges = await start({ servers: servers.slice(0, 3), location });
    const before = await places(edges[0], 30);
    assert.equal(new Set(before).size, 3);

    await Promise.all(edges.map((edge) => edge.reload({ servers })));
    assert.deepEqual(await places(edges.at(-1), 30), before);
    await eventually(() => countKeys(edges.at(-1)), 30);
    assert.equal((await scrape(edges.at(-1))).value('keys'), 30);

    await api(edges[0], 'drain', { server: servers[0].address });
    await untilStatus(edges, servers[0], { drain: 'draining', stoppable: false });
    assert.deepEqual(await places(edges[0], 30), before);

    await api(edges[0], 'drain', { server: servers[0].address, move: true });
    await untilStatus(edges, servers[0], { drain: 'moving' });
    const after = await places(edges[0], 30);
    assert.deepEqual(
      after.map((name, i) => name !== before[i]),
      before.map((name) => name === servers[0].name),
    );
    await untilStatus(edges, servers[0], { keys: 0, stoppable: true });

    await api(edges[0], 'undrain', { server: servers[0].address });
    await eventually(() => places(edges.at(-1), 30), after);
  },
);

onBothStores('requests that meet a new key at once agree on a server', async (lab, start) => {
  const edges = await start({ servers: await scripted(lab, 3), location });
  for (const key of range(15)) {
    const met = await times(6, (i) => place(edges[i % edges.length], `new ${key}`));
    assert.equal(new Set(met).size, 1);
  }
});

test("the upstream's balancer places a new key", async (lab) => {
  const [heavy, light] = await scripted(lab, 2);
  const edge = await lab.edge({ servers: [`${heavy.address} weight=3`, light], location });
  assert.equal((await places(edge, 20)).filter((name) => name === heavy.name).length, 15);

  for (const balancer of [
    'least_conn;',
    'random two;',
    'hash $http_x_user consistent;',
    'ip_hash;',
  ]) {
    await edge.reload({ balancer });
    const placed = await times(8, (i) => place(edge, `${balancer} ${i}`, 'ann'));
    assert.ok(!balancer.includes('hash') || new Set(placed).size === 1);
  }
});

test('an empty value and a request that is not MCP have no key', async (lab) => {
  const [edge] = await stores[MEMORY](lab, {
    servers: await scripted(lab, 2),
    location,
    workers: 1,
  });
  assert.equal(new Set(await times(4, () => place(edge, ''), 1)).size, 2);
  await assertOutcome(await request(edge, { ...of('a'), body: { method: 'card' } }), 'passed');
  await assertOutcome(await (await initialize(edge, of(''))).call(), 'routed');
  assert.equal(await countKeys(edge), 0);
});

test('each owner has keys of their own, and Redis has only hashes', async (lab) => {
  const redis = await lab.redis();
  const options = {
    servers: await scripted(lab, 2),
    location: location + OWNER,
    workers: 1,
    redis,
  };
  const [edge] = await stores[REDIS](lab, options);
  assert.notEqual(await place(edge, 'tell-tale', 'ann'), await place(edge, 'tell-tale', 'bob'));
  const records = await redis.keys('*:s:*');
  const stored = await redis.pipeline(records.map((name) => ['GET', name]));
  assert.equal(records.length, 2);
  assert.ok(
    ![...stored, ...(await redis.keys('*'))].some((text) => /tell-tale|ann|bob/.test(text)),
  );
});

onBothStores('a key moves for good when its server is dead or removed', async (lab, start) => {
  const servers = await scripted(lab, 3);
  const edges = await start({ servers, location, keepalive: 0 });
  const named = (name) => servers.find((server) => server.name === name);
  const dead = named(await place(edges[0], 'a'));
  await dead.kill();
  const second = await place(edges.at(-1), 'a');
  await dead.start();
  await eventually(() => place(edges[0], 'a'), second);

  const rest = servers.filter((server) => server !== named(second));
  await Promise.all(edges.map((edge) => edge.reload({ servers: rest })));
  const answer = await request(edges[0], call('a'));
  assert.notEqual(answer.value.server, second);
  await assertOutcome(answer, 'key_routed');
});

test('a key leaves an unhealthy server, but not one that failed a call', async (lab) => {
  const servers = await scripted(lab, 2);
  const check = 'mcp_health_check interval=100ms fails=1 uri=/health;';
  servers.forEach((server) => (server.handler = (x) => (x.message ? x.normal() : x.reply(200))));
  const [edge] = await stores[MEMORY](lab, { servers, location: location + check });
  const name = await place(edge, 'a');
  const server = servers.find((each) => each.name === name);
  const well = server.handler;

  server.handler = (x) => (x.message ? x.drop() : x.reply(200));
  const sent = call('a');
  await assertFailedCall(await request(edge, sent), sent.body.id, 'server_failed');
  server.handler = well;
  assert.equal(await place(edge, 'a'), name);

  server.handler = (x) => x.reply(500);
  await untilStatus(edge, server, { health: 'unhealthy' });
  assert.notEqual(await place(edge, 'a'), name);
});

test("under mcp_queue, a call waits for its key's busy server", async (lab) => {
  const held = [];
  const servers = await times(2, () => lab.scripted((x) => held.push(x)));
  const limited = servers.map(({ address }) => `${address} max_conns=1`);
  const [edge] = await stores[MEMORY](lab, {
    servers: limited,
    location,
    upstream: 'mcp_queue 5;',
    workers: 1,
  });
  const both = times(2, () => place(edge, 'a'));
  await untilQueued(edge, 1);
  const first = await waitFor(() => held[0]);
  assert.equal((await serverStatus(edge, first.backend)).queued, 1);
  first.normal();
  (await waitFor(() => held[1])).normal();
  assert.deepEqual(await both, [first.backend.name, first.backend.name]);
  assert.equal((await serverStatus(edge, first.backend)).queued, 0);
});

onBothStores('a key lasts while it is used, and for mcp_idle_timeout more', async (lab, start) => {
  const edges = await start({
    servers: await scripted(lab, 3),
    location,
    upstream: 'mcp_idle_timeout 3s;',
  });
  const first = await place(edges[0], 'used');
  await place(edges[0], 'unused');
  await eventually(() => countKeys(edges[0]), 2);
  await waitFor(async () => {
    assert.equal(await place(edges[0], 'used'), first);
    return (await countKeys(edges[0])) === 1;
  });
  assert.equal(await place(edges.at(-1), 'used'), first);
  await eventually(() => countKeys(edges[0]), 0);
  await assertOutcome(await request(edges[0], call('used')), 'key_routed');
});

test('a cached key needs no Redis, and is written back to one that lost it', async (lab) => {
  const redis = await lab.redis();
  const [edge, other] = await stores[REDIS](lab, {
    servers: await scripted(lab, 3),
    location,
    redis,
  });
  const before = await places(edge, 6);
  const scripts = async () => (await scrape(edge)).value('store_latency_seconds_count');
  const [began, counted] = [Date.now(), await scripts()];
  await times(300, (i) => place(edge, `key ${i % 6}`), 4);
  assert.ok(
    (await scripts()) - counted <= 5 + (Date.now() - began) / 100,
    'only the periodic ones',
  );

  await redis.kill();
  assert.deepEqual(await places(edge, 6), before);
  const offline = await place(edge, 'offline');
  await redis.start();
  await eventually(async () => (await redis.keys('*:s:*')).length, 7);

  // An edge that had yet to reconnect would place the keys by itself.
  await other.restart();
  assert.deepEqual([await places(other, 6), await place(other, 'offline')], [before, offline]);
});

test('with mcp_store_failure closed, a key needs Redis', async (lab) => {
  const redis = await lab.redis();
  const options = {
    servers: await scripted(lab, 1),
    location,
    upstream: 'mcp_store_failure closed;',
    redis,
  };
  const [edge] = await lab.edges(1, options);
  await redis.kill();
  const sent = call('a');
  await assertFailedCall(await request(edge, sent), sent.body.id, 'store_unavailable');
});

test("a key past its client's bound is served, and not kept", async (lab) => {
  const redis = await lab.redis();
  const [edge] = await stores[REDIS](lab, {
    servers: await scripted(lab, 2),
    location: location + OWNER,
    redis,
  });
  await place(edge, 'first', 'ann');
  const [index] = await redis.keys('*:t:*');
  await redis.command('ZADD', index, ...range(9999).flatMap((i) => [2 * Date.now(), `other ${i}`]));

  await assertOutcome(await request(edge, call('one more', 'ann')), 'passed');
  await edge.waitForLog('mcp key is not kept');
  await assertOutcome(await request(edge, call('first', 'ann')), 'key_routed');
  await assertOutcome(await request(edge, call('one more', 'bob')), 'key_routed');
  assert.equal((await redis.keys('*:s:*')).length, 2);
});

test('a task goes before a key', async (lab) => {
  const servers = await times(2, () => scriptedTasks(lab));
  const edge = await lab.edge({ servers, location, upstream: 'mcp_tasks on;' });
  const taskId = await createTask(edge, { id: 'one' }, of('a'));
  await createTask(edge, { id: 'two' }, of('b'));
  const polled = await assertOutcome(await pollTask(edge, taskId, of('b')), 'task_routed');
  assert.equal(polled.mcp_server, servers[0].address);
});

onBothStores(
  "a listen goes to its key's server, keeps the key, and follows it",
  async (lab, start) => {
    const listens = [];
    const servers = await times(3, () =>
      lab.scripted((x) => {
        if (x.rpc !== 'subscriptions/listen') return x.normal();
        listens.push(x);
        x.stream();
        x.event({ jsonrpc: '2.0', method: 'notifications/subscriptions/acknowledged', params: {} });
      }),
    );
    const edges = await start({ servers, location, upstream: 'mcp_idle_timeout 3s;' });
    const first = await place(edges[0], 'a');
    await Subscription.acknowledged(null, edges.at(-1), of('a'));
    assert.equal(listens[0].backend.name, first);

    await sleep(4000); // longer than a key lasts by itself
    assert.equal(await countKeys(edges[0]), 1);

    await api(edges[0], 'drain', { server: listens[0].backend.address, move: true });
    const { backend } = await waitFor(() => listens[1]);
    assert.notEqual(backend.name, first);
    await eventually(() => place(edges[0], 'a'), backend.name);
    await backend.kill();
    const third = await waitFor(() => listens[2]);
    await eventually(() => place(edges[0], 'a'), third.backend.name);
  },
);
