// What the router makes of a token's user: owners, replays, and the end of streams.
import { describe } from 'node:test';
import { api, withAdmin } from '../lib/admin.js';
import { AUTH, ISSUER, Key, METADATA } from '../lib/auth.js';
import { authEdge, challenge, keyFile, now, passVariables } from '../lib/auth.js';
import { legacySession, nodeServer, sessionless } from '../lib/generations.js';
import { assert, assertNotFound, initialize, open, proxyPass } from '../lib/harness.js';
import { test, waitFor } from '../lib/harness.js';

const key = new Key('ec');

/** Long enough for a busy machine to open a stream. */
const brief = () => key.token({ exp: now() + 6 });

const listen = (edge, token) =>
  open(
    edge,
    sessionless('subscriptions/listen', { notifications: { toolsListChanged: true } }, { token }),
  );

const ended = (stream) => waitFor(() => stream.state !== 'open', 'the end of the stream', 30_000);

describe('users', { concurrency: true }, () => {
  test('a session is bound to the user and the issuer, not to the token', async (lab) => {
    const server = await lab.scripted();
    const edge = await authEdge(lab, [key], {
      servers: [server],
      server: `location /b {
        mcp_auth issuer=https://b resource=https://mcp.example.com/b;
        mcp workers; ${proxyPass()}
      }`,
    });
    const session = await initialize(edge, { token: key.token() });
    const home = await session.whoami();
    const sent = server.requests.length;

    const foreign = { iss: 'https://b', aud: 'https://mcp.example.com/b' };
    for (const options of [
      { token: key.token({ sub: 'bob' }) },
      { token: key.token(foreign), path: '/b' },
    ]) {
      await assertNotFound(await session.call('whoami', {}, options), 'id_forged_or_foreign');
    }
    assert.equal((await session.delete({ token: key.token({ exp: 1 }) })).status, 401);
    assert.equal(server.requests.length, sent);

    assert.deepEqual(await session.whoami({ token: key.token({ jti: 2 }) }), home);
  });

  test('mcp_owner takes the place of the default', async (lab) => {
    const servers = [await lab.scripted()];
    const location = 'mcp_owner $mcp_auth_claim_oid;';
    const edge = await authEdge(lab, [key], { servers, location });
    const session = await initialize(edge, { token: key.token({ oid: 1 }) });

    await session.whoami({ token: key.token({ oid: 1, sub: 'other' }) });
    assert.equal((await session.call('whoami', {}, { token: key.token({ oid: 2 }) })).status, 404);
  });

  test("a tool's scope is looked for in the token, and asked for with the metadata", async (lab) => {
    const servers = [await lab.scripted()];
    const location = 'mcp_allow_tool wipe scope=write;';
    const edge = await authEdge(lab, [key], { servers, location });
    const session = await initialize(edge, { token: key.token({ scope: 'offline_access read' }) });

    const answer = await session.call('wipe');
    const { error, scope, resource_metadata: url } = challenge(answer);
    assert.deepEqual([answer.status, error, url], [403, 'insufficient_scope', METADATA]);
    assert.equal(scope, 'read write');
    assert.ok((await session.call('wipe', {}, { token: key.token({ scp: 'read write' }) })).value);
  });

  test("a replay and a stream have the request's token and variables", async (lab) => {
    const server = await lab.scripted();
    const edge = await authEdge(lab, [key], {
      servers: [server],
      upstream: 'mcp_recover on;',
      pass: passVariables('subject', 'claim_jti'),
    });
    const session = await initialize(edge, { token: key.token({ jti: 1 }) });
    const lost = server.requests[1].session;
    server.handler = (x) => (x.session === lost ? x.reply(404, 'Session not found') : x.normal());

    const token = key.token({ jti: 2 });
    assert.notEqual((await session.whoami({ token })).session, lost);
    await session.listen({ token });

    const later = server.requests.slice(2);
    assert.ok(later.some(({ rpc }) => rpc === 'initialize') && later.at(-1).method === 'GET');
    for (const { headers } of later) {
      assert.deepEqual(
        [headers.subject, headers.claim_jti, headers.authorization],
        ['ann', '2', `Bearer ${token}`],
      );
    }
  });

  for (const [kind, upstream] of Object.entries({
    attached: '',
    parked: 'mcp_max_streams per_server=0;',
  })) {
    test(`a GET that is ${kind} ends with its token, and its session stays`, async (lab) => {
      const edge = await authEdge(lab, [key], { servers: [await lab.scripted()], upstream });
      const session = await initialize(edge, { token: key.token() });
      const exp = now() + 6;
      const token = key.token({ exp });
      const stream = await session.listen({ token });

      await ended(stream);
      assert.ok(now() >= exp);
      assert.deepEqual([stream.status, stream.state], [200, 'ended']);
      // Python's client trusts its token for another second, and logs in anew at a 401.
      assert.ok(/^retry: ?(\d+)/m.exec(stream.text)[1] >= 2000, stream.text);
      assert.equal((await stream.logged()).mcp_outcome, 'token_expired');
      assert.equal((await session.listen({ token })).status, 401);
      assert.equal((await session.listen()).status, 200);
    });
  }

  test('a listen ends with its token', async (lab) => {
    const edge = await authEdge(lab, [key], { servers: [await nodeServer(lab, 'subscriptions')] });
    const stream = await listen(edge, brief());
    await ended(stream);
    assert.deepEqual(
      [stream.state, (await stream.logged()).mcp_outcome],
      ['ended', 'token_expired'],
    );
  });

  test('a GET that only looks like a legacy one ends with its token or owner', async (lab) => {
    const server = await lab.scripted(({ res }) =>
      res
        .writeHead(200, { 'content-type': 'text/event-stream' })
        .write('data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'),
    );
    const edge = await authEdge(lab, [key], withAdmin({ servers: [server] }));
    const get = (token) => open(edge, { token, headers: { accept: 'text/event-stream' } });
    const streams = [await get(brief()), await get(key.token({ sub: 'bob' }))];

    await api(edge, 'end_owner', { owner: `${ISSUER}#bob` });
    for (const [i, outcome] of ['token_expired', 'session_revoked'].entries()) {
      await ended(streams[i]);
      assert.equal((await streams[i].logged()).mcp_outcome, outcome);
    }
  });

  test('a legacy stream outlives its token, and each POST needs a valid one', async (lab) => {
    const edge = await authEdge(lab, [key], {
      servers: [await nodeServer(lab, 'legacy')],
      http: `upstream other { server ${(await lab.scripted()).address}; mcp_affinity; }`,
      server: `location /later { ${AUTH}; mcp other; ${proxyPass('http://other')} }`,
    });
    const token = brief();
    const session = await legacySession(edge, { token });
    const headers = { 'mcp-protocol-version': '2025-06-18' };
    const unexpected = await legacySession(edge, { token, headers });

    // The end of a later stream shows that the time has been noticed.
    const path = '/later';
    await ended(
      await (await initialize(edge, { path, token: key.token({ exp: now() + 8 }) })).listen(),
    );
    assert.equal((await session.post()).status, 401);

    for (const each of [session, unexpected]) assert.ok(await each.call({ token: key.token() }));
    assert.equal((await session.post({ token: key.token({ sub: 'bob' }) })).status, 404);
  });

  test("end_owner ends a user's listens on every edge, and no other's", async (lab) => {
    const edges = await lab.edges(
      2,
      withAdmin({
        auth: true,
        servers: [await nodeServer(lab, 'subscriptions')],
        redis: (await lab.redis()).patient,
        location: `${AUTH}; ${keyFile(lab, key)}`,
      }),
    );
    const own = await Promise.all(edges.map((edge) => listen(edge, key.token())));
    const other = await listen(edges[1], key.token({ sub: 'bob' }));

    await api(edges[0], 'end_owner', { owner: `${ISSUER}#ann` });
    for (const stream of own) {
      await ended(stream);
      assert.equal(stream.reason, 'session_revoked');
    }
    assert.equal(other.state, 'open');
  });
});
