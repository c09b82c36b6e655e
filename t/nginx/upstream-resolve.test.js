// Upstreams whose servers nginx looks up while it runs: `server NAME resolve`.
import { adminEdges, api, upstreamStatus } from '../lib/admin.js';
import { nameServer } from '../lib/dns.js';
import {
  assert,
  assertFailedCall,
  assertOutcome,
  assertRefusal,
  eventually,
  freePort,
  initialize,
  initializeRequest,
  needsNginx,
  nginxAtLeast,
  request,
  shared,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { untilStatus } from '../lib/outages.js';
import { scrape } from '../lib/prometheus.js';
import { placed } from '../lib/recovery.js';
import { MEMORY, REDIS } from '../lib/stores.js';

const resolving = (dns, port) => ({
  http: dns.directive,
  balancer: 'zone peers 256k;',
  servers: [`workers.test:${port} resolve`],
});

const pair = shared(async (lab) => {
  const port = await freePort();
  return times(2, (i) => lab.typescript({ host: `127.0.0.${i + 2}`, port }));
});

const hosts = (servers) => servers.map(({ host }) => host);

async function listed(edge) {
  const { servers } = await upstreamStatus(edge);
  return servers.flatMap(({ server, health }) => (health === 'unlisted' ? [] : [server])).sort();
}

/** Edges whose name stands for `servers`, until `resolveTo` gives it others. */
async function deploy(lab, redis, servers, options) {
  const dns = await nameServer(lab, hosts(servers));
  const edges = await adminEdges(lab, redis ? 2 : 1, {
    ...resolving(dns, servers[0].port),
    redis: redis?.patient,
    ...options,
  });

  async function resolveTo(wanted) {
    dns.ip = hosts(wanted);
    const addresses = wanted.map(({ address }) => address);
    for (const edge of edges) await eventually(() => listed(edge), addresses);
    for (const server of wanted) await untilStatus(edges, server, { unshared: false });
  }

  await resolveTo(servers);
  return { dns, edges, resolveTo };
}

const ON_1_27_3 = needsNginx('1.27.3');

function onBothStores(name, body) {
  test(`${name} (${MEMORY})`, ON_1_27_3, (lab) =>
    body((...args) => deploy(lab, undefined, ...args), lab),
  );
  test(`${name} (${REDIS})`, ON_1_27_3, (lab) =>
    body(async (...args) => deploy(lab, await lab.redis(), ...args), lab),
  );
}

test('nginx takes "resolve" from 1.27.3 on, and only with a zone', async (lab) => {
  const options = resolving(await nameServer(lab, '127.0.0.2'), await freePort());
  const zoned = await lab.checkConfig(options);
  const bare = await lab.checkConfig({ ...options, balancer: '' });

  assert.equal(bare.ok, false);
  assert.equal(zoned.ok, nginxAtLeast('1.27.3'), zoned.output);
  if (zoned.ok) assert.match(bare.output, /requires upstream "workers" .* to be in shared memory/);
  else assert.match(zoned.output, /invalid parameter "resolve"/);
});

onBothStores('a new address gets new sessions, and no older ones', async (start) => {
  const [old, added] = await pair();
  const { edges, resolveTo } = await start([old]);
  const before = await times(4, () => placed(edges, [old]));

  await resolveTo([old, added]);
  const after = await times(4, () => placed(edges, [old, added]), 1);

  assert.ok(after.some(({ home }) => home === added));
  for (const { session, backendId } of [...before, ...after]) {
    for (const via of edges) assert.equal((await session.whoami({ via })).session, backendId);
  }
});

onBothStores(
  'an address that leaves serves its own sessions until it stops',
  async (start, lab) => {
    const [stays] = await pair();
    const home = await lab.typescript({ host: '127.0.0.9', port: stays.port });
    const { edges, resolveTo } = await start([home], { keepalive: 0 });
    const { session, backendId } = await placed(edges, [home]);

    await resolveTo([stays]);
    for (const via of edges) {
      const answer = await session.call('whoami', {}, { via });
      const { upstream_addr, mcp_server } = await answer.logged();
      assert.deepEqual(
        [answer.value.session, upstream_addr, mcp_server],
        [backendId, home.address, home.address],
      );
      assert.equal((await placed([via], [stays])).home, stays);
    }

    await home.kill();
    for (const via of edges) {
      await eventually(
        async () => (await session.call('whoami', {}, { via })).reason,
        'server_gone',
      );
    }
  },
);

onBothStores(
  'a call on such an address gets its reply, and the session is deleted there',
  async (start) => {
    const [old, added] = await pair();
    const { edges, resolveTo } = await start([old], { upstream: 'mcp_recover on;' });
    const session = await initialize(edges, { params: { capabilities: { roots: {} } } });
    const asking = await session.open({ body: toolCall('roots') });
    const { id } = await asking.waitForMessage('roots/list');

    await resolveTo([added]);
    await session.post({ jsonrpc: '2.0', id, result: { roots: [] } });
    assert.equal((await asking.done).value.server, old.name);

    assert.equal((await session.whoami()).server, added.name);
    await eventually(() => old.ledger.live(), []);
  },
);

onBothStores(
  'a new server is not taken for the drained, dead one whose address it has',
  async (start, lab) => {
    const [stays] = await pair();
    const server = await lab.typescript({ host: '127.0.0.9', port: stays.port });
    const { edges, resolveTo } = await start([server], {
      upstream: 'mcp_recover on;',
      keepalive: 0,
    });
    const { session, backendId } = await placed(edges, [server]);
    await api(edges[0], 'drain', { server: server.address });
    await untilStatus(edges, server, { drain: 'draining' });

    await server.kill();
    for (const via of edges) await session.call('whoami', {}, { via });
    await resolveTo([stays]);
    await untilStatus(edges, server, { drain: 'serving' });
    await server.start();
    await resolveTo([server]);
    await untilStatus(edges, server, { drain: 'serving', health: 'up' });
    assert.notEqual((await session.whoami()).session, backendId);
    assert.equal((await placed(edges, [server])).home, server);
  },
);

onBothStores('a session and its stream are recovered from such an address', async (start) => {
  const [old, added] = await pair();
  const { edges, resolveTo } = await start([old], { upstream: 'mcp_recover on;' });
  const session = await initialize(edges);
  const stream = await session.listen();

  await resolveTo([added]);
  await assertOutcome(await session.call(), 'recovered');
  for (const via of edges) assert.equal((await session.whoami({ via })).server, added.name);

  assert.equal(added.ledger.opened().length, 1);
  await waitFor(() => added.ledger.streams().open === 1 && old.ledger.streams().open === 0);
  assert.equal(stream.state, 'open');
});

onBothStores('idle sessions are deleted on every address', async (start) => {
  const servers = await pair();
  const { edges } = await start(servers, { upstream: 'mcp_idle_timeout 1s;' });
  await waitFor(async () => {
    await initialize(edges);
    return servers.every(({ ledger }) => ledger.opened().length);
  });

  for (const { ledger } of servers) {
    await waitFor(() => !ledger.live().length, 'the sessions to be deleted');
    const deleted = ledger.deletes().map(({ session }) => session);
    assert.deepEqual(deleted.sort(), ledger.opened().sort());
  }
});

onBothStores('an idle session is deleted on an address that has left', async (start) => {
  const [old, added] = await pair();
  const { edges, resolveTo } = await start([old], { upstream: 'mcp_idle_timeout 2s;' });
  const session = await initialize(edges);
  const running = session.call('block');
  await waitFor(() => old.ledger.calls().length);

  await resolveTo([added]);
  old.release();
  await running;
  await eventually(() => old.ledger.live(), []);
});

onBothStores('the metrics and the admin API go by address', async (start) => {
  const [old, added] = await pair();
  const { edges, resolveTo } = await start([old]);
  const figures = async ({ address: server }) => {
    const { value } = await scrape(edges.at(-1));
    const { servers } = await upstreamStatus(edges.at(-1));
    const { health, sessions } = servers.find((row) => row.server === server);
    return [health, sessions, value('server_up', { server }), value('sessions', { server })];
  };
  await initialize(edges[0]);

  await resolveTo([old, added]);
  await eventually(() => figures(old), ['up', 1, 1, 1]);
  await eventually(() => figures(added), ['up', 0, 1, 0]);

  await api(edges[0], 'drain', { server: old.address });
  await times(3, () => initialize(edges[0]));
  await eventually(() => figures(added), ['up', 3, 1, 3]);

  await resolveTo([added]);
  await eventually(() => figures(old), ['unlisted', 1, undefined, 1]);
});

test(
  'a name that has gone refuses new sessions, and its old ones return with it',
  ON_1_27_3,
  async (lab) => {
    const servers = await pair();
    const { edges, resolveTo } = await deploy(lab, undefined, servers);
    const { session, backendId } = await placed(edges, servers);

    await resolveTo([]);
    const refusal = await request(edges[0], { body: initializeRequest() });
    await assertRefusal(refusal, 503, 'servers_down');
    assert.equal((await session.whoami()).session, backendId);

    // New workers have never seen the address. So soon after a start, DNS may still be coming up.
    await edges[0].reload();
    await assertFailedCall(await session.post(toolCall('whoami', {}, 7)), 7, 'server_unlisted');

    await resolveTo(servers);
    assert.equal((await session.whoami()).session, backendId);
  },
);

test('a reload needs no answer from DNS', ON_1_27_3, async (lab) => {
  const servers = await pair();
  const { dns, edges } = await deploy(lab, undefined, servers);
  const { session, backendId } = await placed(edges, servers);

  dns.hold();
  await edges[0].reload();
  assert.equal((await session.whoami()).session, backendId);
});

test('after a restart, a session waits for the first answer from DNS', ON_1_27_3, async (lab) => {
  const servers = await pair();
  const { dns, edges } = await deploy(lab, await lab.redis(), servers);
  const [edge, other] = edges;
  const { session, backendId } = await placed([edge], servers);

  const release = dns.hold();
  await other.stop();
  await edge.restart();
  await edge.waitForLog(' is up', 2);
  await assertFailedCall(await session.post(toolCall('whoami', {}, 7)), 7, 'server_unlisted');

  const waiting = session.whoami();
  release();
  assert.equal((await waiting).session, backendId);
});

test(
  'after a restart without Redis, an id waits for DNS to name its server',
  ON_1_27_3,
  async (lab) => {
    const servers = await pair();
    const options = { secrets: [lab.secret()], workers: 1 };
    const { dns, edges } = await deploy(lab, undefined, servers, options);
    const { session, backendId } = await placed(edges, servers);

    const release = dns.hold();
    await edges[0].restart();
    const waiting = session.call();
    // The one worker reads the call before it answers a later request.
    assert.deepEqual(await listed(edges[0]), []);
    release();
    const answer = await waiting;
    assert.equal(answer.value?.session, backendId, answer.text);
  },
);

/** Two edges with a name server each. `tell(i, servers)` changes what edge `i` lists. */
async function withOwnDns(lab, servers, options) {
  const redis = (await lab.redis()).patient;
  const names = await times(2, () => nameServer(lab, hosts(servers)));
  const start = (dns) =>
    adminEdges(lab, 1, { ...resolving(dns, servers[0].port), redis, ...options });
  const edges = (await times(2, (i) => start(names[i]))).flat();

  async function tell(i, wanted) {
    names[i].ip = hosts(wanted);
    await eventually(
      () => listed(edges[i]),
      wanted.map(({ address }) => address),
    );
  }

  await times(2, (i) => tell(i, servers));
  for (const edge of edges) {
    await eventually(async () => (await upstreamStatus(edge)).store.edges, 2);
  }
  await untilStatus(edges, servers[0], { unshared: false });
  return { edges, tell };
}

/** The servers of new sessions of the first edge, each of which is called through the second. */
async function servedAcross([first, second], headers = () => ({})) {
  const open = (i) => initialize(first, { headers: headers(i) });
  const names = await times(
    6,
    async (i) => (await (await open(i)).whoami({ via: second })).server,
    1,
  );
  return [...new Set(names)].sort();
}

test('an address gets no session or key until every edge lists it', ON_1_27_3, async (lab) => {
  const [old, added] = await pair();
  const { edges, tell } = await withOwnDns(lab, [old], { location: 'mcp_key $http_x_user;' });

  await tell(0, [old, added]);
  assert.deepEqual(await servedAcross(edges), [old.name]);
  assert.deepEqual(await servedAcross(edges, (i) => ({ 'x-user': i })), [old.name]);
  await untilStatus(edges[0], added, { unshared: true });

  await tell(1, [old, added]);
  await untilStatus(edges, added, { unshared: false });
  assert.deepEqual(await servedAcross(edges), [old.name, added.name].sort());
});

test('it gets them if no other server can, or that edge has gone', ON_1_27_3, async (lab) => {
  const [old, added] = await pair();
  const { edges, tell } = await withOwnDns(lab, [old]);
  await tell(0, [old, added]);

  await api(edges[0], 'drain', { server: old.address });
  await untilStatus(edges[0], old, { drain: 'draining' });
  assert.deepEqual(await servedAcross([edges[0], edges[0]]), [added.name]);

  await edges[1].kill();
  await untilStatus(edges[0], added, { unshared: false });
});

test('a session leaves its address only for one that every edge lists', ON_1_27_3, async (lab) => {
  const [old, added] = await pair();
  const { edges, tell } = await withOwnDns(lab, [old], { upstream: 'mcp_recover on;' });
  const { session } = await placed(edges, [old]);

  await tell(0, [added]);
  for (const via of edges) assert.equal((await session.whoami({ via })).server, old.name);

  await tell(1, [added]);
  await untilStatus(edges, added, { unshared: false });
  for (const via of edges) assert.equal((await session.whoami({ via })).server, added.name);
});
