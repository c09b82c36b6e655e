// The DELETE that the edge sends for an idle session: its headers, its way, and its failures.
import { assert, initialize, proxyPass, shared, test, times, waitFor } from '../lib/harness.js';
import { assertDeletedOnce, reaperRounds } from '../lib/idle.js';

const http = 'mcp_idle_timeout 1s;';
const location = 'mcp_remember_headers Authorization X-Tenant;';
const users = { 'alice-1': 'alice', 'alice-2': 'alice', 'bob-1': 'bob' };

const guarded = shared((lab) => lab.python({ users }));

test('25 abandoned sessions get one DELETE each on a server that wants a token', async (lab) => {
  const server = await guarded();
  const redis = (await lab.redis()).patient;
  const options = { servers: [server], redis, workers: 2, http: 'mcp_idle_timeout 2s;' };
  const edges = await lab.edges(2, options);
  await times(25, (i) => initialize(edges, { token: i % 2 ? 'alice-1' : 'bob-1' }), 5);
  const ids = server.ledger.opened();
  assert.equal(ids.length, 25);

  await waitFor(() => server.ledger.live().length === 0);
  await reaperRounds(edges, [server], { token: 'bob-1' });
  assertDeletedOnce([server], ids);
});

test('it carries the headers that the backend last accepted, and no others', async (lab) => {
  const server = await guarded();
  const options = { servers: [server], redis: (await lab.redis()).patient, location };
  const edges = await lab.edges(2, { ...options, http: 'mcp_idle_timeout 2s;' });
  const headers = { 'x-tenant': 'blue', cookie: 'private' };
  const session = await initialize(edges[0], { token: 'alice-1', headers });
  await session.whoami({ token: 'alice-2', via: edges[1] });
  assert.equal((await session.with({ token: 'expired' }).call()).status, 401);
  assert.equal((await session.with({ token: 'bob-1' }).call()).status, 404);

  const sent = (await waitFor(() => server.ledger.deletes()[0])).headers;
  assert.deepEqual(
    [sent.authorization, sent['x-tenant'], sent.cookie],
    ['Bearer alice-2', 'blue', undefined],
  );
  await waitFor(() => server.ledger.live().length === 0);
});

test("it goes through the session's own location, with its Host and URI", async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({
    servers: [server],
    http,
    server: `location /tenant/ {
      mcp workers;
      proxy_set_header X-Site tenant;
      ${proxyPass('http://workers/inner/')}
    }`,
  });
  const headers = { host: 'mcp.example:8443' };
  const session = await initialize(edge, { path: '/tenant/a%20b?key=1', headers });
  const home = await session.whoami();

  const sent = await waitFor(() => server.deletes()[0]);
  assert.deepEqual(
    [sent.url, sent.session, sent.headers.host, sent.headers['x-site'], sent.body.length],
    ['/inner/a%20b?key=1', home.session, headers.host, 'tenant', 0],
  );
});

test('it goes over FastCGI and upstream TLS', async (lab) => {
  const [php, secure] = await Promise.all([lab.php(), lab.typescript({ tls: lab.certificate() })]);
  const passes = [php.pass, proxyPass('https://workers')];
  await times(2, async (i) => {
    const server = [php, secure][i];
    await initialize(await lab.edge({ servers: [server], http, pass: passes[i] }));
    await waitFor(() => server.ledger.live().length === 0);
    assertDeletedOnce([server], server.ledger.opened());
  });
});

test('it is tried again after a failure, on the same server only', async (lab) => {
  const faults = [(exchange) => exchange.reply(503), (exchange) => exchange.drop()];
  const flaky = await lab.scripted((x) => {
    const fault = x.method === 'DELETE' && faults.shift();
    return fault ? fault(x) : x.normal();
  });
  const other = await lab.scripted();
  const servers = [flaky, `${other.address} backup`];
  await initialize(await lab.edge({ servers, http, keepalive: 0 }));

  await waitFor(() => flaky.deletes().length === 3, 'three attempts', 30_000);
  assert.equal(new Set(flaky.deletes().map(({ session }) => session)).size, 1);
  assert.deepEqual(other.requests, []);
});

test('it is sent for a session from before a reload', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({ servers: [server], http: 'mcp_idle_timeout 2s;', location });
  await initialize(edge, { token: 'kept' });
  await edge.reload({ server: 'location /added { return 204; }' });
  assert.equal((await waitFor(() => server.deletes()[0])).headers.authorization, 'Bearer kept');
});

test('with Redis, it is sent for a session from before a restart', async (lab) => {
  const server = await lab.scripted();
  const options = { servers: [server], redis: (await lab.redis()).patient, location };
  const [edge] = await lab.edges(1, { ...options, http: 'mcp_idle_timeout 2s;' });
  await initialize(edge, { token: 'kept' });
  await edge.restart();
  const sent = await waitFor(() => server.deletes()[0], 'the DELETE', 30_000);
  assert.equal(sent.headers.authorization, 'Bearer kept');
});
