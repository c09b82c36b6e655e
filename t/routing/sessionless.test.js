// Clients and servers without sessions, alone and on one endpoint with those that have them.
import { PROBING } from '../lib/generations.js';
import {
  assert,
  assertCleanRun,
  assertNotFound,
  assertOutcome,
  initialize,
  proxyPass,
  request,
  rpc,
  shared,
  test,
  times,
  waitFor,
} from '../lib/harness.js';

const pools = {
  'stateful TypeScript': shared((lab) => times(2, () => lab.typescript())),
  'stateless TypeScript': shared((lab) => times(2, () => lab.typescript({ stateless: true }))),
  'dual-era TypeScript': shared((lab) => times(2, () => lab.typescript({ sdk: 2 }))),
  'stateful Python': shared((lab) => times(2, () => lab.python())),
  'stateless Python': shared((lab) => times(2, () => lab.python({ stateless: true }))),
};

const clients = [
  { sdk: 'typescript' },
  { sdk: 'python' },
  { sdk: 'typescript2', clientOptions: PROBING },
];

for (const [name, pool] of Object.entries(pools)) {
  test(`old and new clients share an endpoint on ${name} servers`, async (lab) => {
    const servers = await pool();
    const edges = await lab.edges(2, { servers, redis: await lab.redis() });
    const reports = await Promise.all(
      clients.map((client) => lab.load(edges, { ...client, sessions: 4 }).finish()),
    );
    for (const report of reports) {
      assert.deepEqual(report.failures, []);
      assert.equal(report.succeeded.length, 8);
      if (name.startsWith('stateful')) assertCleanRun(report, 4);
    }

    const seen = servers.flatMap(({ ledger }) => ledger.requests({ rpc: 'tools/call' }));
    const modern = seen.filter(({ headers }) => headers['mcp-protocol-version'] === '2026-07-28');
    assert.equal(modern.length, name.startsWith('dual-era') ? 8 : 0);
    await waitFor(() => servers.every(({ ledger }) => ledger.live().length === 0));
  });
}

for (const [name, upstream, location] of [
  ['tools/list', ''],
  ['tools/call', ''],
  ['tools/call', 'mcp_tasks off; mcp_request_state off;', 'mcp_heartbeat 15s streams;'],
]) {
  test(`${name} with no session and its answer pass untouched (${upstream})`, async (lab) => {
    const server = await lab.scripted();
    const options = { servers: [server], pass: proxyPass().replace('$http_host', 'mcp.example') };
    const [plain, edge] = await Promise.all([
      lab.edge({ ...options, plain: true }),
      lab.edge({ ...options, upstream, location }),
    ]);
    const headers = {
      'mcp-protocol-version': '2026-07-28',
      'mcp-method': name,
      'mcp-name': 'echo',
      'mcp-param-region': 'eu',
      'accept-encoding': 'gzip',
      'x-request-tag': undefined,
    };
    const body = ` ${JSON.stringify(rpc(name, { name: 'echo' }), null, 1)}\n`;

    const observe = async (via, sent) => {
      // By default, the module reads the result of a call, and so asks for it uncompressed.
      const read = via === plain && name === 'tools/call' && !upstream && sent.body;
      const own = { ...headers, ...(read && { 'accept-encoding': 'identity' }) };
      const answer = await request(via, { ...sent, headers: own, path: '/mcp?a=%20' });
      const { method, url, req, body: received } = server.requests.at(-1);
      const answered = { ...answer.headers, date: undefined };
      return [method, url, req.rawHeaders, received, answer.status, answered, answer.text];
    };
    for (const status of [200, 400, 404, 500]) {
      server.handler = (exchange) => exchange.reply(status, 'Session not found', { 'X-Own': '1' });
      for (const sent of [{ body }, { method: 'OPTIONS' }, { method: 'DELETE' }]) {
        assert.deepEqual(await observe(edge, sent), await observe(plain, sent));
      }
    }
    const entry = await edge.logged({ status: 200 });
    assert.deepEqual([entry.mcp_outcome, entry.mcp_session], ['passed', '']);
  });
}

test('"mcp off" leaves session headers alone', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({
    servers: [server],
    server: `mcp workers; location /raw { mcp off; ${proxyPass()} }`,
  });
  const session = await initialize(edge, { path: '/raw' });
  assert.equal((await session.whoami()).session, session.id);
});

test('without "stateless", a server that issues no id gets none issued for it', async (lab) => {
  const session = await initialize(
    await lab.edge({ servers: await pools['stateless TypeScript']() }),
  );
  assert.equal(session.id, undefined);
  await assertOutcome(session.initializeAnswer, 'passed');
  const answers = await times(4, () => session.whoami(), 1);
  assert.equal(new Set(answers.map(({ server }) => server)).size, 2);
});

for (const name of ['stateless TypeScript', 'stateless Python']) {
  test(`"stateless" gives sessions to ${name} servers`, async (lab) => {
    const servers = await pools[name]();
    const edges = await lab.edges(2, { servers, redis: await lab.redis(), affinity: 'stateless' });
    const report = await lab.load(edges, { sessions: 8, calls: 4 }).finish();
    assertCleanRun(report, 8);
    assert.deepEqual(report.httpFailures, []);
    assert.equal(new Set(report.sessions.flatMap((session) => session.servers)).size, 2);
    for (const { ledger } of servers) {
      assert.deepEqual(
        ledger.requests().filter((seen) => 'session' in seen),
        [],
      );
    }

    const session = await initialize(edges[0]);
    await assertOutcome(await session.delete(), 'deleted');
    await assertNotFound(await session.call(), 'session_deleted');
  });
}

test('"stateless" issues no id for a failed initialize or any other request', async (lab) => {
  const edge = await lab.edge({
    servers: await pools['stateless Python'](),
    affinity: 'stateless',
  });
  for (const body of [rpc('initialize', { protocolVersion: 5 }), rpc('tools/list')]) {
    const answer = await request(edge, { body });
    assert.deepEqual([answer.status, answer.sessionId], [200, undefined]);
  }
});

test('a "stateless" session moves when its server goes away', async (lab) => {
  const [survivor] = await pools['stateless TypeScript']();
  const doomed = await lab.typescript({ stateless: true });
  const edge = await lab.edge({ servers: [doomed], affinity: 'stateless', keepalive: 0 });
  const [refused, removed] = await times(2, () => initialize(edge));

  await edge.reload({ servers: [doomed, survivor] });
  assert.equal((await refused.whoami()).server, doomed.name);
  await doomed.kill();
  assert.equal((await refused.whoami()).server, survivor.name);
  await edge.reload({ servers: [survivor] });
  assert.equal((await removed.whoami()).server, survivor.name);
  assert.deepEqual(survivor.ledger.requests({ rpc: 'initialize' }), []);
});
