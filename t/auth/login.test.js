// examples/production with oidc-provider as its issuer, and the official clients.
import path from 'node:path';
import { startExample } from '../lib/examples.js';
import { nodeServer, PROBING } from '../lib/generations.js';
import { assert, request, rpc, test, times, waitFor } from '../lib/harness.js';
import { Issuer } from '../lib/issuer.js';
import { NOTICE } from '../lib/notice.js';
import { startProduction, tokenOf } from '../lib/production.js';
import { readLines } from '../lib/util.js';

async function start(lab, issuer, servers, more) {
  const tls = lab.certificate();
  const changes = {
    'redis://127.0.0.1:6379': (await lab.redis()).patient,
    'https://login.example.com': issuer.url,
    'tls.crt': tls.cert,
    'tls.key': tls.key,
    ...more,
  };
  const edge = await startExample(lab, 'production', servers, changes, { tls });
  await edge.waitForLog('mcp store "workers" is up');
  await edge.waitForLog('mcp auth has 1 usable keys');
  return edge;
}

const logged = ({ dir }) => readLines(path.join(dir, 'access.log')).map((line) => JSON.parse(line));

test('clients log in, and outlast an expiry, restarts, a new key and an outage', async (lab) => {
  const issuer = await Issuer.start(lab, { seconds: 10 });
  const servers = await times(3, () => lab.typescript());
  const edge = await start(lab, issuer, servers);

  const users = ['ts1', 'ts2', 'py'];
  const clients = await Promise.all([
    issuer.typescript(edge, 'ts1'),
    issuer.typescript(edge, 'ts2', { sdk: 2 }),
    issuer.python(edge, 'py'),
  ]);
  const call = () => Promise.all(clients.map((client) => client.call()));
  const grants = (user) => issuer.issued.filter((one) => one.user === user).map((one) => one.grant);

  const homes = await call();
  const expiry = Date.now() + 11_000;
  for (const user of users) assert.equal(grants(user)[0], 'authorization_code');
  const seen = servers.flatMap(({ ledger }) => ledger.requests({ rpc: 'tools/call' }));
  assert.deepEqual(seen.map(({ headers }) => headers['x-user']).sort(), [...users].sort());

  // The tokens expire, and are refreshed inside the same sessions.
  await waitFor(() => Date.now() > expiry, 'the expiry', 30_000);
  assert.deepEqual(await call(), homes);
  for (const user of users)
    assert.deepEqual([...new Set(grants(user).slice(1))], ['refresh_token']);
  await waitFor(() => logged(edge).some(({ outcome }) => outcome === 'token_expired'), 'a stream');

  // With tokens that the sessions did not begin with, they are recovered.
  await Promise.all(servers.map((server) => server.restart()));
  for (const client of clients) await assert.rejects(client.call(), NOTICE);
  const recovered = await call();

  // The first token of a new key withdraws the old one, and so every client's token.
  issuer.seconds = 3600;
  const before = users.map((user) => grants(user).length);
  issuer.rotate();
  await (await issuer.typescript(edge, 'newcomer')).call();
  assert.deepEqual(await call(), recovered);
  users.forEach((user, i) => assert.ok(grants(user).length > before[i], user));

  issuer.down = true;
  assert.equal(
    (await request(edge, { token: tokenOf('ann', { iss: issuer.url, aud: edge.url }) })).status,
    401,
  );
  await edge.waitForLog('got no JWKS');
  assert.deepEqual(await call(), recovered);
});

test('an intern neither sees nor calls a denied tool, and an administrator does both', async (lab) => {
  const issuer = await Issuer.start(lab, { roles: { ida: ['intern'], ada: ['staff', 'admin'] } });
  const changes = {
    '~^admin_': 'whoami',
    'server 127.0.0.1:9002;': '',
    'server 127.0.0.1:9003;': '',
  };

  async function check(starting, options) {
    const server = await starting;
    const edge = await start(lab, issuer, [server], changes);
    const [ida, ada] = await Promise.all(
      ['ida', 'ada'].map((user) => issuer.typescript(edge, user, options)),
    );
    const sees = async ({ client }) =>
      (await client.listTools()).tools.some(({ name }) => name === 'whoami');
    const calls = () => server.ledger.requests({ rpc: 'tools/call' });

    assert.deepEqual([await sees(ida), await sees(ada)], [false, true]);
    await assert.rejects(ida.call('whoami'), { code: -32602 });
    assert.equal(calls().length, 0);
    await ada.call('whoami');
    assert.equal(calls().length, 1);
    return calls()[0];
  }

  const [session, modern, legacy] = await Promise.all([
    check(lab.typescript()),
    check(lab.typescript({ sdk: 2 }), { sdk: 2, clientOptions: PROBING }),
    check(nodeServer(lab, 'legacy'), { legacySse: true }),
  ]);
  assert.ok(session.session);
  assert.equal(modern.headers['mcp-protocol-version'], '2026-07-28');
  assert.match(legacy.url, /sessionId=/);
});

test('one user at the rate limit holds up no other', async (lab) => {
  const servers = await times(3, () => lab.scripted());
  const more = { 'rate=50r/s': 'rate=1r/m', 'burst=200': 'burst=1' };
  const { edges } = await startProduction(lab, more, servers);
  const status = async (user, jti) =>
    (await request(edges[0], { token: tokenOf(user, { jti }), body: rpc('ping') })).status;

  assert.deepEqual([await status('ann', 1), await status('ann', 2)], [200, 200]);
  assert.deepEqual([await status('ann', 3), await status('bob', 4)], [429, 200]);
  await waitFor(() => logged(edges[0]).some(({ rule }) => rule === 'rate'), 'the log');
});
