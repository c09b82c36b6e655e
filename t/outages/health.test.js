// mcp_health_check, and what the status says of a server with and without it.
import { serverStatus } from '../lib/admin.js';
import {
  assert,
  assertFailedCall,
  eventually,
  initialize,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { observed, onBothStores, sessionsOn, untilQueued, untilStatus } from '../lib/outages.js';
import { gauges } from '../lib/prometheus.js';

const location = 'mcp_health_check interval=200ms timeout=1s fails=2;';
const recover = 'mcp_recover on;';

const isProbe = ({ headers }) => headers['user-agent'] === 'nginx mcp_health_check';
const probes = (server) => (server.ledger?.requests() ?? server.requests).filter(isProbe);

function moreProbes(server, count) {
  const wanted = probes(server).length + count;
  return waitFor(() => probes(server).length >= wanted, `${count} more probes`);
}

onBothStores(
  'the sessions of a frozen server move, and are deleted on its return',
  async (lab, start) => {
    const servers = await times(2, () => lab.typescript());
    const [frozen, well] = servers;
    const edges = await start({ servers, upstream: recover, location });
    const sessions = await sessionsOn(edges, 12);
    const stranded = sessions.filter(({ server }) => server === frozen.name);
    const stream = await stranded[0].listen();
    await waitFor(() => frozen.ledger.streams().open);

    frozen.freeze();
    await untilStatus(edges, frozen, { health: 'unhealthy' });
    assert.equal((await gauges(edges[0]))('server_up', { server: frozen.address }), 0);
    for (const session of [...sessions, ...(await sessionsOn(edges, 4))]) {
      assert.equal((await session.whoami()).server, well.name);
    }
    await stream.waitForMessage('notifications/tools/list_changed');
    await untilStatus(edges, frozen, { sessions: 0, reaps_pending: stranded.length });

    frozen.thaw();
    await untilStatus(edges, frozen, { health: 'up', reaps_pending: 0 });
    assert.deepEqual(frozen.ledger.live(), []);
  },
);

test('without recovery, an unhealthy server keeps its sessions and gets no new one', async (lab) => {
  const servers = await times(2, () => lab.typescript());
  const [frozen, well] = servers;
  const edge = await lab.edge(observed({ servers, location }));
  const kept = (await sessionsOn(edge, 6)).find(({ server }) => server === frozen.name);

  frozen.freeze();
  await untilStatus(edge, frozen, { health: 'unhealthy' });
  for (const { server } of await sessionsOn(edge, 4)) assert.equal(server, well.name);
  frozen.thaw();
  assert.equal((await kept.whoami()).session, kept.backendId);
});

test('when every server is unhealthy, nothing ends or moves, and calls wait', async (lab) => {
  const servers = await times(2, () => lab.typescript());
  const edge = await lab.edge(
    observed({ servers, location, upstream: `${recover} mcp_queue 10;` }),
  );
  const sessions = await sessionsOn(edge, 4);

  servers.forEach((server) => server.freeze());
  for (const server of servers) await untilStatus(edge, server, { health: 'unhealthy' });
  const [first] = sessions;
  const call = first.whoami();
  await untilQueued(edge, 1);

  servers.find(({ name }) => name === first.server).thaw();
  assert.equal((await call).session, first.backendId);
  servers.forEach((server) => server.thaw());
  for (const server of servers) await untilStatus(edge, server, { health: 'up' });
  for (const each of sessions) assert.equal((await each.whoami()).session, each.backendId);
  assert.deepEqual(
    servers.flatMap(({ ledger }) => ledger.deletes()),
    [],
  );
});

for (const [name, start] of Object.entries({
  TypeScript: (lab) => lab.typescript(),
  'TypeScript with tokens': (lab) => lab.typescript({ tokens: ['secret'] }),
  'TypeScript 2': (lab) => lab.typescript({ sdk: 2 }),
  Python: (lab) => lab.python(),
  'PHP-FPM': (lab) => lab.php(),
})) {
  test(`the default probe finds ${name} healthy, and opens no session`, async (lab) => {
    const server = await start(lab);
    const edge = await lab.edge(observed({ servers: [server], location, pass: server.pass }));
    await server.kill();
    await untilStatus(edge, server, { health: 'unhealthy' });
    await server.start();
    await untilStatus(edge, server, { health: 'up' });
    await moreProbes(server, 2);
    assert.deepEqual(server.ledger.opened(), []);
  });
}

test('a session that a probe opens all the same gets a DELETE', async (lab) => {
  const server = await lab.scripted((e) => (e.method === 'POST' ? e.open('stray') : e.normal()));
  await lab.edge({ servers: [server], location });
  assert.equal((await waitFor(() => server.deletes()[0])).session, 'stray');
});

for (const [parameter, healthy, unhealthy] of [
  ['', [200, 401, 404], [500, 503]],
  ['uri=/up?deep=1', [204, 302], [404, 503]],
]) {
  test(`which statuses are healthy, with "${parameter}"`, async (lab) => {
    let status = 200;
    const server = await lab.scripted((exchange) => exchange.reply(status));
    const check = `mcp_health_check interval=100ms fails=1 ${parameter};`;
    const edge = await lab.edge(observed({ servers: [server], location: check }));

    for (const [i, good] of healthy.entries()) {
      status = unhealthy[i % 2];
      await untilStatus(edge, server, { health: 'unhealthy' });
      status = good;
      await untilStatus(edge, server, { health: 'up' });
    }
    const { method, url } = server.requests[0];
    assert.equal(`${method} ${url}`, parameter ? 'GET /up?deep=1' : 'POST /mcp');
  });
}

test('"fails" and "passes" count probes in a row, which one worker sends at a time', async (lab) => {
  const server = await lab.scripted(() => {});
  const check = 'mcp_health_check interval=100ms timeout=30s fails=3 passes=2;';
  const edge = await lab.edge(observed({ servers: [server], location: check, workers: 4 }));
  const seen = [];

  for (const [i, status] of [500, 500, 200, 500, 500, 500, 200, 500, 200, 200].entries()) {
    (await waitFor(() => server.requests[i])).reply(status);
    await waitFor(() => server.requests[i + 1]);
    seen.push((await serverStatus(edge, server)).health === 'unhealthy' ? 'x' : '.');
    assert.equal(server.requests.length, i + 2);
  }
  assert.equal(seen.join(''), '.....xxxx.');
  await server.kill();
});

onBothStores(
  'a server that answers calls is not unhealthy for a slow probe',
  async (lab, start) => {
    const server = await lab.scripted((exchange) => isProbe(exchange) || exchange.normal());
    const edges = await start({ servers: [server], location: 'mcp_health_check off;' });
    const session = await initialize(edges[0]);
    let calling = true;
    const calls = waitFor(async () => !(await session.whoami()) || !calling, 'the end', 60_000);

    const check = 'mcp_health_check interval=100ms timeout=2s fails=2;';
    await Promise.all(edges.map((edge) => edge.reload({ location: check })));
    await moreProbes(server, 3 * edges.length);
    assert.deepEqual(
      edges.flatMap((edge) => edge.errorLog(/is unhealthy/)),
      [],
    );

    calling = false;
    await calls;
    await untilStatus(edges, server, { health: 'unhealthy' });
  },
);

test('without probes, a server that has failed is not up until it answers', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge(observed({ servers: [`${server.address} max_fails=0`] }));
  const session = await initialize(edge);
  const up = async () => (await gauges(edge))('server_up');

  await server.kill();
  await assertFailedCall(await session.post(toolCall('whoami', {}, 1)), 1, 'server_unreachable');
  await server.start();
  for (let i = 0; i < 8; i++) {
    assert.deepEqual([(await serverStatus(edge, server)).health, await up()], ['failing', 0]);
  }
  await session.whoami();
  await eventually(up, 1);
});

test('a reload that removes the check puts an unhealthy server back to work', async (lab) => {
  const server = await lab.scripted((e) => (isProbe(e) ? e.reply(500) : e.normal()));
  const edge = await lab.edge(observed({ servers: [server], location }));
  await untilStatus(edge, server, { health: 'unhealthy' });
  await edge.reload({ location: '' });
  await (await initialize(edge)).whoami();
});

test('a server that is marked down is not probed, and fills no log', async (lab) => {
  const [well, marked] = await times(2, () => lab.scripted());
  const edge = await lab.edge(
    observed({
      servers: [well, `${marked.address} down`],
      location: 'mcp_health_check interval=200ms timeout=60s;',
    }),
  );
  await moreProbes(well, 4);
  assert.deepEqual([marked.requests, edge.errorLog(/\[(error|warn)\]/)], [[], []]);

  await edge.reload({ servers: [well, marked] });
  await moreProbes(marked, 1);
});
