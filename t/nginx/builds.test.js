// What depends on nginx's configure arguments. "make test-builds" runs it on each kind of build.
import { AUTH, Key, jwks, keyRequest } from '../lib/auth.js';
import { assert, initialize, needsBuild, proxyPass, request, test } from '../lib/harness.js';
import { eventually, times, waitFor } from '../lib/harness.js';

test('sessions are routed, streamed and ended over TLS on both sides', async (lab) => {
  const tls = lab.certificate();
  const servers = await times(2, () => lab.typescript({ tls }));
  const edge = await lab.edge({
    servers,
    tls,
    keepalive: 0,
    upstream: 'mcp_idle_timeout 2s;',
    pass: proxyPass('https://workers'),
  });

  const homes = await times(2, async () => {
    const session = await initialize(edge);
    const stream = await session.listen();
    const home = await session.whoami();
    assert.equal((await session.call('notify')).value.session, home.session);
    await stream.waitForMessage('notifications/message');
    stream.close();
    return home;
  });

  assert.notEqual(homes[0].server, homes[1].server);
  await waitFor(() => servers.every(({ ledger }) => ledger.deletes().length === 1), 'the DELETEs');
});

test('stub_status counts clients only', needsBuild('stub_status'), async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({ servers: [server], server: 'location /status { stub_status; }' });
  const status = async () => {
    const { text } = await request(edge, { path: '/status' });
    const [active, accepted, , requests, reading, writing, waiting] = text
      .match(/\d+/g)
      .map(Number);
    return { active, reading, writing, waiting, ownRequests: requests - accepted };
  };
  const withClients = (n) => ({ active: n, reading: 0, writing: n, waiting: 0, ownRequests: 0 });

  const streams = await times(5, async () => (await initialize(edge)).listen());
  await eventually(status, withClients(6));

  streams.forEach((stream) => stream.close());
  await waitFor(() => server.requests.every(({ closed }) => closed), 'the streams to close');
  await eventually(status, withClients(1));
});

test('tokens are checked before limit_req, and name the owner', async (lab) => {
  const key = new Key('ec');
  const issuer = await lab.scripted((exchange) => exchange.reply(200, jwks(key)));
  const edge = await lab.edge({
    auth: true,
    servers: [await lab.scripted()],
    http: 'limit_req_zone $user zone=users:1m rate=1r/m; limit_req_status 429;',
    server: keyRequest(issuer),
    location: `${AUTH}; set $user $mcp_auth_subject; limit_req zone=users burst=1 nodelay;`,
  });
  await edge.waitForLog('has 1 usable keys');

  const session = await initialize(edge, { token: key.token() });
  const status = async (token) => (await session.call('whoami', {}, { token })).status;
  assert.equal(await status(key.token()), 429);
  assert.equal(await status(key.token({ sub: 'bob' })), 404);
  assert.equal(await status('opaque'), 401);
});
